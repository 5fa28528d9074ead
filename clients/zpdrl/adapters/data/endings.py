"""Settles where and how each episode ends, and its score, for every format."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from zpdrl.adapters.data.rows import ahead, columns, joined, with_next
from zpdrl.adapters.data.source import Contents
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout


@dataclass(frozen=True)
class Conventions:
    """How to read a dataset's flags."""

    # 0 for none, or none that is known.
    time_limit: int = 0
    # Whether the data shows that limit to be its own.
    shows_limit: bool = False
    # The flags that end an episode unaided. The others count only where a boundary or a break does.
    ending_flags: tuple[str, ...] = ()
    # The flags that were saved one row late.
    late_flags: tuple[str, ...] = ()
    # Whether a next-step autoreset left a row after each episode.
    has_dummy_rows: bool = False
    # Whether the terminal flag is also set at a time limit.
    flags_every_end: bool = False
    # Whether an episode's last next_obs is really the next episode's first observation.
    has_resets_in_next_obs: bool = False
    # Whether the limit ends an episode where nothing else does.
    fills_in_timeouts: bool = False
    # Whether an end with no flag is a time limit, and not a cut.
    unflagged_are_timeouts: bool = False


def settled(layout: Layout, pieces: Iterable[Array], contents: Contents, conventions: Conventions) -> Iterator[Array]:
    """A reader's rows as true transitions, in runs with their flags and scores."""
    pieces = _moved_up(joined(pieces), conventions.late_flags) if conventions.late_flags else joined(pieces)
    runs = _scored(_Splitter(layout, contents, conventions).split(pieces))
    has_every_next_obs = contents.has_next_obs and not conventions.has_resets_in_next_obs
    return runs if has_every_next_obs else with_inferred_next_obs(layout, runs)


def is_same(layout: Layout, rows: Array, prefix: str, others: Array) -> Array:
    """Whether each row's obs, or with `prefix` its next_obs, is the obs of the other row."""
    same = np.ones(len(rows), bool)
    for name, _ in columns(layout, "obs"):
        equal = rows[prefix + name] == others[name]
        same &= equal.all(axis=tuple(range(1, equal.ndim)))
    return same


def find_breaks(layout: Layout, rows: Array, after: Array) -> Array:
    """Where next_obs is not the following row's obs."""
    return ~np.append(is_same(layout, rows[:-1], "next_", rows[1:]), is_same(layout, rows[-1:], "next_", after))


def step_numbers(ends: Array, dummy_follows: Array, period: int = 0, before: int = 0) -> Array:
    """Each row's place in its episode, from 1, or 0 for a dummy row. `before` is that of the row before the first.

    With a `period`, the count starts again after so many rows.
    """
    rows = np.arange(len(ends))
    zeros = np.where(ends, rows + dummy_follows, -1 - before - len(ends))
    numbers = rows - np.maximum.accumulate(np.append(-1 - before, zeros[:-1]))
    return np.where(numbers > 0, (numbers - 1) % period + 1, 0) if period else numbers


def _moved_up(pieces: Iterable[Array], flags: tuple[str, ...]) -> Iterator[Array]:
    for rows, after in with_next(pieces):
        for flag in flags:
            rows[flag] = ahead(rows, after, flag)
        yield rows


