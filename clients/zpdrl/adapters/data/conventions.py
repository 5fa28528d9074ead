"""Works out what a dataset's flags mean, from all that is known about it.

Logging loops differ in a few common ways. Each leaves its marks in the flags, rewards and observations, so a survey of
the rows can tell them apart. Where two readings fit, the data is refused.

A *break* is a row whose next_obs is not the next row's obs. A *dummy row* is the step that a next-step autoreset spends
on resetting: it pays nothing, has no flag, and leads from one episode's last observation to the next one's first.
"""

from dataclasses import replace

import numpy as np

from zpdrl.adapters.data.endings import Conventions, step_numbers
from zpdrl.adapters.data.source import Contents, Source
from zpdrl.adapters.data.survey import BOTH_FLAGS, NO_CHANCE, SLIM_CHANCE, Episodes, Survey, most, survey
from zpdrl.adapters.data.time_limits import TimeLimit, with_time_limit
from zpdrl.adapters.data.values import Converter
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array

_SAY_WHERE = "Add next_observations, or an array `episode` with each row's episode."


def infer_conventions(source: Source, converter: Converter, given: TimeLimit) -> Conventions:
    contents = source.contents
    has_lives = converter.layout.environment.preprocessing.get("life_terminal") == "true"
    if contents.is_standard:
        return Conventions(
            given.steps or 0, ending_flags=BOTH_FLAGS if has_lives else (), flags_every_end=contents.flag == "dones"
        )
    marks = survey(source, converter)
    if not len(marks.edge):
        return Conventions()
    late = _late_by_breaks(marks) if marks.edge.any() or marks.broken.any() else _late_by_observations(marks)
    marks = marks.moved_up(late)
    if (marks.broken & ~marks.flagged & ~marks.edge).any():  # Then further on, flags alone would miss some ends.
        marks = marks.compared_part()
        _require_order(marks)
    has_dummies = not late and _has_dummy_rows(marks, contents, given.steps)
    are_timeouts_placed = "truncated" in late or (marks.broken | marks.jumps)[marks.truncated].any()
    if not (has_dummies or contents.has_boundaries or are_timeouts_placed):
        more = _late_by_limit(marks, given.steps) or (() if given.is_certain else _late_by_limit(marks, None))
        marks, late = marks.moved_up(more), late + more

    ending: tuple[str, ...] = BOTH_FLAGS
    if contents.has_boundaries and not (has_dummies or has_lives):
        ending = ()
    elif not (has_dummies or has_lives) and _has_goal_flags(marks, given.steps):
        ending = ("truncated",)
    ends = np.logical_or.reduce([marks.edge, marks.broken, *(getattr(marks, flag) for flag in ending)])
    marks = replace(marks, terminated=marks.terminated & np.append(ends[:-1], True))
    found = Conventions(ending_flags=ending, late_flags=late, has_dummy_rows=has_dummies)
    return with_time_limit(found, marks, Episodes.of(marks, ends, has_dummies), contents, given)


def _late_by_breaks(marks: Survey) -> tuple[str, ...]:
    """The flags that follow the breaks or boundaries, and are not on them."""
    ends = marks.edge if marks.edge.any() else marks.broken[: marks.compared]

    def is_late(flags: Array) -> bool:
        on_time, late = ends[flags[: len(ends)]], ends[:-1][flags[1 : len(ends)]]
        return most(late) and late.sum() > on_time.sum()

    return tuple(flag for flag in BOTH_FLAGS if is_late(getattr(marks, flag)))


