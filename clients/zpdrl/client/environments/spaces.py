"""The form in which the values of a Gymnasium space are stored.

Text is left out. A space with a Tuple in it is stored as `FlattenObservation` gives it, which is the only form that
most learners take, so one teacher serves the students that flatten it and those that don't.

Gymnasium is imported inside the functions, because queries have no need of it and it is slow to import.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array, ArraySpec
from zpdrl.v1.experience_pb2 import Field

Path = tuple[str | int, ...]


def parts_of(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces in a Dict or a Tuple that are neither, nor text, each with the keys that lead to it."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from parts_of(part, (*path, key))
    # MiniGrid's mission has a space of its own, whose dtype is text.
    elif not isinstance(space, spaces.Text) and getattr(space.dtype, "kind", "") != "U":
        yield path, space


def stored_form(role: str, space: Any) -> tuple[list[Field], "Flattening | None"]:
    """The fields that hold a space's values, and how to get from its values to theirs if that takes flattening."""
    parts = list(parts_of(space))
    if not parts:
        raise InvalidArgumentError(f"The {role} space is only text. Turn it into numbers with a wrapper.")
    if all(isinstance(key, str) for path, _ in parts for key in path):
        return [_field(*part) for part in sorted(parts, key=lambda part: part[0])], None
    flattening = Flattening(role, space)
    return [_field((), flattening.flat_space)], flattening


class Flattening:
    """`gymnasium.spaces.flatten` and its inverse, for many values at once."""

    def __init__(self, role: str, space: Any) -> None:
        from gymnasium import spaces

        self._space, parts = space, list(parts_of(space))
        self.paths = [path for path, _ in parts]
        # By path, since a Tuple's parts may be anything that can be indexed.
        self._specs = [
            ArraySpec(role + "".join(f"[{key!r}]" for key in path), _field((), part)) for path, part in parts
        ]
        self.flat_space: Any = spaces.flatten_space(spaces.Tuple([part for _, part in parts]))
        self._one_hot = [isinstance(part, spaces.Discrete | spaces.MultiDiscrete) for _, part in parts]
        borders = np.cumsum([0, *(spaces.flatdim(part) for _, part in parts)]).tolist()
        self.spans = [slice(start, stop) for start, stop in pairwise(borders)]

    def flatten(self, value: Any, rows: tuple[int, ...] = ()) -> Array:
        """One value, or with `rows` one whose parts each hold so many."""
        flat = np.zeros((*rows, self.spans[-1].stop), self.flat_space.dtype)
        for path, spec, one_hot, span in self._each_part():
            try:
                part = reduce(getitem, path, value)
            except (LookupError, TypeError):
                raise InvalidArgumentError(f"{spec.label} is missing. Pass values of {self._space}.") from None
            array = spec.coerce(part, rows)
            if one_hot:
                spec.check_action(array)
                places = array.reshape(*rows, -1) - np.ravel(spec.low) + _first_places(spec)
                np.put_along_axis(flat[..., span], places.astype(np.int64), 1, axis=-1)
            else:
                flat[..., span] = array.reshape(*rows, -1)
        return flat

    def unflatten(self, flat: Array) -> Any:
        """From rows of flat values to tuples and dicts of arrays. Text in a Tuple becomes None."""
        arrays = {}
        for path, spec, one_hot, span in self._each_part():
            values = flat[:, span]
            if one_hot:
                groups = np.split(values, _first_places(spec)[1:], axis=1)
                values = np.stack([group.argmax(axis=1) for group in groups], axis=1) + np.ravel(spec.low)
            arrays[path] = values.reshape(len(flat), *spec.shape).astype(spec.dtype)
        return _nested(self._space, (), arrays)

    def _each_part(self) -> Iterator[tuple[Path, ArraySpec, bool, slice]]:
        return zip(self.paths, self._specs, self._one_hot, self.spans, strict=True)


def _first_places(spec: ArraySpec) -> Array:
    """Where the one-hot group of each of a discrete field's values begins."""
    counts = np.broadcast_to(spec.high - spec.low + 1, spec.shape).astype(np.int64).ravel()
    places: Array = counts.cumsum() - counts
    return places


def _nested(space: Any, path: Path, arrays: Mapping[Path, Array]) -> Any:
    from gymnasium import spaces

    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, (*path, i), arrays) for i, part in enumerate(space))
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, (*path, key), arrays) for key, part in space.items() if any(parts_of(part))}
    return arrays.get(path)


def _field(path: Path, space: Any) -> Field:
    from gymnasium import spaces

    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.Discrete):
        low, high = space.start, int(space.start) + int(space.n) - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + (space.nvec - 1)
    elif isinstance(space, spaces.MultiBinary):
        low, high = 0, 1
    else:
        raise InvalidArgumentError(
            f"The space {space!r:.200} is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or "
            "Tuple of those."
        )
    return Field(path=map(str, path), dtype=str(space.dtype), shape=space.shape, low=_bounds(low), high=_bounds(high))


def _bounds(bound: Any) -> list[float]:
    values = np.ravel(bound).astype(float)
    return list(values[:1] if (values == values[:1]).all() else values)
