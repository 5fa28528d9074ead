"""The interface of a rule that selects snapshots, and the built-in ones."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

ZONE_MIN_GAIN = 0.7
ZONE_WIDTH = 10
ZONE_STEPS = 5_000
# A zone that is widened aims at this part of the teacher's steps, in at most so many snapshots.
_WIDE_PART, _WIDEST = 0.25, 32

# By the candidates' indices. They need not sum to 1.
Weights = dict[int, float]


class Candidate(NamedTuple):
    """A snapshot's score, and the episodes and steps behind it: 0 where those are unknown."""

    score: float
    episodes: int = 0
    steps: int = 0


@dataclass(frozen=True)
class StudentReport:
    """What a student has reported so far. `score` is the one to select by, as `selection.level` gives it."""

    score: float
    episodes: int = 0
    steps: int = 0


class Selector(Protocol):
    """Candidates come in training order, and there is at least one."""

    def weigh(self, candidates: Sequence[Candidate], student: StudentReport) -> tuple[Weights, str]:
        """The candidates to learn from, and why, as a clause."""

    def is_due(self, candidates: Sequence[Candidate], matched: int, before: StudentReport, now: StudentReport) -> bool:
        """Whether to weigh again after a report. `matched` was on a par with the student at the last weighing."""


def closest(scores: Sequence[float], reward: float) -> int:
    """Index of the snapshot on a par with the student. A tie goes to the earlier one."""
    return min(range(len(scores)), key=lambda i: abs(scores[i] - reward))


@dataclass(frozen=True)
class Zone:
    """The snapshots that have the most to show: those whose lead over the student is at least 70% of the best one's.

    So few may be a lucky few, or too few rows to learn from. The next best therefore join them until they have
    `least_steps`, and those in the upper half of the scores' range until they have a quarter of the teacher's steps.
    Each row then counts alike. With no `least_steps` none joins, and each snapshot is weighted by its lead.
    """

    least_steps: int = ZONE_STEPS

    def weigh(self, candidates: Sequence[Candidate], student: StudentReport) -> tuple[Weights, str]:
        ranked = sorted(range(len(candidates)), key=lambda i: (-candidates[i].score, -i))
        leads = _leads(candidates, student)
        band = [i for i in ranked[:ZONE_WIDTH] if i in leads and leads[i] >= ZONE_MIN_GAIN * leads[ranked[0]]]
        weights = self._widened(candidates, ranked, len(band)) if self.least_steps else {i: leads[i] for i in band}
        if not weights:
            return _none_above(candidates)
        scores = [candidates[i].score for i in weights]
        among = len(candidates) if self.least_steps else f"the {len(leads)} above"
        why = f"the zone is {len(weights)} of {among} ({min(scores):.5g} to {max(scores):.5g})"
        return dict(sorted(weights.items())), why

    def _widened(self, candidates: Sequence[Candidate], ranked: list[int], count: int) -> Weights:
        """The first `count` of the ranked, and those that join them. One of unknown size counts as large enough."""
        sizes = [each.steps or self.least_steps for each in candidates]
        middle, wanted = (candidates[ranked[0]].score + candidates[ranked[-1]].score) / 2, _WIDE_PART * sum(sizes)
        weights: Weights = {}
        for i in ranked[:_WIDEST]:
            held = sum(weights.values())
            if len(weights) < count or held < self.least_steps or (held < wanted and candidates[i].score >= middle):
                weights[i] = sizes[i]
        return weights

    def is_due(self, candidates: Sequence[Candidate], matched: int, before: StudentReport, now: StudentReport) -> bool:
        return now.score != before.score


class _OfThePaper:
    """Waits until the score crosses the matched snapshot's upwards, or is above it and matches another."""

    def is_due(self, candidates: Sequence[Candidate], matched: int, before: StudentReport, now: StudentReport) -> bool:
        scores = [each.score for each in candidates]
        return now.score > scores[matched] and (
            before.score <= scores[matched] or closest(scores, now.score) != matched
        )


@dataclass(frozen=True)
class Ahead(_OfThePaper):
    """The snapshot that comes `count` after the one on a par with the student."""

    count: int

    def weigh(self, candidates: Sequence[Candidate], student: StudentReport) -> tuple[Weights, str]:
        wanted = closest([each.score for each in candidates], student.score) + self.count
        index = min(wanted, len(candidates) - 1)
        capped = "" if index == wanted else ", capped at the last,"
        return {index: 1.0}, f"{self.count} ahead{capped} is {_named(candidates, index)}"


class Best(_OfThePaper):
    """The snapshot with the highest score."""

    def weigh(self, candidates: Sequence[Candidate], student: StudentReport) -> tuple[Weights, str]:
        return {_best(candidates): 1.0}, f"the best is {_named(candidates, _best(candidates))}"


@dataclass(frozen=True)
class RandomAbove(_OfThePaper):
    """One snapshot drawn from those above the student. The same seed draws the same."""

    seed: int | str | None

    def weigh(self, candidates: Sequence[Candidate], student: StudentReport) -> tuple[Weights, str]:
        if not (above := list(_leads(candidates, student))):
            return _none_above(candidates)
        index = random.Random(None if self.seed is None else str(self.seed)).choice(above)
        return {index: 1.0}, f"{_named(candidates, index)} is drawn from the {len(above)} above"


def _leads(candidates: Sequence[Candidate], student: StudentReport) -> Weights:
    return {i: each.score - student.score for i, each in enumerate(candidates) if each.score > student.score}


def _best(candidates: Sequence[Candidate]) -> int:
    return max(range(len(candidates)), key=lambda i: candidates[i].score)


def _none_above(candidates: Sequence[Candidate]) -> tuple[Weights, str]:
    return {_best(candidates): 1.0}, f"none is above, so it takes the best, {_named(candidates, _best(candidates))}"


def _named(candidates: Sequence[Candidate], index: int) -> str:
    return f"snapshot {index} ({candidates[index].score:.5g})"
