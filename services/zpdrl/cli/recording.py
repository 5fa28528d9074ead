"""`zpdrl teachers record`."""

from contextlib import closing
from statistics import fmean
from typing import Annotated, Any

import typer

from zpdrl.cli.options import EnvArgOption, RegistryOption, connect, parse_arguments


def record(
    env: Annotated[str, typer.Argument(help="A Gymnasium id, or FILE.py:FUNCTION that makes the environment.")],
    policy: Annotated[str, typer.Option(metavar="FILE:FUNCTION", help="Takes an observation, returns an action.")],
    name: Annotated[str, typer.Option(help="The new teacher's name.")],
    episodes: Annotated[int, typer.Option(min=1, help="Episodes to play.")] = 20,
    env_arg: EnvArgOption = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the environment.")] = 0,
    description: Annotated[str, typer.Option(help="What the teacher is, for people.")] = "",
    tag: Annotated[list[str] | None, typer.Option(help="A label to find it by; may be repeated.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Make a teacher of a scripted controller, or of anyone's trained policy."""
    from rich.console import Console

    from zpdrl.adapters.policies import record_policy
    from zpdrl.adapters.user_code import load_callable

    act = load_callable(policy, "policy")
    settings = {"policy": policy.rpartition("/")[2], "episodes": str(episodes), "seed": str(seed)}
    with (
        closing(_environment(env, parse_arguments(env_arg))) as made,
        connect(registry) as connection,
        Console(stderr=True).status("Playing") as status,
    ):

        def show(played: int, steps: int) -> None:
            if steps % 100 == 0:
                status.update(f"{played} of {episodes} episodes, {steps:,} steps")

        labels: dict[str, Any] = {"settings": settings, "description": description, "tags": tag or ()}
        teacher = record_policy(connection, made, act, name, episodes=episodes, seed=seed, progress=show, **labels)
        scores = [episode.score for episode in connection.episodes(teacher.id)]
    print(
        f"{teacher.name} is a teacher, with {teacher.steps:,} steps in {len(scores)} episodes that score "
        f"{fmean(scores):,.6g} on average, from {min(scores):,.6g} to {max(scores):,.6g}."
    )


def _environment(name: str, arguments: dict[str, object]) -> Any:
    """An Atari id with no arguments is the game as `zpdrl train` sees it, so that the teacher can teach there."""
    from zpdrl.adapters.making import make_environment

    env = make_environment(name, arguments)
    if arguments or not hasattr(env.unwrapped, "ale") or ".py:" in name:
        return env
    from zpdrl.learner.environments.lanes import make_lanes
    from zpdrl.learner.settings import resolve

    env.close()
    return make_lanes(resolve({"env": name}), 1)
