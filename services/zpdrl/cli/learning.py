"""`zpdrl train`, `eval` and `demo`. The learner is imported inside them, because torch is optional and slow to load."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Annotated

import typer

from zpdrl.cli.options import JsonOption, RegistryOption, connect, connect_to_existing, parse_assignments
from zpdrl.cli.printing import print_json
from zpdrl.errors import InvalidArgumentError, NotFoundError

if TYPE_CHECKING:
    from zpdrl.learner.checkpoint import Position
    from zpdrl.learner.runs import Row
    from zpdrl.learner.settings import Settings


Text = str | None
Count = int | None
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any other setting that train --dry-run lists; may be repeated."),
]


def train(
    env: Annotated[Text, typer.Argument(help="An Atari game or a Gymnasium id with discrete actions.")] = None,
    steps: Annotated[Count, typer.Option(help="Environment steps to train for.")] = None,
    agent: Annotated[Text, typer.Option(help="dqn, ddqn (the default) or rainbow.")] = None,
    preset: Annotated[Text, typer.Option(help="A paper's settings, such as zpd-student or as-dqn.")] = None,
    seed: Annotated[Count, typer.Option(help="The same seed gives the same run.")] = None,
    sync: Annotated[Text, typer.Option(help="Target sync: fixed:C, adaptive:C or adaptive-paper:C.")] = None,
    update_every: Annotated[Count, typer.Option(help="Steps per gradient update.")] = None,
    warmup: Annotated[Count, typer.Option(help="Random steps with no updates, after any pretraining.")] = None,
    eval_every: Annotated[Count, typer.Option(help="Steps between evaluation phases.")] = None,
    teacher: Annotated[Text, typer.Option(help="Learn from this teacher, with the taught recipe's defaults.")] = None,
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
    """Train a Q-learner, alone or from a teacher, and optionally record it as a teacher."""
    flags = dict(locals())
    from zpdrl.learner import runs
    from zpdrl.learner.settings import Settings, resolve

    given = _with_assignments({key: value for key, value in flags.items() if key in Settings.__annotations__}, set_)
    if resume and out and not env:
        saved = runs.read_settings(out)
        if given.get("recipe", saved.recipe) != saved.recipe:
            raise InvalidArgumentError(f"{out} has the {saved.recipe} recipe. For another, start a new run.")
        given = asdict(saved) | given
    settings = resolve(given)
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

    from zpdrl.learner import folders, training
    from zpdrl.learner.monitor import Monitor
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
    assert run.end
    typer.echo(
        f"Trained for {run.end['step']:,} steps and {run.end['updates']:,} updates in {run.end['seconds']:,.0f} s. "
        f"Score {_score(run.end['score'])}. The run is in {folder}."
    )
    if run.lost_score:
        typer.echo(
            "That is a sum of learning rewards, as its teacher's scores are. `zpdrl eval` gives the game's score."
        )
    if run.ladder:
        scores = [snapshot["score"] for snapshot in run.ladder]
        typer.echo(
            f"Teacher {settings.record}: {len(scores)} snapshots, {_score(min(scores))} to {_score(max(scores))}."
        )


def evaluate(
    source: Annotated[str, typer.Argument(help="A run's folder, or a teacher's name.")],
    snapshot: Annotated[Count, typer.Option(help="Which of a teacher's snapshots; by default its best.")] = None,
    episodes: Annotated[Count, typer.Option(help="Games to play; by default 10.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="Chance of a random action; by default the run's.")] = None,
    seed: Annotated[Count, typer.Option(help="The same seed gives the same games.")] = None,
    set_: SetOption = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Play games with a run's latest weights, or with those of a teacher's snapshot."""
    from zpdrl.learner import evaluation, runs

    flags = {"eval_episodes": episodes, "eval_epsilon": epsilon, "seed": seed}
    overrides = {"eval_episodes": 10, "seed": 0} | _with_assignments(flags, set_)
    is_run = (Path(source) / runs.SETTINGS).exists()
    if is_run and snapshot is None:
        played, scores = source, evaluation.evaluate_run(Path(source), overrides)
    else:
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(connect_to_existing(registry))
                connection.teacher(source)
            except NotFoundError as error:
                why = "is a run, and only a teacher has snapshots" if is_run else "is not the folder of a run"
                raise NotFoundError(f"{source} {why}. {error}") from None
            snapshot, scores = evaluation.evaluate_snapshot(connection, source, snapshot, overrides)
        played = f"Snapshot {snapshot} of {source}"
    if as_json:
        print_json({"source": source, "snapshot": snapshot, "score": fmean(scores), "scores": scores})
    else:
        typer.echo(
            f"{played} scores {_score(fmean(scores))} over {len(scores)} games "
            f"(deviation {_score(pstdev(scores))}, from {_score(min(scores))} to {_score(max(scores))})."
        )


def demo(
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same demo.")] = 0,
    out: Annotated[Path | None, typer.Option(help="Folder for the runs and the plot; by default under runs/.")] = None,
    registry: RegistryOption = None,
) -> None:
    """Train a teacher on Acrobot, then race a taught student against an untaught one. Takes under a minute."""
    from zpdrl.learner.demo import run_demo
    from zpdrl.learner.folders import unused

    with connect(registry) as connection:
        result = run_demo(connection, out or unused(Path("runs/demo")), seed, _progress_bar)
    scores = [snapshot["score"] for snapshot in result.teacher.ladder]
    typer.echo(
        f"\nTeacher {result.teacher.settings.record} has {len(scores)} snapshots, which score from "
        f"{_score(min(scores))} to {_score(max(scores))}.\nTo reach its level, {_score(result.level)}:"
    )
    for label, run in result.students.items():
        needed = result.needed(label)
        cost = f"{needed['step']:,} steps and {needed['updates']:,} updates" if needed else None
        typer.echo(f"  the {label} student needed {cost or f'more than its {run.settings.steps:,} steps'}")
    typer.echo(f"The plot is in {result.plot}.")


def _with_assignments(flags: Mapping[str, object], assignments: list[str] | None) -> dict[str, object]:
    """The settings that have flags of their own, and those of --set."""
    given = {key: value for key, value in flags.items() if value is not None}
    for key, value in parse_assignments(assignments).items():
        if str(given.setdefault(key, value)) != value:
            raise InvalidArgumentError(f"{key} is given both as {given[key]!r} and as {value!r}. Give one of them.")
    return given


def _score(score: float | None) -> str:
    return "-" if score is None else f"{score:,.{1 if abs(score) >= 10 else 2}f}"


def _status(row: "Row") -> str:
    status = f"score {_score(row['score'])}"
    if indices := row["snapshots"]:
        chosen = f"#{indices[0]}" if len(indices) == 1 else f"#{min(indices)}-{max(indices)}"
        status += f"  teacher {chosen} ({_score(row['teacher_score'])}) {row['share']:.0%}"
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
            bar.update(task, completed=row["step"], status=_status(row), visible=True, refresh=True)
            if not console.is_terminal and row["step"] * 10 // settings.steps > tenths:
                tenths = row["step"] * 10 // settings.steps
                typer.echo(f"{label}  step {row['step']:,}  {_status(row)}", err=True)

        yield show
