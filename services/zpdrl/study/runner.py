"""Runs the cells that are left, each as soon as those that it needs have finished."""

from collections.abc import Callable
from dataclasses import replace

from zpdrl.client import Registry, connect
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.signals import StoppedError, stop_requests
from zpdrl.study.folder import Outcome, StudyFolder, blocked_by
from zpdrl.study.origins import note_origins, place
from zpdrl.study.plan import Cell, Plan
from zpdrl.study.processes import Workers
from zpdrl.study.teachers import find, has_lost_score, is_trained

# Told of each cell that ends, with how many are left.
Listener = Callable[[Cell, Outcome, int], None]


def run_study(
    plan: Plan,
    folder: StudyFolder,
    target: str | None,
    jobs: int,
    only: int | None = None,
    on_start: Callable[[list[Cell]], None] = lambda waiting: None,
    on_end: Listener = lambda cell, outcome, left: None,
    monitor: str | None = None,
) -> list[Cell]:
    """Run every cell that has not finished, or just the cell `only`. Returns those that failed."""
    if only is not None and not 0 <= only < len(plan.cells):
        raise InvalidArgumentError(f"There is no cell {only}. The cells are 0 to {len(plan.cells) - 1}; see --dry-run.")
    # Held open throughout, so that a folder's registry does not exit between two cells.
    with connect(target) as registry:
        plan, waiting = cells_to_run(plan, folder, registry, only)
        _require_teachers(waiting, registry)
        if only is not None:
            _require_needs(plan, only, waiting, folder)
        for case in dict.fromkeys(cell.case for cell in waiting):
            _require_one_scale(plan, case, registry)
        folder.write_plan(plan)
        for cell in plan.cells:
            state = folder.outcome(cell).state
            if cell in waiting and state != "unfinished":
                folder.write_outcome(cell, Outcome("unfinished"))
            elif cell.recording_id and state != "finished":
                folder.write_outcome(cell, Outcome("finished", f"Reused {cell.teacher_name} from the registry."))
        note_origins(plan, folder)
        on_start(waiting)
        with Workers(folder, target, monitor) as workers:
            return _schedule(plan, waiting, folder, workers, jobs, on_end)


def cells_to_run(
    plan: Plan, folder: StudyFolder, registry: Registry, only: int | None = None
) -> tuple[Plan, list[Cell]]:
    """The plan as it lies in the folder, and those of its cells that are left, with the teachers that they lack."""

    def left(cells: list[Cell]) -> list[Cell]:
        chosen = [cell for cell in cells if cell.index not in plan.carried] if only is None else [cells[only]]
        return [cell for cell in chosen if folder.outcome(cell).state != "finished"]

    placed = place(plan, folder, registry)
    # For a teacher that is still needed, the registry counts and not the folder: it may have gained or lost one.
    wanted = {only, *(index for cell in left(placed.cells) for index in (cell.index, cell.teacher))}
    teachers = (cell for cell in placed.cells if cell.arm is None and cell.index in wanted)
    untrained = [cell.index for cell in teachers if not is_trained(cell, registry)]
    if untrained:
        placed = place(plan, folder, registry, anew=[plan.cells[index].name for index in untrained])
    students = [cell for cell in left(placed.cells) if cell.arm is not None]
    return placed, [placed.cells[index] for index in untrained] + students


def _require_teachers(waiting: list[Cell], registry: Registry) -> None:
    for name, its_id in {(cell.settings.teacher, cell.teacher_id) for cell in waiting if cell.teacher is None}:
        if name and not find(its_id, registry):
            registry.teacher(name)  # refuses a misspelt or deleted one


def _require_needs(plan: Plan, only: int, waiting: list[Cell], folder: StudyFolder) -> None:
    for need in (plan.cells[index] for index in plan.cells[only].needs if waiting):
        if need in waiting or (need.arm is not None and folder.outcome(need).state != "finished"):
            raise FailedPreconditionError(
                f"Cell {only} needs cell {need.index} ({need.label}), which has not finished. Run that one first."
            )


def _require_one_scale(plan: Plan, case: str, registry: Registry) -> None:
    teachers = {cell.settings.teacher: cell for cell in plan.students(case)}
    lost = {name for name, cell in teachers.items() if name and has_lost_score(cell, registry)}
    if lost and lost != teachers.keys() and not plan.is_evaluated(case):
        raise FailedPreconditionError(
            f"The teacher {min(lost)!r} has lost the game's score, so in {case} its students' training scores can't be "
            "compared with the other arms'. Set eval_every for every arm, to judge them all by the game's score."
        )


def _schedule(
    plan: Plan, waiting: list[Cell], folder: StudyFolder, workers: Workers, jobs: int, on_end: Listener
) -> list[Cell]:
    left = {cell.index for cell in waiting}
    failed: list[int] = []

    def settle(cell: Cell, outcome: Outcome) -> None:
        left.remove(cell.index)
        if outcome.state == "failed":
            failed.append(cell.index)
        on_end(cell, outcome, len(left))

    with stop_requests() as stop_requested:
        while workers or (waiting and not stop_requested()):
            for cell in [cell for cell in waiting if left.isdisjoint(cell.needs)]:
                if broken := [index for index in cell.needs if index in failed]:
                    waiting.remove(cell)
                    settle(cell, blocked_by(plan.cells[broken[0]]))
                elif len(workers) < jobs and not stop_requested():
                    waiting.remove(cell)
                    workers.start(_with_teacher_id(cell, plan, folder), plan.models(cell))
            if stop_requested():
                workers.ask_to_stop()
            for cell, code in workers.reap():
                if folder.outcome(cell).state == "unfinished":
                    if stop_requested():
                        continue
                    folder.write_outcome(cell, Outcome("failed", _cut_short(code)))
                settle(cell, folder.outcome(cell))
    if left:
        raise StoppedError(f"Stopped, with {len(left)} of {len(plan.cells)} cells left. The same command continues.")
    return [plan.cells[index] for index in sorted(failed)]


def _with_teacher_id(cell: Cell, plan: Plan, folder: StudyFolder) -> Cell:
    """The study's own teacher may have had no id when the study began."""
    origin = None if cell.teacher is None else folder.origin(plan.cells[cell.teacher])
    return replace(cell, teacher_id=origin.teacher_id) if origin else cell


def _cut_short(code: int) -> str:
    if code < 0:
        return f"Its process was killed by signal {-code}. If memory ran out, use fewer --jobs."
    return f"Its process ended early, with status {code}. See its log."
