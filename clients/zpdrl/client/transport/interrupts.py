"""Holds Ctrl-C back until a call is at a point where nothing is half done. A second Ctrl-C goes through at once.

An exception at an arbitrary line would leave a chunk half packed, or one of gRPC's locks taken for ever.
"""

# The `signal` module wraps these in enum conversions that cost more than recording a step does.
import _signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Signals reach the main thread alone, so only it touches these: the handler that is being stood in for, if any, and
# the arguments of the signal that is being held.
_usual: Any = None
_held: list[tuple[int, FrameType | None]] = []


def _hold(number: int, frame: FrameType | None) -> None:
    if _held:
        _usual(*_held.pop())
    else:
        _held.append((number, frame))


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def let_through() -> None:
    """For the safe points of a long call."""
    if _held and _in_main_thread():
        _usual(*_held.pop())


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        global _usual
        if _usual or not _in_main_thread() or not callable(usual := _signal.getsignal(_signal.SIGINT)):
            return function(*args, **kwargs)
        try:
            _usual = usual
            _signal.signal(_signal.SIGINT, _hold)
            return function(*args, **kwargs)
        finally:
            try:
                # The usual handler may have put another in its place.
                if _signal.getsignal(_signal.SIGINT) is _hold:
                    _signal.signal(_signal.SIGINT, usual)
            finally:
                _usual = None
            if _held:
                usual(*_held.pop())

    return guarded