class _Splitter:
    """Cuts rows into runs, and gives the last row of each its true flags."""

    def __init__(self, layout: Layout, contents: Contents, conventions: Conventions) -> None:
        self._layout, self._contents, self._conventions = layout, contents, conventions
        self._flags_every_end = conventions.flags_every_end
        # Of the row before the piece: its place in its episode, and whether it ended a run or cut one off.
        self._number, self._ended, self._cut, self._seen = 0, True, False, 0
        self._first_row = np.empty(0)

    def split(self, pieces: Iterable[Array]) -> Iterator[Array]:
        for rows, after in with_next(pieces):
            if not self._seen:
                self._first_row = rows[:1].copy()
            dummy = self._settle(rows, after)
            self._seen += len(rows)
            yield rows[~dummy] if dummy.any() else rows

    def _settle(self, rows: Array, after: Array) -> Array:
        """Returns which rows are dummies."""
        contents, conventions, limit = self._contents, self._conventions, self._conventions.time_limit
        edges, is_last, broken = ahead(rows, after, "first"), np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        is_last[-1] = after["step"][0] < 0
        if contents.has_next_obs and not contents.is_standard:
            broken = find_breaks(self._layout, rows, after) & ~is_last
        if not contents.flag:
            rows["terminated"] = edges & ~rows["truncated"] & (~is_last | contents.is_complete)
        ends = edges | broken
        for flag in conventions.ending_flags:
            ends |= rows[flag]
        flagged = ends & (rows["terminated"] | rows["truncated"])

        is_idle = (ahead(rows, after, "reward") == 0) & conventions.has_dummy_rows
        dummy_follows = flagged & is_idle & ~broken
        numbers = step_numbers(ends, dummy_follows, limit and limit + conventions.has_dummy_rows, self._number)
        self._number = -int(dummy_follows[-1]) if ends[-1] else int(numbers[-1])
        dummy: Array = (numbers == 0) | ((numbers > limit) & (limit > 0))
        on_limit = (numbers == limit) & (limit > 0)
        self._check_limit(rows, after, on_limit & ~ends, is_idle)
        ends |= on_limit

        timeouts = rows["truncated"] | on_limit
        if conventions.unflagged_are_timeouts or contents.is_complete:
            own = edges if contents.has_boundaries else broken
            timeouts |= own & ~flagged & (~is_last | contents.is_complete)
        # A flag that an episode has once outlived marks a goal, and makes no terminal state of a time limit.
        doubted = np.logical_or.accumulate(rows["terminated"] & ~ends) | self._flags_every_end
        self._flags_every_end = bool(doubted[-1])
        rows["terminated"] &= ends & ~(timeouts & doubted)
        rows["truncated"] = ends & timeouts

        # After a gap, the rest of an episode cannot be told from a whole one, unless it is as long as the limit.
        cut = ends & ~edges & ~rows["terminated"] & ~rows["truncated"] & ~dummy
        rows["first"], self._ended = np.append(self._ended, (ends | dummy)[:-1]), ends[-1] or dummy[-1]
        rows["midway"] |= np.append(self._cut, cut[:-1])
        rows["score"][on_limit], self._cut = 0, cut[-1]
        rows["lacks_next"] = not contents.has_next_obs
        if conventions.has_resets_in_next_obs:
            rows["lacks_next"] |= (rows["terminated"] | rows["truncated"]) & ~broken
        return dummy

    def _check_limit(self, rows: Array, after: Array, unmarked: Array, is_idle: Array) -> None:
        """Refuses an episode that outlasts the limit, unless the limit is what ends it."""
        for row in np.flatnonzero(unmarked).tolist():
            following = rows[row + 1 : row + 2] if row + 1 < len(rows) else after
            # An episode that ends where it began leaves no break.
            restarts = self._contents.has_next_obs and is_same(self._layout, following, "", self._first_row)[0]
            fits = self._conventions.fills_in_timeouts or (restarts and not self._contents.has_boundaries)
            if not fits or (self._conventions.has_dummy_rows and not is_idle[row]):
                raise InvalidArgumentError(
                    f"in row {self._seen + row + 1:,}, an episode runs on past the time limit of "
                    f"{self._conventions.time_limit:,} steps, so it may be two. Give the data's own limit "
                    "(--time-limit N, or 0 for none), or save where each episode ends."
                )


def _scored(pieces: Iterable[Array]) -> Iterator[Array]:
    """Gives each whole episode the sum of its rewards. One whose last row has a score already is known to be whole."""
    total, is_whole = 0.0, True
    for rows in (rows for rows in pieces if len(rows)):
        rewards, first, midway = (rows[column].tolist() for column in ("reward", "first", "midway"))
        done, scores = rows["terminated"] | rows["truncated"], rows["score"]
        for start, stop in pairwise([0, *(np.flatnonzero(rows["first"][1:]) + 1).tolist(), len(rows)]):
            if first[start]:
                total, is_whole = 0.0, not midway[start]
            total = math.fsum([total, *rewards[start:stop]])
            if done[stop - 1] and (is_whole or scores[stop - 1] == 0):
                scores[stop - 1] = total
        yield rows


def with_inferred_next_obs(layout: Layout, pieces: Iterable[Array]) -> Iterator[Array]:
    """Fills in a next_obs that is lacking from the following row.

    A terminal step keeps its obs as next_obs, which no TD target reads. Any other last step of a run is dropped, and
    hands its time limit and its score to the step before.
    """
    for rows, after in with_next(_linked(layout, pieces)):
        heirs = ahead(rows, after, "lacks_next") & ~ahead(rows, after, "first")
        for column in ("truncated", "score"):
            rows[column][heirs] = ahead(rows, after, column)[heirs]
        yield rows[~rows["lacks_next"]] if rows["lacks_next"].any() else rows


def _linked(layout: Layout, pieces: Iterable[Array]) -> Iterator[Array]:
    for rows, after in with_next(pieces):
        last = ahead(rows, after, "first") & rows["lacks_next"]
        for name, _ in columns(layout, "obs"):
            following = rows[f"next_{name}"]
            if rows["lacks_next"].all():
                following[:-1], following[-1:] = rows[name][1:], after[name]
            following[last] = rows[name][last]
        rows["lacks_next"] = last & ~rows["terminated"]
        yield rows
