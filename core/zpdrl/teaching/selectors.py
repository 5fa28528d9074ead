"""The interface of a rule that selects snapshots, and the built-in ones."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

ZONE_MIN_GAIN = 0.7
ZONE_WIDTH = 10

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


class Zone:
    """The snapshots that have the most to show, each weighted by its lead over the student.

    A student that imitates gets no further than its teachers, so the band is narrow: leads of at least 70% of the best
    one's. It is a band, because several snapshots show more states than one, and one score may be luck.
    """

    def weigh(self, candidates: Sequence[Candidate], student: StudentReport) -> tuple[Weights, str]:
        if not (leads := _leads(candidates, student)):
            return _none_above(candidates)
        least = ZONE_MIN_GAIN * max(leads.values())
        band = sorted((i for i, lead in leads.items() if lead >= least), key=lambda i: (-leads[i], -i))[:ZONE_WIDTH]
        scores = [candidates[i].score for i in band]
        why = f"the zone is {len(band)} of the {len(leads)} above ({min(scores):.5g} to {max(scores):.5g})"
        return {i: leads[i] for i in sorted(band)}, why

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
