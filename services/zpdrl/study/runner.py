"""Runs the cells that are left, each as soon as those that it needs have finished."""

from collections.abc import Callable

from zpdrl.client import Registry, connect
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.signals import StoppedError, stop_requests
from zpdrl.study.folder import Outcome, StudyFolder, blocked_by
from zpdrl.study.plan import Cell, Plan
from zpdrl.study.processes import Workers
from zpdrl.study.teachers import has_lost_score, is_trained

# Told of each cell that ends, with how many are left.
Listener = Callable[[Cell, Outcome, int], None]


def run_study(
    plan: Plan,
    folder: StudyFolder,
    target: str | None,
    jobs: int,
    only: int | None = None,
    on_start: Callable[[int], None] = lambda left: None,
    on_end: Listener = lambda cell, outcome, left: None,
    monitor: str | None = None,
) -> list[Cell]:
    """Run every cell that has not finished, or just the cell `only`. Returns those that failed."""
    if only is not None and not 0 <= only < len(plan.cells):
        raise InvalidArgumentError(f"There is no cell {only}. The cells are 0 to {len(plan.cells) - 1}; see --dry-run.")
    # Held open throughout, so that a folder's registry does not exit between two cells.
    with connect(target) as registry:
        waiting = _cells_to_run(plan, folder, registry, only)
        for env in dict.fromkeys(cell.settings.env for cell in waiting):
            _require_one_scale(plan, env, registry)
        folder.write_plan(plan)
        for cell in waiting:
            if folder.outcome(cell).state == "failed":
                folder.write_outcome(cell, Outcome("unfinished"))
        on_start(len(waiting))
        with Workers(folder, target, monitor) as workers:
            return _schedule(plan, waiting, folder, workers, jobs, on_end)


def _cells_to_run(plan: Plan, folder: StudyFolder, registry: Registry, only: int | None) -> list[Cell]:
    chosen = plan.cells if only is None else [plan.cells[only]]
    left = [cell for cell in chosen if folder.outcome(cell).state != "finished"]
    for name in {cell.settings.teacher for cell in left if cell.teacher is None}:
        if name:
            registry.teacher(name)  # refuses a misspelt one
    # For a teacher that is still needed, the registry counts and not the folder: it may have gained or lost one.
    wanted = {cell.teacher for cell in left} | {cell.index for cell in chosen if cell in left or only is not None}
    untrained = []
    for teacher in (cell for cell in plan.cells if cell.arm is None and cell.index in wanted):
        if not is_trained(teacher, registry):
            untrained.append(teacher)
        elif folder.outcome(teacher).state != "finished":
            folder.write_outcome(teacher, Outcome("finished", f"Reused {teacher.name} from the registry."))
    students = [cell for cell in left if cell.arm is not None]
    if only is not None:
        for cell in students:
            needed = (plan.cells[index] for index in cell.needs)
            missing = [need for need in needed if need in untrained or folder.outcome(need).state != "finished"]
            if missing:
                raise FailedPreconditionError(
                    f"Cell {only} needs cell {missing[0].index} ({missing[0].label}), which has not finished. "
                    "Run that one first."
                )
    for teacher in untrained:
        folder.write_outcome(teacher, Outcome("unfinished"))
    return untrained + students


def _require_one_scale(plan: Plan, env: str, registry: Registry) -> None:
    teachers = {cell.settings.teacher for cell in plan.students(env)}
    lost = {name for name in teachers if name and has_lost_score(name, registry)}
    if lost and lost != teachers and not plan.is_evaluated(env):
        raise FailedPreconditionError(
            f"The teacher {min(lost)!r} has lost the game's score, so in {env} its students' training scores can't be "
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
                    workers.start(cell, [plan.cells[index] for index in cell.same_rate_as])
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


def _cut_short(code: int) -> str:
    if code < 0:
        return f"Its process was killed by signal {-code}. If memory ran out, use fewer --jobs."
    return f"Its process ended early, with status {code}. See its log."
