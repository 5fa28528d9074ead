"""A teacher's level, and when a run reached it."""

from collections.abc import Sequence
from statistics import fmean

from zpdrl.learner.runs.reading import Row
from zpdrl.teaching.levels import level_of


def teacher_level(ladder: Sequence[Row]) -> float:
    """The mean score of a teacher's best snapshots, picked so that luck does not raise it."""
    return level_of([snapshot["score"] for snapshot in ladder])


def moving_average(episodes: Sequence[Row], window: int) -> list[Row]:
    """Each episode with the mean score of the last `window`, or of all so far, in place of its own."""
    scores = [episode["score"] for episode in episodes]
    return [row | {"score": fmean(scores[max(end - window, 0) : end])} for end, row in enumerate(episodes, 1)]


def first_to_reach(rows: Sequence[Row], level: float) -> Row | None:
    """The first row whose score is at least `level`."""
    return next((row for row in rows if row["score"] is not None and row["score"] >= level), None)