def _late_by_observations(marks: Survey) -> tuple[str, ...]:
    """The flags on rows that already show the next episode's first observation."""

    def chances_of(flags: Array) -> tuple[float, float]:
        """The chance of the signs that they are late, and of those that they are not."""
        rows = np.flatnonzero(flags[1 : marks.compared]) + 1
        # An agent may stay at the start, so an episode may end there too.
        is_late = len(rows) and not marks.restarts[rows].all()
        # In an episode of one step, the jump after a dummy row comes just before a flag too.
        is_late = is_late and marks.jumps[rows - 1].sum() >= 2 * marks.jumps[rows + 1].sum()
        return marks.chance_of_resets(rows - 1) if is_late else 1.0, marks.chance_of_resets(rows)

    chances = {flag: chances_of(getattr(marks, flag)) for flag in BOTH_FLAGS}
    least = min(late if late < on_time else 1.0 for late, on_time in (*chances.values(), chances_of(marks.flagged)))
    # A game that pays only at its end has its flags there. But it may also end a step after it pays.
    paid, flagged = np.flatnonzero(~marks.unpaid[:-1]), marks.flagged
    follow_pay = flagged[paid + 1].all() and not flagged[paid].all() and flagged.mean() ** len(paid) < SLIM_CHANCE
    if least >= NO_CHANCE and (least < SLIM_CHANCE or (follow_pay and chances_of(flagged)[1] >= SLIM_CHANCE)):
        raise InvalidArgumentError(f"its flags seem one row late, but too little shows it for sure. {_SAY_WHERE}")
    # A flag that shows nothing either way was logged as the other was.
    return tuple(flag for flag, (late, on_time) in chances.items() if least < NO_CHANCE and late <= on_time)


def _require_order(marks: Survey) -> None:
    """Refuses breaks that are too many for gaps, or that keep coming just after a flag."""
    breaks = marks.broken[~marks.flagged & ~marks.edge]
    if most(breaks):
        raise InvalidArgumentError(
            f"in {breaks.sum():,} of {len(breaks):,} rows that end no episode, next_observations is not the next row's "
            "observation, so episodes and their returns are unknown. Save whole episodes one after another, not "
            "shuffled or interleaved."
        )
    early = np.flatnonzero(marks.flagged[:-1] & ~marks.broken[:-1] & (marks.broken & ~marks.flagged)[1:])
    if 2 * len(early) > marks.flagged.sum():
        raise InvalidArgumentError(
            f"in row {early[0]:,} and others, a flag comes one row before the episode ends by next_observations. Move "
            "the flags down a row, or delete the rows after them if those are no real steps."
        )


def _ends_on_limit(marks: Survey, limit: int | None, has_dummies: bool = False) -> int:
    """The flags on the time limit, less the timeouts that are off it. An unknown limit needs three to show it."""
    episodes = Episodes.of(marks, marks.flagged, has_dummies)
    timeouts = episodes.lengths[episodes.truncated] % (limit or episodes.lengths.max(initial=1)) == 0
    if len(timeouts) and not most(timeouts):
        return 0
    if not limit:
        return int(timeouts.sum()) if timeouts.sum() >= 3 else 0
    terminals = episodes.lengths[episodes.terminated & ~episodes.truncated] == limit
    return int(timeouts.sum() - (~timeouts).sum() + terminals.sum())


def _late_by_limit(marks: Survey, limit: int | None) -> tuple[str, ...]:
    """The flags that fall on the time limit once they are moved up a row."""
    readings = [("truncated",), *([BOTH_FLAGS] if marks.terminated.any() and not marks.broken.any() else [])]
    fits = [_ends_on_limit(marks.moved_up(flags), limit) for flags in readings]
    if max(fits) <= _ends_on_limit(marks, limit):
        return ()
    if fits.count(max(fits)) > 1:
        raise InvalidArgumentError(
            f"its timeouts seem one row late, and nothing shows whether its terminals are too. {_SAY_WHERE}"
        )
    return readings[fits.index(max(fits))]


