"""How much a student imitates: the teacher fades as far as the student's scores allow, and returns if they drop.

The rule asks whether the student can do with less help, not whether it has passed its teacher. So it lets go of a
teacher that imitation itself keeps the student from passing, and it needs no run's length.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

# Imitation is halved this many times, and then it ends.
HALVINGS = 10
# A difference counts from this many standard errors on.
_SURE = 2.0
# Halvings for each review.
_ON_A_PAR, _BEHIND, _DROPPED = 1.0, 0.5, -2.0
# The latest review's part in the student's smoothed score. Its best single review would be luck.
_SMOOTHING = 0.25


@dataclass(frozen=True)
class Tally:
    """The scores since the last review: their number, mean, and sum of squared deviations."""

    count: int = 0
    mean: float = 0.0
    spread: float = 0.0

    def plus(self, scores: Iterable[float]) -> "Tally":
        """By Welford's method, which is exact for equal scores."""
        count, mean, spread = self.count, self.mean, self.spread
        for score in scores:
            count, deviation = count + 1, score - mean
            mean += deviation / count
            spread += deviation * (score - mean)
        return Tally(count, mean, spread)

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return math.sqrt(self.spread / max(self.count - 1, 1) / self.count)

    @property
    def ceiling(self) -> float:
        """The highest that the true mean may well be."""
        return self.mean + _SURE * self.error


class Standing(NamedTuple):
    """A student's smoothed score, and the highest that it has been, less its standard error."""

    smoothed: float
    best: float


class Review(NamedTuple):
    """How often to halve imitation, which is negative to double it, and why."""

    halvings: float
    standing: Standing
    reason: str


def review(scores: Tally, standing: Standing | None, teacher_level: float | None) -> Review:
    """Judges the episodes since the last review. A teacher whose rewards are unknown has no level."""
    smoothed = standing.smoothed + _SMOOTHING * (scores.mean - standing.smoothed) if standing else scores.mean
    # A record that is partly luck would make every ordinary review a drop, and keep the teacher for ever.
    proven = smoothed - scores.error
    after = Standing(smoothed, max(standing.best, proven) if standing else proven)
    seen = f"The last {scores.count} episodes scored {scores.mean:.4g}"
    if teacher_level is not None and scores.ceiling >= teacher_level:
        return Review(_ON_A_PAR, after, f"{seen}, which is not below the teacher's {teacher_level:.4g} beyond chance.")
    if standing and scores.ceiling < standing.best:
        return Review(_DROPPED, after, f"{seen}, a drop from {standing.best:.4g}, so the teacher returns.")
    return Review(_BEHIND, after, f"{seen}, which is no drop, though the teacher may have more to show.")


def imitation_at(faded: float) -> float:
    """The weight of imitation, once this part of the fading is done."""
    return 2.0 ** (-HALVINGS * faded) if faded < 1 else 0.0
