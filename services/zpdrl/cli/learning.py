"""`zpdrl train` and `demo`. The learner is imported inside them, because torch is optional and slow to load."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zpdrl.cli.confirmed_code import confirm_code, confirmed_code
from zpdrl.cli.options import (
    Count,
    EnvArgOption,
    RegistryOption,
    SetOption,
    Text,
    connect,
    parse_arguments,
    with_assignments,
)
from zpdrl.cli.printing import print_json, score_text, scores_text
from zpdrl.errors import InvalidArgumentError, NotFoundError

if TYPE_CHECKING:
    from zpdrl.learner.runs import Row, Run
    from zpdrl.learner.runs.checkpoint import Position
    from zpdrl.learner.settings import Settings


def train(
    env: Annotated[
        Text, typer.Argument(help="An Atari game, a Gymnasium id, or FILE.py:FUNCTION that makes one.")
    ] = None,
    env_arg: EnvArgOption = None,
    wrapper: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME(ARGS)", help="One of Gymnasium's wrappers, or FILE.py:CLASS; may be repeated."),
    ] = None,
    steps: Annotated[Count, typer.Option(help="Environment steps in all. With --resume, more extend the run.")] = None,
    agent: Annotated[Text, typer.Option(help="dqn, ddqn (the default), rainbow, or FILE.py:CLASS.")] = None,
    preset: Annotated[Text, typer.Option(help="A paper's settings, such as zpd-student or as-dqn.")] = None,
    start_from: Annotated[Text, typer.Option("--from", metavar="RUN", help="Begin with this policy's weights.")] = None,
    seed: Annotated[Count, typer.Option(help="The same seed gives the same run.")] = None,
    sync: Annotated[Text, typer.Option(help="Target sync: fixed:C, adaptive:C or adaptive-paper:C.")] = None,
    update_every: Annotated[Count, typer.Option(help="Steps per gradient update.")] = None,
    warmup: Annotated[Count, typer.Option(help="Random steps with no updates, after any pretraining.")] = None,
    eval_every: Annotated[Text, typer.Option(help="Steps between evaluations, 0 for none, or auto.")] = None,
    teacher: Annotated[Text, typer.Option(help="Learn from this teacher.")] = None,
    allow_different: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="What differs from the teacher's environment on purpose; may be repeated."),
    ] = None,
    strategy: Annotated[Text, typer.Option(help="zone, ahead:K, best, random, or file.py:function.")] = None,
    replay: Annotated[Text, typer.Option(help="Keep the replay here (local) or in the registry (hosted).")] = None,
    record: Annotated[Text, typer.Option(help="Record this run as a teacher with this name.")] = None,
    snapshot_every: Annotated[Count, typer.Option(help="Steps per snapshot; by default 1/24 of the run.")] = None,
    device: Annotated[Text, typer.Option(help="auto, cpu, cuda or cuda:N.")] = None,
    precision: Annotated[Text, typer.Option(help="auto, bf16 or fp32.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder; by default a new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the run's checkpoint, if any.")] = False,
    set_: SetOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print every setting as JSON, and stop.")] = False,
    monitor: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz and /metrics.")] = None,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log JSON lines in place of the progress.")] = False,
    registry: RegistryOption = None,
) -> None:
    """Train a policy, alone or from a teacher, and optionally record it as a teacher."""
    flags = dict(locals(), env_args=parse_arguments(env_arg) or None, wrappers=wrapper)
    from zpdrl.learner import runs
    from zpdrl.learner.runs import folders
    from zpdrl.learner.settings import Settings, resolve

    given = typed = with_assignments({field.name: flags.get(field.name) for field in fields(Settings)}, set_)
    if resume and out and (not env or (out / runs.SETTINGS).exists()):
        saved = runs.read_settings(out)
        if given.get("recipe", saved.recipe) != saved.recipe:
            raise InvalidArgumentError(f"{out} has the {saved.recipe} recipe. For another, start a new run.")
        given = ({"recipe": saved.recipe} if env else asdict(saved)) | given
    if env and given.get("start_from"):
        given = _confirmed_code_of(str(given["start_from"])) | given
    settings = resolve(given)
    if resume and not out and not folders.can_resume(settings):
        first = resolve({"recipe": "0.1.0"} | given)  # A run goes on with the recipe that it began with.
        settings = first if folders.can_resume(first) else settings
    # A flag that would do nothing is a mistake.
    if strategy and not settings.teacher:
        raise InvalidArgumentError("--strategy chooses among a teacher's snapshots. Add --teacher NAME.")
    if float(str(given.get("pretrain", 0))) and not settings.teacher:
        raise InvalidArgumentError("pretrain makes updates on a teacher's rows. Add --teacher NAME.")
    if allow_different and not settings.teacher:
        raise InvalidArgumentError("--allow-different is about a teacher's environment. Add --teacher NAME.")
    if snapshot_every and not settings.record:
        raise InvalidArgumentError("--snapshot-every is for a run that is recorded. Add --record NAME.")
    if dry_run:
        print_json(settings)
        return
    confirm_code(settings, typed)

    from zpdrl.learner import training
    from zpdrl.learner.runs.monitor import Monitor
    from zpdrl.monitoring.logs import log_to_stderr

    folder = out or folders.default_folder(settings, resume)
    if log_json:
        log_to_stderr()
    progress = nullcontext(lambda row: None) if log_json else _progress_bar("training", settings)

    def announce(position: "Position") -> None:
        if (owed := settings.pretrain - position.updates) > 0 and not log_json:
            typer.echo(f"training  begins with {owed:,} updates on the teacher's rows", err=True)

    with closing(Monitor(monitor)) as watched, connect(registry) as connection, progress as show:
        run = training.train(settings, connection, folder, resume, show, watched, announce)
    _print_outcome(run)


def _confirmed_code_of(source: str) -> dict[str, str]:
    """The algorithm and the network of a saved policy, where they are code that the user need not type again."""
    from zpdrl.learner.policies.descriptions import POLICY_CODE, read_description

    named = {}
    with suppress(NotFoundError):  # A resumed run no longer needs it, and `resolve` refuses a new one.
        named = read_description(source).settings.named_code
    return {key: name for key in POLICY_CODE for name in named.get(key, ()) if name in confirmed_code()}


def _print_outcome(run: "Run") -> None:
    end = run.end
    assert end
    typer.echo(f"Trained for {end['step']:,} steps and {end['updates']:,} updates in {end['seconds']:,.0f} s.")
    if scores := end.get("scores"):
        which = (
            "The last policy"
            if end["policy_step"] == end["step"]
            else f"The best policy, of step {end['policy_step']:,},"
        )
        typer.echo(f"{which} {scores_text(scores, 'new games')}.")
    elif end["score"] is None:
        typer.echo("No training episode has ended. `zpdrl eval` scores its policy.")
    else:
        kind = "a sum of learning rewards, as its teacher's are" if run.lost_score else "with exploration"
        typer.echo(
            f"Its last training episodes score {score_text(end['score'])}, {kind}. `zpdrl eval` scores its policy."
        )
    typer.echo(f"The run is in {run.folder}.")
    if run.ladder:
        ladder = [snapshot["score"] for snapshot in run.ladder]
        part = (
            f", of its first {run.ladder[-1]['stop']:,} steps"
            if run.settings.schedule_steps and run.ladder[-1]["stop"] < run.settings.steps
            else ""
        )
        typer.echo(
            f"Teacher {run.settings.record}: {len(ladder)} snapshots{part}, "
            f"{score_text(min(ladder))} to {score_text(max(ladder))}."
        )


def demo(
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same demo.")] = 0,
    out: Annotated[Path | None, typer.Option(help="Folder for the runs and the plot; by default under runs/.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Half-train a teacher on CartPole, then race its student against a clone and no teacher, in about a minute."""
    from zpdrl.learner.demo import WINDOW, run_demo
    from zpdrl.learner.runs.folders import unused

    with connect(registry) as connection:
        result = run_demo(connection, out or unused(Path("runs/demo")), seed, _progress_bar)
    scores = [snapshot["score"] for snapshot in result.teacher.ladder]
    typer.echo(
        f"\nTeacher {result.teacher.settings.record} has {len(scores)} snapshots, which score from "
        f"{score_text(min(scores))} to {score_text(max(scores))}. Its level is {score_text(result.level)}."
    )
    for label in result.students:
        typer.echo(f"The {label} learner's last {WINDOW} episodes score {score_text(result.final_score(label))}.")
    typer.echo(f"The plot is in {result.plot}.")


