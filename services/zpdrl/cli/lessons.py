"""`zpdrl lessons`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from zpdrl.cli.options import JsonOption, RegistryOption, connect, connect_to_existing
from zpdrl.cli.printing import pairs, print_facts, print_json, print_table
from zpdrl.cli.states import ForceOption, ago, minute, run_state
from zpdrl.errors import printable
from zpdrl.folder import registry_target

if TYPE_CHECKING:
    from zpdrl.client import Event, LessonSummary

_MOST_SELECTIONS = 50
app = typer.Typer(help="List, show, delete and prune lessons.", no_args_is_help=True)
Reference = Annotated[str, typer.Argument(help="The lesson's name, its id, or the first 8 digits of that.")]


@app.command("list")
def list_lessons(registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """List the lessons, oldest first."""
    with connect(registry) as connection:
        lessons = connection.lessons()
    if as_json:
        print_json(lessons)
    elif not lessons:
        remedy = "Start one with `zpdrl train ENV --teacher NAME`."
        print(printable(f"No lessons yet in {registry_target(registry)}. {remedy}"))
    else:
        _print_lessons(lessons)


def _print_lessons(lessons: Sequence["LessonSummary"]) -> None:
    rows = [
        (
            each.id[:8],
            each.name,
            each.env_id,
            each.teacher,
            run_state(each.running, each.finished),
            each.steps,
            each.score,
            round(each.share, 3),
            round(each.stored_bytes / 1e6, 1),
            ago(each.last_heard),
        )
        for each in lessons
    ]
    print_table(["id", "name", "environment", "teacher", "state", "steps", "score", "share", "MB", "last heard"], rows)


@app.command()
def show(
    lesson: Reference,
    every: Annotated[bool, typer.Option("--all", help="List every decision, those on sync too.")] = False,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a lesson, with its selections and reviews, and a count of its sync decisions."""
    with connect_to_existing(registry) as connection:
        summary = connection.lesson_summary(lesson)
        if as_json:
            print_json(asdict(summary) | {"events": connection.history(summary.id)})
            return
        print_facts(
            {
                "id": summary.id,
                "name": summary.name,
                "environment": summary.env_id,
                "teacher": summary.teacher,
                "settings": pairs(summary.settings),
                "state": run_state(summary.running, summary.finished),
                "made": minute(summary.create_time),
                "last heard": f"{minute(summary.last_heard)}, {ago(summary.last_heard)}",
                "steps": summary.steps,
                "episodes": summary.episodes,
                "score": summary.score,
                "share": summary.share,
                "imitation": summary.imitation,
                "hosted replay": f"{summary.stored_bytes / 1e6:,.1f} MB" if summary.stored_bytes else None,
            }
        )
        _print_decisions(connection.history(summary.id), every)


def _print_decisions(events: Sequence["Event"], every: bool) -> None:
    counts = Counter(event.kind for event in events)
    print(f"\nDecisions: {pairs({f'{kind}s': counts[kind] for kind in ('selection', 'review', 'sync', 'hold')})}")
    shown = (
        events if every else [event for event in events if event.kind in ("selection", "review")][-_MOST_SELECTIONS:]
    )
    if shown:
        print()
        rows = [
            (e.step, e.kind, e.score, round(e.share, 3), round(e.imitation, 4), " ".join(map(str, e.indices)), e.reason)
            for e in shown
        ]
        print_table(["step", "decision", "score", "share", "imitation", "snapshots", "reason"], rows)
    if len(shown) < len(events):
        print(f"\n--all lists the other {len(events) - len(shown):,} too.")


@app.command()
def delete(lesson: Reference, force: ForceOption = False, registry: RegistryOption = None) -> None:
    """Delete a lesson and its hosted replay, for good. Its run cannot be resumed afterwards."""
    with connect_to_existing(registry) as connection:
        connection.delete_lesson(lesson, force=force)
    print(f"Deleted lesson {lesson}.")


@app.command()
def prune(
    pattern: Annotated[str | None, typer.Argument(help="Only names that fit this, such as 'sweep-*'.")] = None,
    teacher: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only this teacher's lessons.")] = None,
    before: Annotated[str | None, typer.Option(metavar="DATE", help="Only those last heard before this date.")] = None,
    resumable: Annotated[
        bool, typer.Option("--resumable", help="Also those that a stopped run could still resume.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List them, and delete nothing.")] = False,
    registry: RegistryOption = None,
) -> None:
    """Delete the lessons whose runs are over, with their hosted replays. A running lesson is never deleted."""
    with connect_to_existing(registry) as connection:
        prune_those = partial(connection.prune_lessons, pattern, teacher=teacher, before=before)
        pruned = prune_those(resumable=resumable, dry_run=dry_run)
        kept = [] if resumable else [each for each in prune_those(resumable=True, dry_run=True) if each.resumable]
    if pruned:
        _print_lessons(pruned)
    print(f"{'Would delete' if dry_run else 'Deleted'} {_amount(pruned)}.")
    if kept:
        print(f"Kept {_amount(kept)} that stopped runs could resume. --resumable gives those runs up too.")


def _amount(lessons: Sequence["LessonSummary"]) -> str:
    size = sum(each.stored_bytes for each in lessons) / 1e6
    return f"{len(lessons):,} {'lesson' if len(lessons) == 1 else 'lessons'} ({size:,.1f} MB)"
