"""`zpdrl teachers` and `zpdrl select`."""

from typing import Annotated

import typer

from zpdrl.cli.options import JsonOption, RegistryOption, connect, connect_to_existing
from zpdrl.cli.printing import pairs, print_facts, print_json, print_table
from zpdrl.folder import registry_target

app = typer.Typer(help="List, show, finish, import, export and delete teachers.", no_args_is_help=True)
_LOST_SCORE = "the game's is lost, so it and its students are scored by the sum of their learning rewards"
Name = Annotated[str, typer.Argument(help="The teacher's name or id.")]


@app.command("list")
def list_teachers(registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """List the teachers, and the recordings that are not finished yet."""
    with connect(registry) as connection:
        teachers = connection.teachers()
    if as_json:
        print_json(teachers)
    elif not teachers:
        print(f"No teachers yet in {registry_target(registry)}. Record one with `zpdrl train ENV --record NAME`.")
    else:
        rows = [
            (
                each.name,
                each.env_id,
                each.finished,
                each.steps,
                len(each.snapshots),
                max((snapshot.score for snapshot in each.snapshots), default=None),
                round(each.stored_bytes / 1e6, 1),
            )
            for each in teachers
        ]
        print_table(["name", "environment", "finished", "steps", "snapshots", "best", "MB"], rows)


@app.command()
def show(name: Name, registry: RegistryOption = None, as_json: JsonOption = False) -> None:
    """Show a teacher and its ladder of snapshots."""
    with connect_to_existing(registry) as connection:
        teacher = connection.teacher(name)
    if as_json:
        print_json(teacher)
        return
    print_facts(
        {
            "name": teacher.name,
            "id": teacher.id,
            "environment": teacher.env_id,
            "preprocessing": pairs(teacher.preprocessing),
            "score": _LOST_SCORE if teacher.lost_score else "the game's",
            "finished": teacher.finished,
            "steps": teacher.steps,
            "bytes a step": round(teacher.stored_bytes / max(teacher.steps, 1)),
        }
    )
    print()
    rows = [(s.index, s.score, s.start, s.stop, s.episodes, s.has_weights) for s in teacher.snapshots]
    print_table(["snapshot", "score", "start", "stop", "episodes", "weights"], rows)


@app.command()
def finish(name: Name, registry: RegistryOption = None) -> None:
    """Make a teacher of a recording whose run has stopped. That run cannot be resumed afterwards."""
    with connect_to_existing(registry) as connection:
        teacher = connection.finish(name)
    print(f"{teacher.name} is a teacher, with {teacher.steps:,} steps in {len(teacher.snapshots)} snapshots.")


@app.command()
def delete(name: Name, registry: RegistryOption = None) -> None:
    """Delete a teacher or an unfinished recording, for good."""
    with connect_to_existing(registry) as connection:
        connection.delete(name)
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
    if as_json:
        print_json(choice)
        return
    print(choice.reason, end="\n\n")
    rows = [(s.index, s.score, round(weight, 3)) for s, weight in zip(choice.snapshots, choice.weights, strict=True)]
    print_table(["snapshot", "score", "weight"], rows)
