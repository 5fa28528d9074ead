"""What a report needs of each run. The rows are thinned as they are read, as a full study's would not fit in memory."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal

import numpy as np

from zpdrl.errors import FailedPreconditionError, NotFoundError
from zpdrl.learner import runs
from zpdrl.learner.runs import Row, Run
from zpdrl.learner.settings import Settings
from zpdrl.study.folder import PLAN, Outcome, StudyFolder
from zpdrl.study.plan import Cell, Plan
from zpdrl.study.report.statistics import Numbers

Measure = Literal["evaluation", "training"]
Columns = dict[str, Numbers]

CRITERIA = {"average": "Average score", "final": "Final score"}
MOST_POINTS = 400
MOST_CHECKS = 60
_FINAL_PART = 5  # the last fifth


@dataclass(frozen=True)
class Scores:
    """One run by one measure. The figures are from all its rows, and the curve is thinned.

    `reached` has the first row at a teacher's level, by that teacher's name, for the levels that it did reach.
    `lowest_since` has the lowest score from that row on.
    """

    curve: Columns
    average: float
    final: float
    reached: dict[str, Row]
    lowest_since: dict[str, float]


@dataclass(frozen=True)
class Result:
    settings: Settings
    last: Row
    scores: dict[Measure, Scores]
    teaching: Columns
    syncs: int
    holds: int
    stretch: tuple[int, int]
    checks: list[Row]
    returns: Columns


@dataclass(frozen=True)
class Teacher:
    """It has no level if its scores are on another scale than those that the arms are judged by."""

    case: str
    name: str
    ladder: list[Row]
    level: float | None


@dataclass(frozen=True)
class Results:
    """`runs` has the cells whose runs count, by index. In `teachers`, the study's own come first."""

    plan: Plan
    outcomes: list[Outcome]
    runs: dict[int, Result]
    teachers: list[Teacher]

    @cached_property
    def seeds(self) -> dict[tuple[str, str], list[Cell]]:
        """The cells of each case and arm."""
        seeds: dict[tuple[str, str], list[Cell]] = {}
        for cell in self.plan.cells:
            if cell.arm is not None:
                seeds.setdefault((cell.case, cell.arm), []).append(cell)
        return seeds

    @cached_property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(case for case, _ in self.seeds))

    def arms_in(self, case: str) -> list[str]:
        return [arm for there, arm in self.seeds if there == case]

    def among(self, case: str, arms: Sequence[str]) -> list[str]:
        """Those of the arms that have cells there."""
        return [arm for arm in arms if (case, arm) in self.seeds]

    def of(self, case: str, arm: str) -> list[Result]:
        return [self.runs[cell.index] for cell in self.seeds.get((case, arm), []) if cell.index in self.runs]

    def teacher_name(self, case: str, arm: str) -> str | None:
        return next((cell.settings.teacher for cell in self.seeds.get((case, arm), [])), None)

    def judges(self, case: str, arms: Sequence[str]) -> list[Teacher]:
        """The teachers whose levels judge these arms: their own or, if none is taught, the case's first."""
        there = [teacher for teacher in self.teachers if teacher.case == case and teacher.level is not None]
        names = {self.teacher_name(case, arm) for arm in arms} - {None}
        return [teacher for teacher in there if teacher.name in names] if names else there[:1]

    def distinction(self, teacher: Teacher) -> str:
        """What tells it from its case's other teachers. Empty if there is none."""
        if sum(other.case == teacher.case for other in self.teachers) == 1:
            return ""
        is_own = any(cell.arm is None and cell.teacher_name == teacher.name for cell in self.plan.cells)
        return "the study's own" if is_own else teacher.name

    def title(self, teacher: Teacher) -> str:
        return ": ".join(filter(None, (teacher.case, self.distinction(teacher))))

    def measure(self, case: str) -> Measure:
        """Evaluation where every arm has it, so that all arms are judged alike."""
        return "evaluation" if self.plan.is_evaluated(case) else "training"

    def has_lost_score(self, case: str) -> bool:
        return any(self.outcomes[cell.index].lost_score for cell in self.plan.students(case))

    def random_score(self, case: str) -> float | None:
        """None if no run there has measured it, or if the arms are judged on another scale than the game's."""
        if self.has_lost_score(case) and self.measure(case) == "training":
            return None
        scores = (self.outcomes[cell.index].random_score for cell in self.plan.students(case))
        return next((score for score in scores if score is not None), None)

    def scores(self, case: str, arm: str, measure: Measure | None = None) -> list[Scores]:
        measure = measure or self.measure(case)
        return [run.scores[measure] for run in self.of(case, arm) if measure in run.scores]

    def values(self, case: str, arm: str, criterion: str) -> list[float]:
        """Each run's score by one of the CRITERIA."""
        return [getattr(run, criterion) for run in self.scores(case, arm)]

    def missing(self, cases: Sequence[str], arm: str) -> str:
        """The arm's runs that give no score, as in "1 failed, 2 unfinished". Empty if there is none."""
        states = Counter[str]()
        for case in cases:
            cells = self.seeds.get((case, arm), [])
            states.update(self.outcomes[cell.index].state for cell in cells if cell.index not in self.runs)
            states["with no score"] += len(self.of(case, arm)) - len(self.scores(case, arm))
        return ", ".join(f"{count} {state}" for state, count in states.items() if count)

    def label(self, cases: Sequence[str], arm: str) -> str:
        missing = self.missing(cases, arm)
        return f"{arm} ({missing})" if missing else arm


