"""Gives each cell the folder that holds its very experiment, or else a vacant one.

A cell's name follows from the study's file, so it can't tell two teachers of one name apart, nor two versions of a
module. Its folder therefore notes its origin. A cell of another origin gets NAME-2, and so on. No folder is moved or
overwritten, so the earlier results count again if their teacher or strategy comes back.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from zpdrl import teaching
from zpdrl.client import Recording, Registry
from zpdrl.errors import DataLossError
from zpdrl.learner.runs import METRICS, Run, read_run
from zpdrl.learner.runs.folders import numbered
from zpdrl.learner.settings.stored import experiment
from zpdrl.study.folder import RUN, Origin, StudyFolder
from zpdrl.study.plan import Cell, Plan, digest
from zpdrl.study.teachers import find, is_trained, recording_of

# Each snapshot's start, stop and score.
Ladder = list[tuple[int, int, float]]


@dataclass(frozen=True)
class _Teacher:
    """Release 0.1.0 noted no origins, so the teacher of its runs is known only by the ladder that they wrote down."""

    id: str | None = None
    ladder: Ladder | None = None

    @classmethod
    def of(cls, recording: Recording) -> "_Teacher":
        return cls(recording.id, [(each.start, each.stop, each.score) for each in recording.snapshots])


def origin_of(cell: Cell, models: Sequence[Cell]) -> Origin | None:
    """None for a cell with no teacher, whose name says it all, and while its teacher's id is unknown."""
    teacher_id = cell.recording_id if cell.arm is None else cell.teacher_id
    if not teacher_id or not cell.teacher_name:
        return None
    facts = experiment(cell.settings)
    facts |= {"teacher": teacher_id, "strategy": cell.strategy_digest or cell.settings.strategy}
    identity = digest([facts, teaching.RULES_VERSION, cell.arm, [model.name for model in models]])
    return Origin(identity, cell.teacher_name, teacher_id)


def place(plan: Plan, folder: StudyFolder, registry: Registry, anew: Collection[str] = ()) -> Plan:
    """The plan with its teachers' ids, and with the names of its cells' folders. It writes nothing.

    A teacher that the registry lacks stays the one that the folder last had, unless it is to be trained `anew`.
    """
    contents = _Contents(plan, folder)
    teachers: dict[str | None, _Teacher] = {None: _Teacher()}
    cells: list[Cell] = []
    for cell in plan.cells:
        name = cell.source
        if name and name not in teachers:
            recording = find(name, registry)
            teachers[name] = _Teacher.of(recording) if recording else contents.last_teacher(name)
        cell = replace(cell, teacher_id=teachers[name].id)
        found = None
        if cell.arm is None:
            recording = recording_of(cell, registry)
            if recording and is_trained(cell, registry):
                teachers[cell.name] = _Teacher.of(recording)
            else:
                teachers[cell.name] = _Teacher() if cell.name in anew else contents.last_teacher(cell.name)
            cell = replace(cell, recording_id=teachers[cell.name].id)
            if recording and not cell.recording_id and not recording.finished:
                found = contents.in_training(cell)
        if cell.teacher_name:
            models = [cells[index] for index in cell.same_rate_as]
            found = found or contents.holding(cell, models, teachers[cell.teacher_name])
            cell = replace(cell, name=found or contents.vacant(cell))
        cells.append(cell)
    return replace(plan, cells=cells)


def note_origins(plan: Plan, folder: StudyFolder) -> None:
    """For the folders of a placed plan that no worker will: finished ones, and those of reused teachers."""
    for cell in plan.cells:
        origin = origin_of(cell, plan.models(cell))
        if origin and folder.of(cell).exists() and folder.origin(cell) != origin:
            folder.write_origin(cell, origin)


class _Contents:
    """What a study's folder holds, by the names of its cells' folders."""

    def __init__(self, plan: Plan, folder: StudyFolder) -> None:
        self._plan, self._folder, self._origins = plan, folder, folder.origins()
        self._by_identity = {origin.identity: name for name, origin in self._origins.items()}

    def holding(self, cell: Cell, models: Sequence[Cell], teacher: _Teacher) -> str | None:
        origin = origin_of(cell, models)
        if origin and origin.identity in self._by_identity:
            return self._by_identity[origin.identity]
        same_models = all(model.name == self._plan.cells[model.index].name for model in models)
        if same_models and self._lacks_origin(cell.name) and self._ladder(cell.name) == teacher.ladder:
            return cell.name
        return None

    def in_training(self, teacher: Cell) -> str | None:
        names = sorted((path.name for path in self._folder.cells.glob(f"{teacher.name}*")), reverse=True)
        return next((name for name in names if self._lacks_origin(name) and not self._run(name).end), None)

    def vacant(self, cell: Cell) -> str:
        return next(name for name in numbered(cell.name) if name not in self._origins and not self._has_begun(name))

    def last_teacher(self, teacher: str) -> _Teacher:
        """The one that went by this name in the folder's latest plan, or else in any."""
        names = [name for name, origin in self._origins.items() if origin.teacher == teacher]
        names += [
            cell.name for cell in self._plan.cells if cell.teacher_name == teacher and self._lacks_origin(cell.name)
        ]
        with suppress(FileNotFoundError, DataLossError):
            latest = {cell.name for cell in self._folder.read_plan().cells}
            names.sort(key=lambda name: name not in latest)
        ids = [self._origins[name].teacher_id if name in self._origins else None for name in names]
        same = (name for name, each in zip(names, ids, strict=True) if each == ids[0] and self._has_begun(name))
        return _Teacher(ids[0], next(filter(None, map(self._ladder, same)), None)) if names else _Teacher()

    def _has_begun(self, name: str) -> bool:
        return (self._folder.cells / name / RUN / METRICS).exists()

    def _lacks_origin(self, name: str) -> bool:
        return name not in self._origins and self._has_begun(name)

    def _run(self, name: str) -> Run:
        return read_run(self._folder.cells / name / RUN)

    def _ladder(self, name: str) -> Ladder:
        run = self._run(name)
        rows = run.ladder if run.settings.record else run.teacher_ladder
        return [(row["start"], row["stop"], row["score"]) for row in rows]