def _has_dummy_rows(marks: Survey, contents: Contents, limit: int | None) -> bool:
    """Whether the rows after episodes' ends are dummies. The rewards may tell, the observations, or the limit."""
    flagged = marks.flagged
    period = limit + 1 if limit and not contents.has_timeouts and not contents.has_boundaries else 0
    numbers = step_numbers(flagged, flagged, period)
    dummy = (numbers == 0) | (numbers == period)
    rows = np.flatnonzero(dummy)
    # Not every one, because a real step follows where two logs were joined.
    if (
        not len(rows)
        or (marks.unpaid & ~flagged)[rows].mean() < 0.9
        or most(marks.broken[rows[rows <= marks.compared] - 1])
    ):
        return False
    # Some tasks pay nothing in their first steps, so those are the ones to compare with.
    chance = max(marks.unpaid[~dummy].mean(), marks.unpaid[numbers == 1].mean()) ** len(rows)
    if chance < NO_CHANCE and not marks.unpaid[0]:
        return True
    # Where every episode starts alike, a dummy row is one before that start.
    compared = rows[rows < marks.compared]
    if len(compared) and marks.restarts[compared - 1].all():
        return False
    by_resets = marks.chance_of_resets(rows)
    by_resets = by_resets if by_resets < marks.chance_of_resets(rows - 1) else 1.0
    if by_resets < NO_CHANCE or (len(compared) > 1 and marks.restarts[compared].all()):
        return True
    with_dummies, without = _ends_on_limit(marks, limit, True), _ends_on_limit(marks, limit)
    late = max(_ends_on_limit(marks.moved_up(flags), limit) for flags in (("truncated",), BOTH_FLAGS))
    fewer, more = sorted([with_dummies, max(without, late)])
    # A terminal state may fall on the limit by chance.
    if more > fewer and (marks.truncated.any() or contents.flag == "dones" or (more > 2 and not fewer)):
        return with_dummies == more
    is_unbroken = contents.has_next_obs and not marks.broken.any()
    if is_unbroken and chance < NO_CHANCE:
        return True
    if is_unbroken or chance < NO_CHANCE or by_resets < SLIM_CHANCE or with_dummies > without:
        raise InvalidArgumentError(
            f"row {rows[0]:,} and the others that follow an episode pay nothing, and may be the dummy steps of a "
            "next-step autoreset. If they are, delete them. If they are real, give each episode's true last "
            "observation in next_observations."
        )
    return False


def _has_goal_flags(marks: Survey, limit: int | None) -> bool:
    """Whether episodes go on after their terminal flag."""
    inner = marks.terminated & ~marks.truncated
    inner[-1] = False
    rows = np.flatnonzero(inner)
    compared = rows[rows < marks.compared]
    lengths = Episodes.of(marks, marks.flagged, False).lengths
    # Some games are often over in one step, but then the others are short too.
    stays_on = (
        bool(len(rows))
        and most(marks.terminated[rows + 1])
        and lengths[lengths > 1].sum() >= 5 * max(1, (lengths > 1).sum())
    )
    # Where next_obs shows resets, a terminal that no reset follows is a goal, unless observations repeat by chance.
    if marks.broken.any() and (stays_on or not len(compared) or marks.broken[compared].any()):
        unbroken = ~marks.broken[compared]
        return marks.are_varied or (unbroken.sum() > 2 and most(unbroken))
    if not len(rows) or (len(compared) and marks.restarts[compared].all()):
        return False
    # Time limits that keep their beat, whatever terminals come between them.
    beats = np.flatnonzero(marks.truncated | marks.broken)
    periods = np.diff(beats, prepend=-1)
    spanning = periods[np.unique(np.searchsorted(beats, rows[rows < beats.max(initial=0)]))]
    is_periodic = most(spanning == periods.max(initial=0)) and (periods == periods.max()).sum() > 1
    is_periodic |= most(spanning == limit)
    if is_periodic and (stays_on or marks.broken.any()):
        return True
    if stays_on or is_periodic:
        raise InvalidArgumentError(
            f"in row {rows[0]:,} and others, the terminal flag may mark a goal while the episode goes on, and nothing "
            f"shows where episodes end. {_SAY_WHERE}"
        )
    return False