def _status(row: "Row") -> str:
    status = f"score {score_text(row['score'])}"
    if indices := row["snapshots"]:
        chosen = f"#{indices[0]}" if len(indices) == 1 else f"#{min(indices)}-{max(indices)}"
        chosen += "" if row["teacher_score"] is None else f" ({score_text(row['teacher_score'])})"
        status += f"  teacher {chosen} {row['share']:.0%}"
    return f"{status}  {row['steps_per_second']:,.0f} steps/s"


@contextmanager
def _progress_bar(label: str, settings: "Settings") -> Iterator[Callable[["Row"], None]]:
    """A live bar on a terminal. A log gets a line for each tenth of the run instead."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description:8}", markup=False),
        BarColumn(),
        TextColumn("{task.percentage:3.0f}%  {task.fields[status]}"),
        TimeRemainingColumn(compact=True, elapsed_when_finished=True),
    )
    tenths = 0
    with Progress(*columns, console=console, auto_refresh=False, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=settings.steps, status="", visible=False)

        def show(row: "Row") -> None:
            nonlocal tenths
            closes = row["step"] >= settings.steps and settings.eval_every != 0
            status = _status(row) + ("  now evaluating" if closes else "")
            bar.update(task, completed=row["step"], status=status, visible=True, refresh=True)
            if not console.is_terminal and row["step"] * 10 // settings.steps > tenths:
                tenths = row["step"] * 10 // settings.steps
                typer.echo(f"{label}  step {row['step']:,}  {status}", err=True)

        yield show
