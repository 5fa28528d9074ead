"""The commands that use a trained policy. The learner is imported inside them, because torch is slow to load."""

import os
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from zpdrl.cli.confirmed_code import confirm_code, confirmed_code
from zpdrl.cli.options import Count, JsonOption, RegistryOption, SetOption, connect_to_existing, with_assignments
from zpdrl.cli.printing import print_json, score_text, scores_text
from zpdrl.errors import InvalidArgumentError, NotFoundError, printable

if TYPE_CHECKING:
    from zpdrl.learner import Policy
    from zpdrl.learner.policies.files import Trust

Source = Annotated[str, typer.Argument(help="A run's folder, a policy's file, or a teacher's name.")]
SnapshotOption = Annotated[Count, typer.Option(help="Which of a teacher's snapshots; by default its best.")]
LastOption = Annotated[bool, typer.Option("--last", help="A run's last policy, and not its best.")]
TrustOption = Annotated[bool, typer.Option("--trust", help="Import the code that the policy names, now and later.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]


def evaluate(
    source: Source,
    snapshot: SnapshotOption = None,
    last: LastOption = False,
    episodes: Annotated[Count, typer.Option(help="Games to play; by default 10.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="Chance of a random action; by default 0.")] = None,
    seed: Annotated[Count, typer.Option(help="The same seed gives the same games.")] = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE.mp4", help="Film one of the games.")] = None,
    overwrite: OverwriteOption = False,
    trust: TrustOption = False,
    set_: SetOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play games with a run's policy, or with that of a teacher's snapshot."""
    import numpy as np

    from zpdrl.learner.acceleration.machine import tuned_for
    from zpdrl.learner.policies.descriptions import ENVIRONMENT_CODE
    from zpdrl.learner.policies.evaluation import evaluation_settings, play
    from zpdrl.learner.policies.files import trusted

    if overwrite and not video:
        raise InvalidArgumentError("--overwrite is for the file of --video. Add that, or leave it out.")
    changes = with_assignments({"eval_episodes": episodes, "eval_epsilon": epsilon, "seed": seed}, set_)
    # Code that the user has typed is their own word.
    confirmed = trust or confirmed_code() | {str(value) for value in changes.values()}
    label, snapshot, policy = _load(source, snapshot, last, confirmed, registry)
    if trust:
        confirm_code(policy.settings, policy.settings.named_code)
    settings = trusted(evaluation_settings(policy.settings, changes), ENVIRONMENT_CODE, confirmed)
    rng, filmed = np.random.default_rng(settings.seed), {}
    with tuned_for(settings):
        if video:
            # Or pygame looks for a screen and a speaker, and prints an error where there is none.
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
            os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
            from zpdrl.learner.policies.video import play_on_video

            scores, filmed["video_score"] = play_on_video(policy, settings, rng, video, overwrite)
        else:
            scores = play(policy, settings, rng) or []
    if as_json:
        print_json({"source": source, "snapshot": snapshot, "score": fmean(scores), "scores": scores} | filmed)
    else:
        typer.echo(f"{label} {scores_text(scores)}.")
        if video:
            typer.echo(f"{video} shows one of those games, which scores {score_text(filmed['video_score'])}.")


def export(
    source: Source,
    target: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="The file to write.")],
    snapshot: SnapshotOption = None,
    last: LastOption = False,
    overwrite: OverwriteOption = False,
    trust: TrustOption = False,
    registry: RegistryOption = None,
) -> None:
    """Write a policy as an ONNX graph from observations to actions, checked in onnxruntime."""
    from zpdrl.learner.policies.export import export_onnx

    label, _, policy = _load(source, snapshot, last, trust or confirmed_code(), registry)
    if trust:
        confirm_code(policy.settings, policy.settings.named_code)
    inputs = export_onnx(policy, target, overwrite=overwrite)
    typer.echo(printable(f"{label} is in {target}, and acts the same in onnxruntime. Inputs: {', '.join(inputs)}."))


def _load(
    source: str, snapshot: int | None, last: bool, trust: "Trust", registry: str | None
) -> tuple[str, int | None, "Policy"]:
    """The policy, with its name for people and the index of its snapshot if it is a teacher's."""
    from zpdrl.learner.policies.files import load_policy, snapshot_policy
    from zpdrl.learner.runs.reading import POLICIES, SETTINGS

    is_saved = (Path(source) / SETTINGS).exists() or (Path(source).is_file() and source.endswith(".safetensors"))
    if is_saved and snapshot is None:
        if last and Path(source).is_file():
            raise InvalidArgumentError(f"--last is for a run, and {source} is one policy. Name the run's folder.")
        which = "best" if not last and (Path(source) / POLICIES["best"]).exists() else "last"
        policy = load_policy(source, which, trust=trust)
        kind = f"{which} policy" if Path(source).is_dir() else "policy"
        return f"The {kind} of {source}, of step {policy.step:,},", None, policy
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(connect_to_existing(registry))
            connection.teacher(source)
        except NotFoundError as error:
            why = "is a run, and only a teacher has snapshots" if is_saved else "is not the folder of a run"
            raise NotFoundError(f"{source} {why}. {error}") from None
        if last:
            raise InvalidArgumentError(f"--last is for a run, and {source} is a teacher. Choose with --snapshot.")
        snapshot, policy = snapshot_policy(connection, source, snapshot, trust)
    return f"Snapshot {snapshot} of {source}", snapshot, policy
