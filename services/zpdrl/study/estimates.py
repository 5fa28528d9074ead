"""The time and disk that cells will take, scaled up from a few seconds of real training on this machine."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from zpdrl.client import Registry, connect
from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.acceleration.machine import device_for
from zpdrl.learner.hooks.zpd_snapshots import PAPER_CENTRES
from zpdrl.learner.runs import CHECKPOINT
from zpdrl.learner.settings import Settings
from zpdrl.learner.training import train
from zpdrl.study.plan import Cell
from zpdrl.study.shortening import episode_limit, shortened

METHOD = (
    "Estimated by training each kind of network for a moment on this machine, at its present load, and scaling its "
    "speed, checkpoint and recording to the cells' steps. One game stands for all of Atari, and teaching is taken "
    "to be free, but for pretraining. So is a teacher that is played."
)

_PROBE_STEPS = {"vector": 2_000, "grid": 1_000, "pixels": 240, "atari": 240}
_COSTLY = (
    *("lanes", "update_every", "batch_size", "hidden", "padded", "optimizer", "device", "precision", "threads"),
    *("double", "dueling", "noisy", "atoms", "prioritized", "layer_norm", "capture", "overlap", "agent", "network"),
)
_LOG_BYTES = 700  # a progress row in the metrics, the log and the TensorBoard file
_UNLIMITED_EPISODE = 1_000


@dataclass(frozen=True)
class Cost:
    seconds: float
    kept_bytes: float
    replay_bytes: float


@dataclass(frozen=True)
class Estimate:
    core_seconds: float
    seconds: float
    disk_bytes: float


@dataclass(frozen=True)
class _Rates:
    seconds_a_step: float
    seconds_a_step_without_updates: float
    bytes_a_step: float
    checkpoint_bytes: int
    weights_bytes: int


def estimate(cells: Sequence[Cell], jobs: int) -> Estimate:
    rates: dict[tuple[object, ...], _Rates] = {}
    costs = []
    # Cells of one name are one run.
    firsts = {cell.name: cell.index for cell in reversed(cells)}
    cells = [cell for cell in cells if firsts[cell.name] == cell.index and not cell.played]
    with TemporaryDirectory() as scratch, connect(Path(scratch, "registry")) as registry:
        for cell in cells:
            settings = cell.settings
            game = "atari" if settings.identity.family == "atari" else settings.env
            kind = (game, *(getattr(settings, key, None) for key in _COSTLY))
            if kind not in rates:
                rates[kind] = _probe(settings, registry, Path(scratch, f"probe-{len(rates)}"))
            costs.append(_cost(settings, rates[kind]))
    # A checkpoint holds the replay only while its cell runs.
    replays = sorted((cost.replay_bytes for cost in costs), reverse=True)[:jobs]
    seconds = [cost.seconds for cost in costs]
    return Estimate(sum(seconds), makespan(cells, seconds, jobs), sum(c.kept_bytes for c in costs) + sum(replays))


def makespan(cells: Sequence[Cell], seconds: Sequence[float], jobs: int) -> float:
    """When the last cell ends, if each goes in turn to the first free worker and waits for the cells that it needs."""
    free, ends = [0.0] * jobs, dict[int, float]()
    for cell, duration in zip(cells, seconds, strict=True):
        start = max([min(free), *(ends.get(index, 0.0) for index in cell.needs)])
        free[free.index(min(free))] = ends[cell.index] = start + duration
    return max(free)


def _probe(settings: Settings, registry: Registry, folder: Path) -> _Rates:
    try:
        device_for(settings)
    except FailedPreconditionError:
        raise FailedPreconditionError(
            f"The estimates are measured on {settings.device}, which this machine lacks. Add --set device=cpu."
        ) from None
    steps = max(_PROBE_STEPS[settings.identity.family], 16 * max(settings.lanes, int(settings.update_every)))
    alone = replace(settings, teacher=None, start_from=None)
    alone = replace(alone, record=folder.name, snapshots="even", replay="local", eval_every=0)
    greedy = {"epsilon": "0.1"} if hasattr(settings, "epsilon") else {}
    probe = replace(
        shortened(asdict(alone) | greedy, steps), warmup=steps // 4, log_every=steps // 8, snapshot_every=steps
    )
    run = train(probe, registry, folder)
    # The first eighth of the warm-up and of the training pay for setting up.
    pace = [1 / row["steps_per_second"] for row in run.progress]
    weights = sum(array.nbytes for array in registry.weights(folder.name, 0).values())
    stored = registry.teacher(folder.name).stored_bytes / steps
    return _Rates(
        sum(pace[3:]) / len(pace[3:]), pace[1], stored, (folder / CHECKPOINT).stat().st_size + weights, weights
    )


def _cost(settings: Settings, rates: _Rates) -> Cost:
    warmup = min(settings.warmup, settings.steps)
    phases = settings.steps // settings.phase_every if settings.phase_every else 0
    # An evaluation game is taken to last half its limit.
    longest = min(episode_limit(settings) or _UNLIMITED_EPISODE, _UNLIMITED_EPISODE) if phases else 0
    played = phases * max(settings.eval_steps, settings.eval_episodes * longest // 2)
    seconds = (settings.steps - warmup + settings.pretrain * settings.update_every) * rates.seconds_a_step
    seconds += (warmup + played) * rates.seconds_a_step_without_updates

    kept = rates.checkpoint_bytes + settings.steps / settings.log_every * _LOG_BYTES
    if settings.record:
        snapshots = len(PAPER_CENTRES) if settings.snapshots == "zpd" else settings.steps / settings.snapshot_every
        kept += settings.steps * rates.bytes_a_step + snapshots * rates.weights_bytes
    return Cost(seconds, kept, min(settings.capacity, settings.steps) * rates.bytes_a_step)
