"""What a report needs of each run. The rows are thinned as they are read, as a full study's would not fit in memory."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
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

MOST_POINTS = 400
MOST_CHECKS = 60


@dataclass(frozen=True)
class Scores:
    """One run by one measure. The figures are from all its rows, and the curve is thinned.

    `reached` has the first row at a teacher's level, by that teacher's name, for the levels that it did reach.
    """

    curve: Columns
    average: float
    final: float
    reached: dict[str, Row]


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

    env: str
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
    def groups(self) -> dict[tuple[str, str], list[Cell]]:
        """The seeds of each environment and arm."""
        groups: dict[tuple[str, str], list[Cell]] = {}
        for cell in self.plan.cells:
            if cell.arm is not None:
                groups.setdefault((cell.settings.env, cell.arm), []).append(cell)
        return groups

    @cached_property
    def environments(self) -> list[str]:
        return list(dict.fromkeys(env for env, _ in self.groups))

    def arms_in(self, env: str) -> list[str]:
        return [arm for there, arm in self.groups if there == env]

    def of(self, env: str, arm: str) -> list[Result]:
        return [self.runs[cell.index] for cell in self.groups[env, arm] if cell.index in self.runs]

    def teacher_name(self, env: str, arm: str) -> str | None:
        return self.groups[env, arm][0].settings.teacher

    def judges(self, env: str, arms: Sequence[str]) -> list[Teacher]:
        """The teachers whose levels judge these arms: their own or, if none is taught, the environment's first."""
        there = [teacher for teacher in self.teachers if teacher.env == env and teacher.level is not None]
        names = {self.teacher_name(env, arm) for arm in arms} - {None}
        return [teacher for teacher in there if teacher.name in names] if names else there[:1]

    def distinction(self, teacher: Teacher) -> str:
        """What tells it from its environment's other teachers. Empty if there is none."""
        if sum(other.env == teacher.env for other in self.teachers) == 1:
            return ""
        is_own = any(cell.arm is None and cell.teacher_name == teacher.name for cell in self.plan.cells)
        return "the study's own" if is_own else teacher.name

    def title(self, teacher: Teacher) -> str:
        return ": ".join(filter(None, (teacher.env, self.distinction(teacher))))

    def measure(self, env: str) -> Measure:
        """Evaluation where every arm has it, so that all arms are judged alike."""
        return "evaluation" if self.plan.is_evaluated(env) else "training"

    def has_lost_score(self, env: str) -> bool:
        return any(self.outcomes[cell.index].lost_score for cell in self.plan.students(env))

    def scores(self, env: str, arm: str, measure: Measure | None = None) -> list[Scores]:
        measure = measure or self.measure(env)
        return [run.scores[measure] for run in self.of(env, arm) if measure in run.scores]

    def missing(self, environments: Sequence[str], arm: str) -> str:
        """The arm's runs that give no score, as in "1 failed, 2 unfinished". Empty if there is none."""
        states = Counter[str]()
        for env in environments:
            cells = self.groups[env, arm]
            states.update(self.outcomes[cell.index].state for cell in cells if cell.index not in self.runs)
            states["with no score"] += len(self.of(env, arm)) - len(self.scores(env, arm))
        return ", ".join(f"{count} {state}" for state, count in states.items() if count)

    def label(self, environments: Sequence[str], arm: str) -> str:
        missing = self.missing(environments, arm)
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
    for index in sorted(folders, key=lambda index: not plan.cells[index].teacher_name):
        cell, env = plan.cells[index], plan.cells[index].settings.env
        if cell.arm is None and not (folders[index] / runs.SETTINGS).exists():
            continue  # a reused teacher has no run here
        run = runs.read_run(folders[index])
        name = cell.teacher_name or cell.settings.record
        if name and (ladder := run.teacher_ladder if cell.arm and cell.teacher_name else run.ladder):
            level = None if outcomes[index].lost_score and plan.is_evaluated(env) else runs.teacher_level(ladder)
            if teachers.setdefault((env, name), Teacher(env, name, ladder, level)).ladder != ladder:
                raise FailedPreconditionError(
                    f"The cells in {env} had different teachers, all named {name!r}. Run the study again: it keeps "
                    "the cells of the registry's present one, and trains the others anew."
                )
        if cell.arm is not None:
            results[index] = _reduce(run, [teacher for teacher in teachers.values() if teacher.env == env])
    order = dict.fromkeys((cell.settings.env, cell.teacher_name or cell.settings.record or "") for cell in plan.cells)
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
        scores={measure: _scores(scored, teachers, since[measure]) for measure, scored in rows.items() if scored},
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


def _scores(rows: list[Row], teachers: Sequence[Teacher], since: float) -> Scores:
    counted = [row for row in rows if row["step"] >= since]
    levels = {teacher.name: teacher.level for teacher in teachers if teacher.level is not None}
    return Scores(
        curve=_columns(rows, ("step", "updates", "seconds", "score")),
        average=float(np.mean([row["score"] for row in rows])),
        final=rows[-1]["score"],
        reached={name: row for name, level in levels.items() if (row := runs.first_to_reach(counted, level))},
    )


def _columns(rows: Sequence[Row], keys: Sequence[str]) -> Columns:
    kept = np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).round().astype(int)
    return {key: np.array([rows[index][key] for index in kept], float) for key in keys}
