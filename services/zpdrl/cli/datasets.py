"""`zpdrl teachers import` and `export`."""

import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from zpdrl.cli.options import EnvArgOption, RegistryOption, connect, parse_arguments, parse_assignments
from zpdrl.cli.teachers import Name
from zpdrl.errors import InvalidArgumentError


def import_dataset(
    source: Annotated[str, typer.Argument(help="An .npz or HDF5 file, a Minari folder or id, or a DQN Replay folder.")],
    name: Annotated[str, typer.Option(help="The new teacher's name.")],
    env: Annotated[
        str | None, typer.Option(metavar="ID", help="What made the data: a Gymnasium id, or FILE.py:FUNCTION.")
    ] = None,
    env_arg: EnvArgOption = None,
    by_return: Annotated[bool, typer.Option("--by-return", help="Sort episodes from worst to best.")] = False,
    snapshot_every: Annotated[
        int | None, typer.Option(min=1, help="Steps per snapshot; by default 1/24 of all.")
    ] = None,
    preprocessing: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE",
            help="What the data went through, such as reward=clipped or reward=none; may be repeated.",
        ),
    ] = None,
    time_limit: Annotated[
        int | None, typer.Option(min=0, help="Most steps in an episode of the data, or 0 for no limit.")
    ] = None,
    description: Annotated[str, typer.Option(help="What the teacher is, for people.")] = "",
    tag: Annotated[list[str] | None, typer.Option(help="A word to find it by; may be repeated.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Make a teacher of a dataset."""
    from zpdrl.adapters.data import import_teacher
    from zpdrl.adapters.making import make_environment

    if env_arg and not env:
        raise InvalidArgumentError("--env-arg needs an environment. Name it with --env.")
    declared = parse_assignments(preprocessing, "--preprocessing", "reward=clipped")
    with (
        closing(make_environment(env, parse_arguments(env_arg))) if env and env_arg else nullcontext(env) as named,
        connect(registry) as connection,
        warnings.catch_warnings(record=True) as remarks,
        _progress_bar() as show,
    ):
        teacher = import_teacher(
            connection,
            source,
            name,
            env=named,
            by_return=by_return,
            snapshot_every=snapshot_every,
            preprocessing=declared,
            time_limit=time_limit,
            description=description,
            tags=tag or (),
            progress=show,
        )
    for remark in remarks:
        typer.echo(f"Warning: {remark.message}", err=True)
    scores = [snapshot.score for snapshot in teacher.snapshots]
    ladder = f"in {len(scores)} snapshots that score from {min(scores):,.6g} to {max(scores):,.6g}"
    ladder = ladder if teacher.has_scores else "and no scores"
    print(f"{teacher.name} is a teacher, with {teacher.steps:,} steps {ladder}.")
    if teacher.lost_score:
        print("The game's score is lost, so it and its students are scored by the sum of their learning rewards.")


def export_dataset(
    name: Name,
    target: Annotated[Path, typer.Argument(help="The .npz file, or the dataset's folder, to create.")],
    format_: Annotated[str | None, typer.Option("--format", help="npz, minari or dqn-replay.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file, or an earlier export.")] = False,
    registry: RegistryOption = None,
) -> None:
    """Write a teacher as a dataset. Importing it gives the same teacher."""
    from zpdrl.adapters.data import export_teacher

    with connect(registry) as connection, _progress_bar() as show:
        teacher = export_teacher(connection, name, target, format=format_, overwrite=overwrite, progress=show)
    print(f"Wrote {teacher.steps:,} steps and {len(teacher.snapshots)} snapshots to {target}.")


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A live bar on a terminal. Meanwhile SIGTERM unwinds as Ctrl-C does, so that half-done work is removed."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Opening", total=None)

            def show(stage: str, done: int, total: int) -> None:
                if done:
                    bar.update(task, completed=done, total=total)
                else:
                    bar.reset(task, description=stage, total=total)

            yield show
    finally:
        signal.signal(signal.SIGTERM, earlier)
