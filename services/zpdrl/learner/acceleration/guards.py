"""Notices when a Python value that a captured function has read takes another value.

A replay runs no Python, so it would go on with the old value, and with the branch that the old value took.
"""

import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import getitem, is_
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

_NUMBERS = (bool, int, float)
_CODE = (BuiltinFunctionType, FunctionType, MethodType, ModuleType, type)
_DEEPEST = 4
_LONGEST_LIST = 16
_LARGEST_ARRAY = 1024


class Guards:
    """Watches the attributes, entries, globals and closed-over variables that a function's code names."""

    def __init__(self) -> None:
        self._watched: dict[tuple[int, object], tuple[Any, object, object]] = {}
        self._places: list[Any] = []
        self._keys: list[object] = []
        self._values: list[object] = []

    @contextmanager
    def learning(self, function: Callable[..., object]) -> Iterator[None]:
        """The block calls `function` once. What outlives that call is watched from its end on."""
        calls: list[tuple[CodeType, dict[str, Any], list[weakref.ref[Any]]]] = []
        # What a first call imports is no part of it, and would add thousands of values to every check.
        importing: FrameType | None = None

        def note(frame: FrameType, event: str, _: object) -> None:
            nonlocal importing
            if importing:
                importing = None if event == "return" and frame is importing else importing
            elif event == "call" and frame.f_code.co_filename.startswith("<frozen importlib"):
                importing = frame
            elif event == "call":
                calls.append((frame.f_code, frame.f_globals, [*_weak_references(frame)]))

        usual: Any = sys.getprofile()
        sys.setprofile(note)
        try:
            yield
        finally:
            if usual is None or callable(usual):
                sys.setprofile(usual)
            else:  # cProfile's, which only it can put back
                usual.enable()
        for code, module, arguments in calls:
            if module["__name__"].partition(".")[0] in sys.stdlib_module_names or code.co_filename == __file__:
                continue
            names = {*code.co_names, *code.co_freevars, *(each for each in code.co_consts if isinstance(each, str))}
            # Of PyTorch's own state, only numbers can change what its modules and optimizers do.
            is_torch = module["__name__"].partition(".")[0] == "torch"
            for root in [*(each() for each in arguments), *([] if is_torch else [module, function])]:
                self._watch_within(root, names, is_torch, _DEEPEST)
        self._places, self._keys, self._values = ([each[i] for each in self._watched.values()] for i in range(3))

    def changed(self) -> str | None:
        """What has taken another value, in words."""
        try:
            if all(map(is_, map(getitem, self._places, self._keys), self._values)):
                return None
            for place, key, old in self._watched.values():
                new = place[key]
                if new is old or (isinstance(old, (*_NUMBERS, str, bytes)) and new == old):
                    continue
                is_array = isinstance(old, bytes)
                return f"{key} has other values" if is_array else f"{key} was {old!r:.60} and is now {new!r:.60}"
        except (AttributeError, LookupError) as error:
            return f"what it read is gone ({error})"
        return None

    def _watch_within(self, owner: object, names: set[str], numbers_only: bool, depth: int) -> None:
        for place, key in _entries(owner, names) if depth else ():
            value = place[key]
            if isinstance(value, _NUMBERS) or not (numbers_only or isinstance(value, _CODE)):
                if not isinstance(place, tuple):  # whose entries stay
                    self._watch(place, key)
                # These change in place.
                if isinstance(value, list | deque):
                    self._watch(_Place(value, lambda items, _: len(items)), f"the length of {key}")
                elif isinstance(value, np.ndarray) and value.size <= _LARGEST_ARRAY:
                    self._watch(_Place(value, lambda array, _: array.tobytes()), f"the array {key}")
            if not isinstance(value, Tensor):
                self._watch_within(value, names, numbers_only, depth - 1)

    def _watch(self, place: Any, key: object) -> None:
        self._watched[id(place.owner if isinstance(place, _Place) else place), key] = place, key, place[key]


class _Place:
    """Reads a value that is no entry of a dict as if it were one."""

    def __init__(self, owner: object, read: Callable[[Any, Any], object]) -> None:
        self.owner, self._read = owner, read

    def __getitem__(self, key: object) -> object:
        return self._read(self.owner, key)


def _entries(owner: object, names: set[str]) -> list[tuple[Any, object]]:
    if isinstance(owner, FunctionType):
        cells = zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True)
        return [(_Place(cell, lambda cell, _: cell.cell_contents), name) for name, cell in cells if name in names]
    if isinstance(owner, list | tuple | deque):
        return [(owner, index) for index in range(min(len(owner), _LONGEST_LIST))]
    if isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] == "torch":
        return []
    place = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
    others = [name for name in names if name not in place and _is_slot_or_default(owner, name)]
    return [*((place, name) for name in names if name in place), *((_Place(owner, getattr), name) for name in others)]


def _is_slot_or_default(owner: object, name: str) -> bool:
    """A default is a value of the class, until the object is given one of its own."""
    declared = getattr(type(owner), name, ...)
    is_slot = isinstance(declared, MemberDescriptorType) and hasattr(owner, "__slots__")
    is_default = declared is None or isinstance(declared, (*_NUMBERS, str))
    return (is_slot or is_default) and not name.startswith("__") and hasattr(owner, name)


def _weak_references(frame: FrameType) -> Iterator[weakref.ref[Any]]:
    for value in frame.f_locals.values():
        if not isinstance(value, Tensor):
            with suppress(TypeError):
                yield weakref.ref(value)