def read_results(path: Path) -> Results:
    """A study's folder, or a run's as a study of one cell. A lone run is shown as far as it has come."""
    if (path / PLAN).is_file():
        folder = StudyFolder(path)
        plan = folder.read_plan()
        outcomes = folder.outcomes(plan)
        finished = [cell for cell in plan.cells if outcomes[cell.index].state == "finished"]
        return _gather(plan, outcomes, {cell.index: folder.run(cell) for cell in finished})
    if not (path / runs.SETTINGS).is_file():
        raise NotFoundError(f"{path} holds neither a study nor a run. Name the --out folder of `study` or `train`.")
    run, name = runs.read_run(path), path.resolve().name
    plan = Plan(
        name,
        f"One run in {run.settings.env}.",
        {"The run": [name]},
        [Cell(0, name, run.settings.env, name, run.settings)],
    )
    outcome = Outcome("finished") if run.end else Outcome("unfinished", "It is shown as far as it has come.")
    return _gather(plan, [replace(outcome, lost_score=run.lost_score)], {0: path} if run.progress else {})


def _gather(plan: Plan, outcomes: list[Outcome], folders: dict[int, Path]) -> Results:
    teachers: dict[tuple[str, str], Teacher] = {}
    results = {}
    # The untaught go last, because every teacher's level may judge them.
    for index in sorted(
        folders, key=lambda index: bool(plan.cells[index].arm and not plan.cells[index].settings.teacher)
    ):
        cell, case = plan.cells[index], plan.cells[index].case
        if cell.arm is None and not (folders[index] / runs.SETTINGS).exists():
            continue  # a teacher that was reused or played has no run here
        run = runs.read_run(folders[index])
        name = cell.teacher_name or cell.settings.record
        if name and (ladder := run.teacher_ladder if cell.arm and cell.teacher_name else run.ladder):
            level = None if outcomes[index].lost_score and plan.is_evaluated(case) else runs.teacher_level(ladder)
            if teachers.setdefault((case, name), Teacher(case, name, ladder, level)).ladder != ladder:
                raise FailedPreconditionError(
                    f"The cells in {case} had different teachers, all named {name!r}. Run the study again: it keeps "
                    "the cells of the registry's present one, and trains the others anew."
                )
        if cell.arm is not None:
            results[index] = _reduce(run, [teacher for teacher in teachers.values() if teacher.case == case])
    order = dict.fromkeys((cell.case, cell.teacher_name or cell.settings.record or "") for cell in plan.cells)
    return Results(plan, outcomes, results, [teachers[key] for key in order if key in teachers])


def _reduce(run: Run, teachers: Sequence[Teacher]) -> Result:
    rows: dict[Measure, list[Row]] = {
        "evaluation": run.evaluations,
        "training": [row for row in run.progress if row["score"] is not None],
    }
    # As in a lesson, a lucky first episode is not a level reached.
    counted = run.episodes[max(run.settings.min_episodes - 1, 0) :]
    since = {"evaluation": 0, "training": counted[0]["step"] if counted else math.inf}
    stretch, checks, episodes = _stretch(run)
    return Result(
        settings=run.settings,
        last=run.progress[-1],
        scores={
            measure: _scores(scored, measure, teachers, since[measure]) for measure, scored in rows.items() if scored
        },
        teaching=_columns(run.progress, ("step", "score", "teacher_score", "share")),
        syncs=len(run.syncs),
        holds=len(run.holds),
        stretch=stretch,
        checks=checks,
        returns=_columns(episodes, ("step", "score")),
    )


def _stretch(run: Run) -> tuple[tuple[int, int], list[Row], list[Row]]:
    """The steps, sync checks and episodes to show. The adaptive-sync paper's start a quarter of the way through."""
    checks = [{"step": row["step"], "sync": True} for row in run.syncs]
    checks += [{"step": row["step"], "sync": False} for row in run.holds]
    checks.sort(key=lambda check: check["step"])
    first = max(0, min(len(checks) // 4, len(checks) - MOST_CHECKS))
    shown = checks[first : first + MOST_CHECKS]
    start = checks[first - 1]["step"] if first else 0
    stop = shown[-1]["step"] if first + MOST_CHECKS < len(checks) else run.progress[-1]["step"]
    # With the episode on either side, since a mark is drawn at the return between two, and none may end in between.
    ends = [row["step"] for row in run.episodes]
    return (start, stop), shown, run.episodes[max(bisect_left(ends, start) - 1, 0) : bisect_right(ends, stop) + 1]


def _scores(rows: list[Row], measure: Measure, teachers: Sequence[Teacher], since: float) -> Scores:
    counted = [row for row in rows if row["step"] >= since]
    levels = {teacher.name: teacher.level for teacher in teachers if teacher.level is not None}
    reached = {name: row for name, level in levels.items() if (row := runs.first_to_reach(counted, level))}
    scores = [row["score"] for row in rows]
    # A training score is a mean over the last episodes already.
    last = math.ceil(len(scores) / _FINAL_PART) if measure == "evaluation" else 1
    return Scores(
        curve=_columns(rows, ("step", "updates", "seconds", "score")),
        average=fmean(scores),
        final=fmean(scores[-last:]),
        reached=reached,
        lowest_since={name: min(scores[rows.index(row) :]) for name, row in reached.items()},
    )


def _columns(rows: Sequence[Row], keys: Sequence[str]) -> Columns:
    kept = np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).round().astype(int)
    return {key: np.array([rows[index][key] for index in kept], float) for key in keys}
