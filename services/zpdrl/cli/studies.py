"""`zpdrl study` and `report`. Their code is imported inside them, because the learner is optional and slow to load."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zpdrl.cli.options import Count, RegistryOption, connect, parse_assignments
from zpdrl.cli.printing import print_facts, print_json, print_table
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError

if TYPE_CHECKING:
    from zpdrl.study.folder import Outcome, StudyFolder
    from zpdrl.study.plan import Cell, Plan


def study(
    file: Annotated[
        str,
        typer.Argument(help="A TOML file, or a shipped study such as any-teacher, teaching, sync, zpd or zpd-small."),
    ],
    out: Annotated[Path | None, typer.Option(help="The study's folder; by default studies-out/NAME.")] = None,
    jobs: Annotated[Count, typer.Option(min=1, help="Cells to run at once; by default one for each core.")] = None,
    cell: Annotated[Count, typer.Option(help="Run only the cell with this index, and write no report.")] = None,
    steps: Annotated[Count, typer.Option(min=100, help="Rehearse: cut every run to this many steps.")] = None,
    env: Annotated[list[str] | None, typer.Option(help="Only this environment; may be repeated.")] = None,
    case: Annotated[list[str] | None, typer.Option(help="Only this case; may be repeated.")] = None,
    arm: Annotated[list[str] | None, typer.Option(help="Only this arm; may be repeated.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="A seed, in place of the file's; may be repeated.")] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting for every run, teachers too; may be repeated."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cells, estimate time and disk, and stop.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="With --dry-run: the cells as JSON, no estimates.")] = False,
    monitor: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="With --cell: serve /healthz and /metrics.")
    ] = None,
    registry: RegistryOption = None,
) -> None:
    """Run a grid of cases, arms and seeds, and write its report. Run it again to continue."""
    from zpdrl.learner.acceleration.cores import local_cores
    from zpdrl.study.definition import locate, read_definition
    from zpdrl.study.folder import StudyFolder
    from zpdrl.study.plan import Changes, make_plan
    from zpdrl.study.runner import run_study

    if as_json and not dry_run:
        raise InvalidArgumentError("--json lists the cells. Add --dry-run.")
    if monitor and cell is None:
        raise InvalidArgumentError("--monitor shows one run. Add --cell.")
    definition = read_definition(locate(file))
    changes = Changes(steps, parse_assignments(set_), env or (), seed or (), case or (), arm or ())
    name = definition.path.stem
    folder = StudyFolder(out or Path("studies-out", f"{name}-{steps}-steps" if steps else name))
    if earlier := folder.earlier_plan():
        changes = replace(changes, recipe=earlier.recipe)
    plan = make_plan(definition, changes)
    if as_json:
        print_json(plan)
        return
    if dry_run:
        _print_dry_run(plan, folder, registry, jobs or local_cores())
        return
    if earlier and cell is None:  # whose index is that of --dry-run
        plan = make_plan(definition, changes, {(each.case, each.arm) for each in earlier.cells})

    def announce(waiting: list["Cell"]) -> None:
        typer.echo(f"{len(waiting)} of {len(plan.cells)} cells to run, in {folder.path}.")
        if again := sum(folder.outcome(plan.cells[each.index]).state == "finished" for each in waiting):
            typer.echo(
                f"{again} of them had finished with another teacher of the same name, or with another "
                "version of their strategy. Those results stay on disk, out of the report."
            )

    failed = run_study(plan, folder, registry, jobs or local_cores(), cell, announce, _print_end, monitor)
    if cell is None:
        report(folder.path)
    if failed:
        raise FailedPreconditionError(
            f"{len(failed)} of {len(plan.cells)} cells failed: {', '.join(str(cell.index) for cell in failed)}. See "
            f"{folder.log(failed[0])}. The same command tries them again; to start one afresh, delete its folder."
        )


def report(
    folder: Annotated[Path, typer.Argument(help="A study's folder, or one run's.")],
    out: Annotated[Path | None, typer.Option(help="Where to write; by default FOLDER/report.")] = None,
) -> None:
    """Write one HTML page of figures and tables, with each beside it as PNG and CSV."""
    from zpdrl.study.report.page import write_report

    typer.echo(f"The report is {write_report(folder, out)}")


def _print_end(cell: "Cell", outcome: "Outcome", left: int) -> None:
    typer.echo(f"{outcome.state:8}  cell {cell.index}: {cell.label}  ({left} left)  {outcome.message}".rstrip())


def _print_dry_run(plan: "Plan", folder: "StudyFolder", registry: str | None, jobs: int) -> None:
    from zpdrl.study.estimates import METHOD, estimate
    from zpdrl.study.runner import cells_to_run

    if folder.cells.exists():  # which of them still count depends on the registry's teachers
        with connect(registry) as connection:
            plan, _ = cells_to_run(plan, folder, connection)
    states = [outcome.state for outcome in folder.outcomes(plan)]
    print_table(
        ["cell", "case", "arm", "seed", "steps", "needs", "state"],
        [
            [
                *(str(cell.index), cell.case, cell.arm or "(teacher)", str(cell.settings.seed)),
                *("" if cell.played else cell.settings.steps, " ".join(map(str, cell.needs)), states[cell.index]),
            ]
            for cell in plan.cells
        ],
    )
    counts = Counter(cell.arm for cell in plan.cells)
    print()
    print_table(
        ["comparison", "arms", "their runs"],
        [[title, len(arms), sum(counts[arm] for arm in arms)] for title, arms in plan.comparisons.items()],
    )
    left = [cell for cell in plan.cells if states[cell.index] != "finished"]
    needed = {index for cell in left for index in cell.needs}
    left = [cell for cell in left if cell.index not in plan.carried or cell.index in needed]
    cost = estimate(left, jobs)
    print()
    print_facts(
        {
            "runs": f"{len(plan.cells)}, of which {counts[None]} train teachers; {len(left)} are left to run",
            "time": f"about {_duration(cost.seconds)}, {jobs} at a time ({_duration(cost.core_seconds)} on one core)",
            "disk": f"about {_size(cost.disk_bytes)}, in {folder.path} and the registry",
        }
    )
    print(f"\n{METHOD}")


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3_600), ("minutes", 60))
    unit, size = next(((unit, size) for unit, size in units if seconds >= 2 * size), ("seconds", 1))
    return f"{seconds / size:,.0f} {unit}"


def _size(count: float) -> str:
    return f"{count / 1e9:,.0f} GB" if count >= 2e9 else f"{count / 1e6:,.0f} MB"
