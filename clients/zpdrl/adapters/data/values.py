"""Turns the arrays of any format into an environment's values, and refuses what it cannot have made."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from zpdrl.client.environments.spaces import Flattening, parts_of, stored_form
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import check_rewards
from zpdrl.experience.schema.array_spec import Array, ArraySpec
from zpdrl.experience.schema.layout import Layout, nest

# The keys that lead to one array of a Dict or a Tuple.
Keys = tuple[str, ...]

# Simulations overshoot their Box, and Gaussian policies are logged before clipping, but not by this many of its widths.
_OVERSHOOT = 2


class Recipe(NamedTuple):
    """Which arrays make a leaf, and how."""

    inputs: list[Keys]
    make: Callable[..., Array]


class Converter:
    """`spaces` lists Gymnasium's spaces wherever they are known. An export is not held to its observations' bounds."""

    def __init__(self, layout: Layout, spaces: Sequence[Mapping[str, Any]] = (), is_export: bool = False) -> None:
        self.layout, self._is_export = layout, is_export
        self._flattenings: dict[str, tuple[Flattening, list[tuple[int, ...]]]] = {}
        self._bounds: dict[ArraySpec, tuple[Any, Any]] = {}
        for role, leaves in (("obs", layout.obs), ("action", layout.action)):
            known = [each[role] for each in spaces if each]
            for space in known:
                if flattening := stored_form(role, space)[1]:
                    self._flattenings[role] = flattening, [part.shape for _, part in parts_of(space)]
            boxes = {path for space in known for path, part in parts_of(space) if isinstance(part, Box)}
            for leaf in leaves:
                may_overshoot = leaf.dtype.kind == "f" or (role == "obs" and leaf.path in boxes)
                self._bounds[leaf] = _widened(leaf) if may_overshoot else (leaf.low, leaf.high)

    def recipe(self, role: str, leaf: ArraySpec, available: Collection[Keys]) -> Recipe:
        """A Tuple may come flat, as one array with its parts side by side, or as an array for each part."""
        flattening, _ = self._flattenings.get(role, (None, None))
        paths = [tuple(map(str, path)) for path in flattening.paths] if flattening and () not in available else []
        return Recipe(paths or [leaf.path], partial(self._convert, role, leaf, bool(paths)))

    def _convert(self, role: str, leaf: ArraySpec, in_parts: bool, *arrays: Array) -> Array:
        values = self._flattened(role, leaf, in_parts, arrays) if role in self._flattenings else arrays[0]
        _require_numbers(leaf.label, values)
        if [n for n in values.shape[1:] if n != 1] != [n for n in leaf.shape if n != 1]:
            raise ShapeError(
                f"{leaf.label} has shape {values.shape[1:]}, but the environment's is {leaf.shape}. "
                "Name the environment that made the data, or none."
            )
        values = values.reshape(len(values), *leaf.shape)
        if not self._is_export or (role == "action" and leaf.dtype.kind != "f"):
            self._check_range(leaf, values)
        return leaf.coerce(nest([leaf], [values]), (len(values),))

    def _flattened(self, role: str, leaf: ArraySpec, in_parts: bool, arrays: Sequence[Array]) -> Array:
        (flattening, shapes), count = self._flattenings[role], len(arrays[0])
        sizes = [math.prod(shape) for shape in shapes]
        if not in_parts:
            if arrays[0].size != count * sum(sizes) or arrays[0].size == count * math.prod(leaf.shape):
                return arrays[0]
            arrays = np.split(arrays[0].reshape(count, -1), np.cumsum(sizes)[:-1], axis=1)
        tree: dict[Any, Any] = {}
        for (*keys, last), shape, array in zip(flattening.paths, shapes, arrays, strict=True):
            node = tree
            for key in keys:
                node = node.setdefault(key, {})
            node[last] = array.reshape(count, *shape) if array.size == count * math.prod(shape) else array
        return flattening.flatten(tree, (count,))

    def _check_range(self, leaf: ArraySpec, values: Array) -> None:
        low, high = self._bounds[leaf]
        if values.dtype == np.uint8 and np.max(low) <= 0 and np.min(high) >= 255:
            return  # Images are too large to search in vain.
        if (outside := ~((values >= low) & (values <= high))).any():
            value = values[outside][0]
            if np.isnan(value):
                raise InvalidArgumentError(f"{leaf.label} holds NaN. Fill it in, or leave that episode out.")
            raise InvalidArgumentError(
                f"{leaf.label} holds {value:g}, which is outside its space, {leaf.describe()}. "
                "Name the environment that made the data, or save the values in its units."
            )


class ShapeError(InvalidArgumentError):
    """Concerns a whole array, and no row in particular."""


def _widened(leaf: ArraySpec) -> tuple[Any, Any]:
    low, high = np.asarray(leaf.low), np.asarray(leaf.high)
    largest = np.float64(np.finfo(leaf.dtype).max if leaf.dtype.kind == "f" else np.inf)
    with np.errstate(over="ignore"):
        one_sided = np.maximum(1, np.minimum(np.abs(low), np.abs(high)))
        margin = _OVERSHOOT * np.where(np.isfinite(high - low) & (high > low), high - low, one_sided)
        return np.maximum(low - margin, -largest), np.minimum(high + margin, largest)


def naming_the_row(start: int, convert: Callable[..., Array], *arrays: Array) -> Array:
    """Converts rows that are numbered from `start`. A refusal names the first that is at fault."""
    try:
        return convert(*arrays)
    except ShapeError:
        raise
    except InvalidArgumentError:
        for i in range(len(arrays[0])):
            try:
                convert(*(array[i : i + 1] for array in arrays))
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"in row {start + i:,}, {error}") from None
        raise


def as_rewards(values: Array) -> Array:
    rewards = _one_each("rewards", values)
    try:
        check_rewards([rewards.min().item(), rewards.max().item()])
    except InvalidArgumentError:
        raise InvalidArgumentError(
            f"the reward is {str(rewards[0]).replace('nan', 'NaN')}. Save a finite float32, or leave that episode out."
        ) from None
    return rewards


def as_flags(name: str, values: Array) -> Array:
    flags = _one_each(name, values)
    if flags.dtype != bool and (odd := flags[(flags != 0) & (flags != 1)]).size:
        raise InvalidArgumentError(f"{name} holds {odd[0]}. Save it as booleans, or as 0 and 1.")
    return flags.astype(bool)


def _one_each(name: str, values: Array) -> Array:
    if values.size != len(values):
        raise ShapeError(f"{name} has shape {values.shape[1:]} a step. Save one number a step, lane after lane.")
    _require_numbers(name, values)
    return values.ravel()


def _require_numbers(name: str, values: Array) -> None:
    if values.dtype.kind not in "biuf":
        raise ShapeError(f"{name} has dtype {values.dtype.name!r}. Save numbers.")
