"""`zpdrl lessons`."""

from collections import Counter
from dataclasses import asdict
from typing import Annotated

import typer

from zpdrl.cli.options import JsonOption, RegistryOption, connect, connect_to_existing
from zpdrl.cli.printing import pairs, print_facts, print_json, print_table
from zpdrl.folder import registry_target

app = typer.Typer(help="List, show and delete lessons.", no_args_is_help=True)
Reference = Annotated[str, typer.Argument(help="The lesson's name, its id, or the first 8 digits of that.")]


@app.command("list")
def list_lessons(registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """List the lessons, oldest first."""
    with connect(registry) as connection:
        lessons = connection.lessons()
    if as_json:
        print_json(lessons)
    elif not lessons:
        print(f"No lessons yet in {registry_target(registry)}. Start one with `zpdrl train ENV --teacher NAME`.")
    else:
        rows = [(x.id[:8], x.name, x.env_id, x.teacher, x.open, x.steps, x.score, round(x.share, 3)) for x in lessons]
        print_table(["id", "name", "environment", "teacher", "open", "steps", "score", "share"], rows)


@app.command()
def show(lesson: Reference, registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """Show a lesson, with its selections and sync decisions."""
    with connect_to_existing(registry) as connection:
        summary = connection.lesson_summary(lesson)
        events = connection.history(summary.id)
    if as_json:
        print_json(asdict(summary) | {"events": events})
        return
    counts = Counter(event.kind for event in events)
    print_facts(
        {
            "id": summary.id,
            "name": summary.name,
            "environment": summary.env_id,
            "teacher": summary.teacher,
            "settings": pairs(summary.settings),
            "open": summary.open,
            "steps": summary.steps,
            "episodes": summary.episodes,
            "score": summary.score,
            "share": summary.share,
            "decisions": pairs({f"{kind}s": counts[kind] for kind in ("selection", "sync", "hold")}),
        }
    )
    print()
    rows = [(e.step, e.kind, e.score, round(e.share, 3), " ".join(map(str, e.indices)), e.reason) for e in events]
    print_table(["step", "decision", "score", "share", "snapshots", "reason"], rows)


@app.command()
def delete(lesson: Reference, registry: RegistryOption = None) -> None:
    """Delete a lesson and its hosted replay, for good. Its run cannot be resumed afterwards."""
    with connect_to_existing(registry) as connection:
        connection.delete_lesson(lesson)
    print(f"Deleted lesson {lesson}.")
