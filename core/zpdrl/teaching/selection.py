"""Which snapshots a student learns from."""

import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from zpdrl.errors import InvalidArgumentError, did_you_mean

ZONE_MIN_GAIN = 0.7
ZONE_WIDTH = 10


@dataclass(frozen=True)
class Choice:
    """A distribution over snapshots, the snapshot on a par with the student, and the reason."""

    matched: int
    indices: tuple[int, ...]
    weights: tuple[float, ...]
    reason: str


@dataclass(frozen=True)
class Strategy:
    name: str
    ahead: int = 0

    @classmethod
    def parse(cls, text: str) -> "Strategy":
        spelling = "".join(text.split()).lower()
        if spelling in ("zone", "best", "random", "manual"):
            return cls(spelling)
        if found := re.fullmatch(r"ahead:([0-9]{1,9})", spelling):
            return cls("ahead", int(found[1]))
        raise InvalidArgumentError(
            f"Unknown strategy {text[:80]!r}. Use zone, best, random, or ahead:K with a whole number K of 0 or more."
            + did_you_mean(spelling[:80], ["zone", "best", "random", "ahead:5"])
        )

    def __str__(self) -> str:
        return f"ahead:{self.ahead}" if self.name == "ahead" else self.name


def level(scores: Sequence[float], own_score: float, episodes: int, min_episodes: int) -> float:
    """The score that selection goes by: the first snapshot's, until enough episodes have ended to rule out luck."""
    return scores[0] if scores and episodes < min_episodes else own_score


def closest(scores: Sequence[float], reward: float) -> int:
    """Index of the snapshot on a par with the student. A tie goes to the earlier one."""
    return min(range(len(scores)), key=lambda i: abs(scores[i] - reward))


def zone(scores: Sequence[float], reward: float) -> dict[int, float]:
    """The snapshots that have the most to show, each weighted by its lead over the student.

    A student that imitates gets no further than its teachers, so the band is narrow: leads of at least 70% of the best
    one's. It is a band, because several snapshots show more states than one, and one score may be luck.
    """
    leads = {i: score - reward for i, score in enumerate(scores)}
    least = ZONE_MIN_GAIN * max(leads.values())
    band = sorted((i for i, lead in leads.items() if lead > 0 and lead >= least), key=lambda i: (-leads[i], -i))
    return {i: leads[i] for i in sorted(band[:ZONE_WIDTH])}


def select(
    scores: Sequence[float], reward: float, strategy: str | Strategy = "zone", seed: int | str | None = None
) -> Choice:
    """The snapshots to learn from, given their scores in training order and the student's."""
    rule = Strategy.parse(strategy) if isinstance(strategy, str) else strategy
    if len(scores) == 0 or not all(map(math.isfinite, scores)):
        raise InvalidArgumentError("Selection needs at least one snapshot score, and every score must be finite.")
    if not math.isfinite(reward):
        raise InvalidArgumentError(f"The student's score is {reward}. Pass a finite number.")
    if rule.name == "manual":
        raise InvalidArgumentError("manual is for lessons whose client selects. Use zone, best, random or ahead:K.")

    matched = closest(scores, reward)
    best = max(range(len(scores)), key=scores.__getitem__)
    above = [i for i, score in enumerate(scores) if score > reward]
    if rule.name == "ahead":
        index = min(matched + rule.ahead, len(scores) - 1)
        capped = "" if index == matched + rule.ahead else ", capped at the last,"
        weights, why = {index: 1.0}, f"{rule.ahead} ahead{capped} is snapshot {index} ({scores[index]:.5g})"
    elif rule.name == "best":
        weights, why = {best: 1.0}, f"the best is snapshot {best} ({scores[best]:.5g})"
    elif not above:
        weights, why = {best: 1.0}, f"none is above, so it takes the best, snapshot {best} ({scores[best]:.5g})"
    elif rule.name == "random":
        index = random.Random(None if seed is None else str(seed)).choice(above)
        weights, why = {index: 1.0}, f"snapshot {index} ({scores[index]:.5g}) is drawn from the {len(above)} above"
    else:
        weights = zone(scores, reward)
        band = [scores[i] for i in weights]
        why = f"the zone is {len(band)} of the {len(above)} above ({min(band):.5g} to {max(band):.5g})"
    return _choice(matched, weights, f"Score {reward:.5g} matches snapshot {matched} ({scores[matched]:.5g}); {why}.")


def by_hand(scores: Sequence[float], reward: float, weights: Sequence[float], reason: str) -> Choice:
    """A client's own weights, one per snapshot, as a choice."""
    if len(weights) != len(scores) or not (0 < sum(weights) < math.inf and min(weights) >= 0):
        raise InvalidArgumentError(
            f"A selection needs one finite weight for each of the {len(scores)} snapshots, none negative and at "
            f"least one above 0. Got {len(weights)}: {list(weights[:30])}."
        )
    return _choice(closest(scores, reward), {i: weight for i, weight in enumerate(weights) if weight}, reason)


def is_due(strategy: Strategy, scores: Sequence[float], matched: int, before: float, now: float) -> bool:
    """Whether to select again, now that the student's score has gone from `before` to `now`.

    `zone` follows every change. The paper's strategies wait until the score crosses the matched snapshot's upwards,
    or is above it and matches another.
    """
    if strategy.name == "manual":
        return False
    if strategy.name == "zone":
        return now != before
    return now > scores[matched] and (before <= scores[matched] or closest(scores, now) != matched)


def _choice(matched: int, weights: dict[int, float], reason: str) -> Choice:
    total = sum(weights.values())
    return Choice(matched, tuple(weights), tuple(float(weight / total) for weight in weights.values()), reason)
