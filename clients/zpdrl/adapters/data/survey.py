"""The marks that episode ends leave in a dataset's first rows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from zpdrl.adapters.data.endings import find_breaks, is_same, step_numbers
from zpdrl.adapters.data.rows import columns, joined, row_dtype, with_next
from zpdrl.adapters.data.source import Source
from zpdrl.adapters.data.values import Converter
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout

BOTH_FLAGS = ("terminated", "truncated")
_MOST_ROWS = 1 << 20
# Observations are large, so they are compared over a few MB, or further to take in a few ends.
_FEWEST_BYTES, _MOST_BYTES, _FEWEST_ENDS = 4 << 20, 256 << 20, 2
_IMAGE_BYTES = 1024
# A sign that is less likely by chance than the first settles a reading. Up to the second, it raises a doubt.
NO_CHANCE, SLIM_CHANCE = 1e-3, 0.05


@dataclass(frozen=True)
class Survey:
    """Arrays with a boolean for each row."""

    terminated: Array
    truncated: Array
    # Whether the reward is 0.
    unpaid: Array
    # Whether the data's own boundaries make it an episode's last row. Never set in the last row of all.
    edge: Array
    # The observations were compared in this many rows. After those, the next three are never set.
    compared: int
    # Whether next_obs is not the next row's obs.
    broken: Array
    # Whether the next row's obs is the first row's.
    restarts: Array
    # Whether obs changes far more on the way to the next row than just before and after. Only if nothing is broken.
    jumps: Array
    # Whether observations are too varied to repeat by chance.
    are_varied: bool

    @property
    def flagged(self) -> Array:
        flagged: Array = self.terminated | self.truncated
        return flagged

    def chance_of_resets(self, rows: Array) -> float:
        """How likely it is that only by chance a jump follows over a third of these rows, or a restart all."""
        rows, chance = rows[(rows >= 0) & (rows < self.compared)], 1.0
        for signs, fewest in ((self.jumps, len(rows) // 3 + 1), (self.restarts, max(len(rows), 1))):
            hits = int(signs[rows].sum())
            usual = (signs[: self.compared].sum() - hits + 1) / (self.compared - len(rows) + 2)
            if hits >= fewest and (share := hits / len(rows)) > usual:
                # Chernoff's bound on the binomial tail.
                misses = (len(rows) - hits) * math.log((1 - usual) / (1 - share)) if share < 1 else 0
                chance = min(chance, math.exp(hits * math.log(usual / share) + misses))
        return chance

    def moved_up(self, flags: tuple[str, ...]) -> Self:
        return replace(self, **{flag: np.append(getattr(self, flag)[1:], False) for flag in flags})  # type: ignore[arg-type]

    def compared_part(self) -> Self:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **{name: array[: self.compared] for name, array in arrays.items()})  # type: ignore[arg-type]


class Episodes(NamedTuple):
    """One entry for each stretch of rows between ends, the last included."""

    lengths: Array
    terminated: Array
    truncated: Array
    # Whether a time limit may have ended it, because it has a timeout or ends with no flag.
    timed: Array

    @classmethod
    def of(cls, marks: Survey, ends: Array, has_dummies: bool) -> "Episodes":
        last = np.append(np.flatnonzero(ends[:-1]), len(ends) - 1)
        lengths = step_numbers(ends, ends & marks.flagged & has_dummies)[last]
        last, lengths = last[lengths > 0], lengths[lengths > 0]
        terminated, truncated = marks.terminated[last], marks.truncated[last]
        return cls(lengths, terminated, truncated, truncated | (~terminated & (last < len(ends) - 1)))


def most(booleans: Array) -> bool:
    return 2 * int(booleans.sum()) > len(booleans)


def survey(source: Source, converter: Converter) -> Survey:
    marks, count = [np.zeros((4, 0), bool)], 0
    for rows in joined(source.read(converter, flags_only=True)):
        marks.append(np.array([rows["terminated"], rows["truncated"], rows["reward"] == 0, rows["first"]]))
        if (count := count + len(rows)) >= _MOST_ROWS:
            break
    terminated, truncated, unpaid, first = np.concatenate(marks, axis=1)
    edge = np.append(first[1:], False)[:count]
    if not source.contents.flag:
        terminated = edge & ~truncated
        terminated[-1:] |= source.contents.is_complete and count == source.steps

    marked = terminated | truncated | edge
    ends = np.flatnonzero(marked[:-1] & ~marked[1:])[:_FEWEST_ENDS]
    size = row_dtype(converter.layout).itemsize
    wanted = np.clip(ends[-1] + 3 if len(ends) == _FEWEST_ENDS else count, _FEWEST_BYTES // size, _MOST_BYTES // size)
    return Survey(terminated, truncated, unpaid, edge, *_compare(source, converter, count, min(int(wanted), count)))


def _compare(source: Source, converter: Converter, count: int, wanted: int) -> tuple[int, Array, Array, Array, bool]:
    layout, (broken, restarts), seen = converter.layout, np.zeros((2, count), bool), 0
    moves = np.zeros(count + 2, np.float32)
    are_varied = any(leaf.size >= _IMAGE_BYTES for leaf in layout.obs)
    for rows, after in with_next(joined(source.read(converter))):
        if not seen:
            first_row = rows[:1].copy()
            floats = (rows[name] for name, leaf in columns(layout, "obs") if leaf.dtype.kind == "f")
            are_varied = are_varied or any((values != values.round()).any() for values in floats)
        rows = rows[: count - seen]
        if source.contents.has_next_obs:
            broken[seen : seen + len(rows)] = find_breaks(layout, rows, after)
        restarts[seen : seen + len(rows)] = is_same(layout, rows, "", first_row)
        if not broken[: min(seen + len(rows), count - 1)].any():
            moves[seen + 1 : seen + len(rows) + 1] = _moves(layout, rows, after)
        if (seen := seen + len(rows)) >= wanted:
            break
    broken[-1:] = False
    jumps = (moves[1:-1] > 2 * np.maximum(moves[:-2], moves[2:])) & ~broken.any()
    return max(seen - 1, 0), broken, np.append(restarts[1:], False)[:count], jumps, are_varied


def _moves(layout: Layout, rows: Array, after: Array) -> Array:
    """How far each obs is from the next, with each of its numbers on the scale of its usual change."""
    squares = np.zeros(len(rows), np.float32)
    for name, leaf in columns(layout, "obs"):
        if leaf.shape or leaf.dtype.kind == "f":  # Two states with close numbers need not be close.
            last = rows if after["step"][0] < 0 else after
            with np.errstate(all="ignore"):
                values = np.concatenate([rows[name], last[name][-1:]], dtype=np.float32).reshape(len(rows) + 1, -1)
                changes = np.square(np.diff(values, axis=0))
                usual = changes.mean(axis=0)
                squares += changes @ np.divide(1, usual, out=np.zeros_like(usual), where=usual > 0)
    return np.sqrt(squares)
