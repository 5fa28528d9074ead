"""Stopping a run between steps, where a checkpoint is consistent."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from zpdrl.errors import ZpdrlError


class StoppedError(ZpdrlError):
    """A signal ended the run early. Its checkpoint is saved."""

    status = "CANCELLED"


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether SIGINT or SIGTERM has come. A second signal acts as usual."""
    received: list[int] = []
    in_main_thread = threading.current_thread() is threading.main_thread()
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if in_main_thread}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def note(number: int, _frame: object) -> None:
        received.append(number)
        restore()

    for number in usual:
        signal.signal(number, note)
    try:
        yield lambda: bool(received)
    finally:
        restore()
