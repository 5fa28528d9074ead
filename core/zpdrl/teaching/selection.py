"""Which snapshots a student learns from."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from zpdrl.errors import InvalidArgumentError, did_you_mean
from zpdrl.teaching.selectors import (
    ZONE_STEPS,
    Ahead,
    Best,
    Candidate,
    RandomAbove,
    Selector,
    StudentReport,
    Zone,
    closest,
)


@dataclass(frozen=True)
class Choice:
    """A distribution over snapshots, the snapshot on a par with the student, and the reason."""

    matched: int
    indices: tuple[int, ...]
    weights: tuple[float, ...]
    reason: str


@dataclass(frozen=True)
class Strategy:
    """The `strategy` setting, parsed."""

    name: str
    ahead: int = 0

    @classmethod
    def parse(cls, text: str) -> "Strategy":
        """From text such as "zone" or "ahead:5", in any case."""
        spelling = "".join(text.split()).lower()
        if spelling in ("zone", "best", "random", "manual"):
            return cls(spelling)
        if found := re.fullmatch(r"ahead:([0-9]{1,9})", spelling):
            return cls("ahead", int(found[1]))
        raise InvalidArgumentError(
            f"Unknown strategy {text[:80]!r}. Use zone, best, random, or ahead:K with a whole number K of 0 or more."
            + did_you_mean(spelling[:80], ["zone", "best", "random", "ahead:5"])
        )

    def selector(self, seed: int | str | None = None, zone_steps: int = ZONE_STEPS) -> Selector | None:
        """None for `manual`, whose client selects."""
        built_in: dict[str, Selector] = {
            "zone": Zone(zone_steps),
            "best": Best(),
            "random": RandomAbove(seed),
            "ahead": Ahead(self.ahead),
        }
        return built_in.get(self.name)

    def __str__(self) -> str:
        return f"ahead:{self.ahead}" if self.name == "ahead" else self.name


def level(scores: Sequence[float], own_score: float, episodes: int, min_episodes: int) -> float:
    """The score that selection goes by: the first snapshot's, until enough episodes have ended to rule out luck."""
    return scores[0] if scores and episodes < min_episodes else own_score


def select(
    scores: Sequence[float],
    reward: float,
    strategy: str | Strategy = "zone",
    seed: int | str | None = None,
    steps: Sequence[int] = (),
) -> Choice:
    """The snapshots to learn from, given their scores in training order and the student's.

    Without each one's `steps`, all count as large and alike.
    """
    rule = Strategy.parse(strategy) if isinstance(strategy, str) else strategy
    if len(scores) == 0 or not all(map(math.isfinite, scores)):
        raise InvalidArgumentError("Selection needs at least one snapshot score, and every score must be finite.")
    if not math.isfinite(reward):
        raise InvalidArgumentError(f"The student's score is {reward}. Pass a finite number.")
    if not (selector := rule.selector(seed)):
        raise InvalidArgumentError("manual is for lessons whose client selects. Use zone, best, random or ahead:K.")
    sizes = zip(scores, steps or [0] * len(scores), strict=True)
    return choose(selector, [Candidate(score, steps=size) for score, size in sizes], StudentReport(reward))


def choose(selector: Selector, candidates: Sequence[Candidate], student: StudentReport) -> Choice:
    """A selector's weights as a distribution, with the match and the whole reason."""
    matched = closest([each.score for each in candidates], student.score)
    weights, why = selector.weigh(candidates, student)
    reason = f"Score {student.score:.5g} matches snapshot {matched} ({candidates[matched].score:.5g}); {why}."
    return _choice(matched, weights, reason)


def by_hand(scores: Sequence[float], reward: float, weights: Sequence[float], reason: str) -> Choice:
    """A client's own weights, one per snapshot, as a choice."""
    if len(weights) != len(scores) or not (0 < sum(weights) < math.inf and min(weights) >= 0):
        raise InvalidArgumentError(
            f"A selection needs one finite weight for each of the {len(scores)} snapshots, none negative and at "
            f"least one above 0. Got {len(weights)}: {list(weights[:30])}."
        )
    return _choice(closest(scores, reward), {i: weight for i, weight in enumerate(weights) if weight}, reason)


def _choice(matched: int, weights: dict[int, float], reason: str) -> Choice:
    total = sum(weights.values())
    return Choice(matched, tuple(weights), tuple(float(weight / total) for weight in weights.values()), reason)
