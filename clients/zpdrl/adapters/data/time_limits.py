"""Works out a dataset's time limit, and how its rows mark it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zpdrl.adapters.data.endings import Conventions, step_numbers
from zpdrl.adapters.data.source import Contents
from zpdrl.adapters.data.survey import BOTH_FLAGS, SLIM_CHANCE, Episodes, Survey, most
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array

_GIVE_LIMIT = "Name the environment (--env), or give the limit (--time-limit N, or 0 for none)."
_OWN_LIMIT = "Give the data's own limit (--time-limit N, or 0 for none)."
_MOST_PERIODS = 32


class TimeLimit(NamedTuple):
    """What the caller knows of the limit."""

    # None if unknown, and 0 for none.
    steps: int | None
    # An id gives only a default, which the data may show to have been changed.
    is_certain: bool
    # Whether an environment was named, whatever its limit.
    has_env: bool


def with_time_limit(
    found: Conventions, marks: Survey, episodes: Episodes, contents: Contents, given: TimeLimit
) -> Conventions:
    """Adds to the conventions that were found without the limit."""
    has_resets = _has_resets_in_next_obs(found, marks, episodes, contents, given)
    shows_ends = contents.has_boundaries or (contents.has_next_obs and not has_resets and not found.has_dummy_rows)
    lacks_timeouts = not contents.has_timeouts and contents.flag != "dones"
    limit = given.steps if given.is_certain else _limit_of(episodes, contents, given, shows_ends, marks)
    if limit is None and lacks_timeouts and not shows_ends:
        raise InvalidArgumentError(
            "it has neither timeouts nor next_observations that show them, so episodes that ended at a time limit "
            "would be joined to the next. Give their limit (--time-limit N), or --time-limit 0 if every episode ends "
            "in a terminal."
        )
    if lacks_timeouts and not shows_ends and not given.is_certain:
        _refuse_unmarked_limit(marks, limit, found.has_dummy_rows)
    lengths, is_reached, is_outlasted, fills = episodes.lengths, False, False, False
    if limit:
        is_reached = bool((lengths[episodes.timed | episodes.terminated] == limit).any())
        is_outlasted = bool(lengths.max() > limit)
        # Timeouts are filled in only if that puts the data's own on the limit too.
        own = lengths[(episodes.timed | (episodes.terminated & (contents.flag == "dones"))) & (lengths > limit)]
        fits = not ((own + found.has_dummy_rows) % (limit + found.has_dummy_rows)).any()
        fills = fits and not shows_ends and (given.is_certain or is_reached or lacks_timeouts)
    # One time limit without the terminal flag shows that the flag is for terminal states alone.
    is_pure = contents.flag == "terminated" or bool((episodes.truncated & ~episodes.terminated).any())
    is_pure |= contents.flag == "terminals" and (is_outlasted or not episodes.terminated[episodes.timed].all())
    return replace(
        found,
        time_limit=limit or 0,
        shows_limit=is_reached or is_outlasted,
        flags_every_end=not is_pure,
        has_resets_in_next_obs=has_resets,
        fills_in_timeouts=fills,
        # Where some such ends are on the limit, the others are gaps.
        unflagged_are_timeouts=lacks_timeouts and bool(contents.flag) and limit not in lengths[episodes.timed].tolist(),
    )


def _refuse_unmarked_limit(marks: Survey, limit: int | None, has_dummies: bool) -> None:
    """Refuses episodes that start afresh at a steady beat, with no flag, if that is not the id's limit."""
    numbers = step_numbers(marks.flagged, marks.flagged & has_dummies)[: marks.compared]
    rows = np.flatnonzero(~marks.flagged[: marks.compared] & (numbers > 0))
    numbers, signs = numbers[rows], (marks.jumps | marks.restarts)[rows]
    periods = np.flatnonzero(np.bincount(numbers, signs) > 0.75 * np.bincount(numbers))
    for period in periods[periods > 1][:_MOST_PERIODS].tolist():
        # Many periods could have been tried, so one needs the more to be believed.
        if marks.chance_of_resets(rows[numbers % period == 0]) * min(numbers.max(), _MOST_PERIODS) < SLIM_CHANCE:
            if period - has_dummies == limit:
                return
            raise InvalidArgumentError(
                f"its episodes seem to start afresh every {period - has_dummies:,} steps, but no flag says so. "
                f"{_OWN_LIMIT}"
            )


def _has_resets_in_next_obs(
    found: Conventions, marks: Survey, episodes: Episodes, contents: Contents, given: TimeLimit
) -> bool:
    """Whether next_obs runs on unbroken where episodes are known to end."""
    if not contents.has_next_obs or found.has_dummy_rows:
        return False
    ends = marks.flagged if found.ending_flags == BOTH_FLAGS else marks.flagged & (marks.edge | marks.truncated)
    passes_limit = given.is_certain and 0 < (given.steps or 0) < episodes.lengths.max()
    return most(~marks.broken[np.flatnonzero(ends[: marks.compared])]) or (passes_limit and not marks.broken.any())


def _limit_of(episodes: Episodes, contents: Contents, given: TimeLimit, shows_ends: bool, marks: Survey) -> int | None:
    """The limit that the data shows, or else the id's."""
    longest, timed = int(episodes.lengths.max()), episodes.lengths[episodes.timed]
    is_multiple = given.steps and longest % given.steps == 0
    if (timed == longest).sum() > 1 and most(timed == longest) and (shows_ends or not is_multiple):
        return longest
    # Where observations repeat, a reset may leave no break.
    if len(timed) > 2 and not contents.has_boundaries and not (shows_ends and marks.are_varied):
        usual = int(np.bincount(timed).argmax())
        if (timed % usual == 0).mean() > 0.9 and longest > usual > 1 and not (given.steps and usual % given.steps == 0):
            raise InvalidArgumentError(
                f"its timeouts fall every {usual:,} steps, but an episode has {longest:,}, so some may be missing. "
                f"{_GIVE_LIMIT}"
            )
    may_be_timeouts = not len(timed) and not contents.has_timeouts and contents.flag != "terminated"
    # Flags that are a row late lengthen the first episode.
    longest = int(episodes.lengths[1:].max(initial=0))
    lengths = episodes.lengths[episodes.terminated]
    piled, below = (lengths == longest).sum(), (lengths == longest - 1).sum()
    is_pile = piled > max(below, 1)
    if given.has_env:
        # Its own limit is the likeliest, and after that a round number.
        is_pile = piled > (max(below, 1) if longest % 10 == 0 else 3 * below + 2) and not _plays_alike(marks, lengths)
    if may_be_timeouts and is_pile and longest not in (1, given.steps) and episodes.lengths[0] <= longest + 1:
        raise InvalidArgumentError(
            f"{piled:,} episodes end after {longest:,} steps, but no flag tells a time limit from a "
            f"terminal state. {_OWN_LIMIT if given.has_env else _GIVE_LIMIT}"
        )
    return given.steps


def _plays_alike(marks: Survey, lengths: Array) -> bool:
    """Whether each episode repeats the first, as far as it shows: by its start, its length and when it pays."""
    length = int(lengths[0])
    if (lengths != length).any():
        return False
    signs = np.array([marks.restarts, marks.unpaid])[:, : min(marks.compared, int(lengths.sum()) - 1)]
    return bool(marks.restarts[length - 1] and (signs[:, length:] == signs[:, :-length]).all())
