"""`zpdrl teachers` and `zpdrl select`."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zpdrl.cli.options import JsonOption, RegistryOption, connect, connect_to_existing
from zpdrl.cli.printing import pairs, print_json, print_table
from zpdrl.cli.states import ForceOption, ago, day, minute, run_state
from zpdrl.errors import InvalidArgumentError, printable
from zpdrl.folder import registry_target

if TYPE_CHECKING:
    from zpdrl.client import Recording, Selection

app = typer.Typer(help="Find, describe, import, export and delete teachers.", no_args_is_help=True)
_LOST_SCORE = "the game's is lost, so it and its students are scored by the sum of their learning rewards"
_NO_EPISODE = "no episode ended, so it is the sum of rewards so far, unless it was given by hand"
Name = Annotated[str, typer.Argument(help="The teacher's name or id.")]


@app.command("list")
def list_teachers(
    pattern: Annotated[str | None, typer.Argument(help="Only names that fit this, such as 'pong-*'.")] = None,
    env: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only this environment, such as 'ALE/*'.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="Only those with this tag. May be repeated.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="Only those made from this date on.")] = None,
    before: Annotated[str | None, typer.Option(metavar="DATE", help="Only those made before this date.")] = None,
    finished: Annotated[bool | None, typer.Option("--finished/--unfinished", help="Only those.")] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the teachers, and the recordings that are not finished yet."""
    with connect(registry) as connection:
        teachers = connection.teachers(pattern, env=env, tags=tag or (), since=since, before=before, finished=finished)
    if as_json:
        print_json([_fields(each, each.has_scores) for each in teachers])
    elif teachers:
        rows = [
            (
                each.name,
                each.env_id,
                run_state(each.running, each.finished),
                each.steps,
                len(each.snapshots),
                max((snapshot.score for snapshot in each.snapshots), default=None) if each.has_scores else None,
                round(each.stored_bytes / 1e6, 1),
                None if each.finished else ago(each.last_heard),
                day(each.create_time),
                " ".join(each.tags),
            )
            for each in teachers
        ]
        headers = ["name", "environment", "state", "steps", "snapshots", "best", "MB", "last heard", "made", "tags"]
        print_table(headers, rows)
    elif pattern or env or tag or since or before or finished is not None:
        print(printable(f"No teacher in {registry_target(registry)} fits."))
    else:
        remedy = "Record one with `zpdrl train ENV --record NAME`."
        print(printable(f"No teachers yet in {registry_target(registry)}. {remedy}"))


@app.command()
def show(name: Name, registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """Show a teacher, how it was made, and its ladder of snapshots."""
    with connect_to_existing(registry) as connection:
        teacher = connection.teacher(name)
    if as_json:
        print_json(_fields(teacher, teacher.has_scores))
        return
    first, *more = teacher.description.splitlines() or [""]
    facts = [
        ("name", teacher.name),
        ("id", teacher.id),
        ("description", first),
        *((" ", line) for line in more if line),
        ("tags", " ".join(teacher.tags)),
        ("made", minute(teacher.create_time)),
        ("environment", teacher.env_id),
        ("arguments", pairs(teacher.arguments)),
        ("preprocessing", pairs(teacher.preprocessing)),
        ("score", _score(teacher)),
        ("state", run_state(teacher.running, teacher.finished)),
        ("last heard", f"{minute(teacher.last_heard)}, {ago(teacher.last_heard)}"),
        ("steps", teacher.steps),
        ("bytes a step", round(teacher.stored_bytes / max(teacher.steps, 1))),
        *((f"setting {key}", _readable(value)) for key, value in teacher.settings.items()),
    ]
    print_table(["", ""], facts)
    print()
    rows = [
        (s.index, s.score if teacher.has_scores else None, s.start, s.stop, s.episodes, s.has_weights)
        for s in teacher.snapshots
    ]
    print_table(["snapshot", "score", "start", "stop", "episodes", "weights"], rows)


def _fields(view: "Recording | Selection", has_scores: bool) -> dict[str, Any]:
    """For JSON, with null for the scores of a teacher that has none."""
    fields = asdict(view)
    return fields if has_scores else fields | {"snapshots": [each | {"score": None} for each in fields["snapshots"]]}


def _score(teacher: "Recording") -> str:
    if not teacher.has_scores:
        return "none, because it has no rewards, so its students only imitate it"
    if teacher.finished and not any(snapshot.episodes for snapshot in teacher.snapshots):
        return _NO_EPISODE
    return _LOST_SCORE if teacher.lost_score else "the game's"


def _readable(setting: str) -> str:
    """A JSON object, which is how the learner notes its settings, as KEY=VALUE pairs."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(setting), dict):
            return pairs({key: _compact(value) for key, value in fields.items()})
    return setting


def _compact(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


@app.command()
def edit(
    name: Name,
    description: Annotated[str | None, typer.Option(help="The new description.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="A tag to add. May be repeated.")] = None,
    untag: Annotated[list[str] | None, typer.Option(help="A tag to remove. May be repeated.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Change a teacher's description or tags."""
    if description is None and not tag and not untag:
        raise InvalidArgumentError("Say what to change, with --description, --tag or --untag.")
    if both := sorted({*(tag or ())} & {*(untag or ())}):
        raise InvalidArgumentError(f"{both[0]!r} is given to both --tag and --untag. Give it to one.")
    with connect_to_existing(registry) as connection:
        teacher = connection.edit(name, description=description, add_tags=tag or (), remove_tags=untag or ())
    print(f"Changed {teacher.name}. Its tags: {' '.join(teacher.tags) or 'none'}.")


@app.command()
def rename(
    name: Name,
    new_name: Annotated[str, typer.Argument(help="A free name.")],
    force: ForceOption = False,
    registry: RegistryOption = None,
) -> None:
    """Rename a teacher. Its lessons and stopped runs keep to it."""
    with connect_to_existing(registry) as connection:
        connection.rename(name, new_name, force=force)
    print(f"Renamed {name} to {new_name}.")


@app.command()
def finish(name: Name, force: ForceOption = False, registry: RegistryOption = None) -> None:
    """Make a teacher of a recording whose run has stopped. That run cannot be resumed afterwards."""
    with connect_to_existing(registry) as connection:
        teacher = connection.finish(name, force=force)
    print(f"{teacher.name} is a teacher, with {teacher.steps:,} steps in {len(teacher.snapshots)} snapshots.")


@app.command()
def delete(name: Name, force: ForceOption = False, registry: RegistryOption = None) -> None:
    """Delete a teacher or an unfinished recording, for good."""
    with connect_to_existing(registry) as connection:
        connection.delete(name, force=force)
    print(f"Deleted {name}.")


def select(
    teacher: Name,
    reward: Annotated[float, typer.Option(help="The student's score.")],
    strategy: Annotated[str, typer.Option(help="zone, ahead:K, best or random.")] = "zone",
    seed: Annotated[int | None, typer.Option(help="Seeds the random strategy.")] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show which snapshots would teach a student with a given score, and why."""
    with connect_to_existing(registry) as connection:
        choice = connection.select(teacher, reward, strategy, seed)
        has_scores = connection.teacher(teacher).has_scores
    if as_json:
        print_json(_fields(choice, has_scores))
        return
    print(choice.reason, end="\n\n")
    rows = [
        (s.index, s.score if has_scores else None, round(weight, 3))
        for s, weight in zip(choice.snapshots, choice.weights, strict=True)
    ]
    print_table(["snapshot", "score", "weight"], rows)
