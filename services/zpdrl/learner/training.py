"""Sets a run up around the loop, afresh or from its checkpoint, and ends it."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from zpdrl.client import Registry
from zpdrl.learner.acceleration.machine import tuned_for
from zpdrl.learner.algorithms.base import Algorithm
from zpdrl.learner.environments.lanes import Lanes, make_lanes, own_spaces
from zpdrl.learner.hooks.base import Hooks
from zpdrl.learner.hooks.checkpoints import Checkpoints
from zpdrl.learner.hooks.evaluations import Evaluations
from zpdrl.learner.hooks.logs import Logs
from zpdrl.learner.hooks.recording import Recording
from zpdrl.learner.hooks.stopping import Stopping
from zpdrl.learner.loop import Loop
from zpdrl.learner.networks.tensors import Sections
from zpdrl.learner.policies.files import weights_for
from zpdrl.learner.runs import CHECKPOINT, Row, Run, read_run
from zpdrl.learner.runs.checkpoint import LESSON, Position, load_checkpoint
from zpdrl.learner.runs.folders import claim, write_settings
from zpdrl.learner.runs.metrics import Metrics
from zpdrl.learner.runs.monitor import Monitor
from zpdrl.learner.runs.opening import best_steps, finished_recording, open_writers
from zpdrl.learner.runs.ownership import FolderOwner
from zpdrl.learner.settings import Settings
from zpdrl.learner.settings.agents import algorithm_class
from zpdrl.learner.signals import stop_requests


def train(
    settings: Settings,
    registry: Registry,
    out: Path,
    resume: bool = False,
    on_progress: Callable[[Row], None] = lambda row: None,
    monitor: Monitor | None = None,
    on_start: Callable[[Position], None] = lambda position: None,
) -> Run:
    """Trains in the folder `out`. With `resume`, carries on from what is there, and further if `steps` has grown."""
    monitor = monitor or Monitor()
    with claim(out, settings, resume) as (owner, settings):
        if not (end := read_run(out).end) or end["step"] < settings.steps:
            with stop_requests() as signalled, tuned_for(settings), ExitStack() as resources:
                stopping = Stopping(signalled, monitor)
                _train(settings, registry, owner, monitor, stopping, resources, on_progress, on_start)
    return read_run(out)


def _train(
    settings: Settings,
    registry: Registry,
    owner: FolderOwner,
    monitor: Monitor,
    stopping: Stopping,
    resources: ExitStack,
    on_progress: Callable[[Row], None],
    on_start: Callable[[Position], None],
) -> None:
    checkpoint = owner.folder / CHECKPOINT
    position, saved = load_checkpoint(checkpoint) if checkpoint.exists() else (Position(), {})
    env = resources.enter_context(closing(make_lanes(settings, settings.lanes)))
    algorithm = _algorithm(settings, env, saved)
    # An emulator's state can't be saved, so a resumed run starts new episodes, with randomness of its own.
    rng = np.random.default_rng([settings.seed, position.step])
    algorithm.seed(int(rng.integers(2**62)))
    recorded = finished_recording(registry, saved)
    lesson, recorder = open_writers(registry, algorithm, env, owner, position, saved, resources)

    write_settings(owner, settings)
    metrics = resources.enter_context(closing(Metrics(owner, monitor, position)))
    monitor.note("started", {"run": str(owner.folder), "step": position.step, "steps": settings.steps})
    if settings.teacher and not saved:
        metrics.write_ladder("teacher_snapshot", teacher := registry.teacher(settings.teacher))
        if teacher.has_rewards:
            algorithm.preview(best_steps(registry, teacher))
    if recorded:
        metrics.write_ladder("snapshot", recorded)
    evaluations = Evaluations(algorithm, metrics, owner, stopping.is_due)
    hooks = Hooks([Recording(algorithm, recorder, metrics, saved)] if recorder else [])

    def is_trained() -> bool:
        return position.step >= settings.steps and not evaluations.is_owed

    if lesson:
        logs = Logs(algorithm, lesson, metrics, on_progress)
        checkpoints = Checkpoints(algorithm, lesson, hooks, logs, metrics, owner, stopping)
        hooks[:] = [logs, *hooks, evaluations, checkpoints]
        if LESSON not in saved:
            checkpoints.save()
        on_start(position)
        with stopping:
            Loop(env, algorithm, lesson, position, hooks, stopping.is_due).run(rng)
        logs.learned()  # an outage has skipped it
        checkpoints.save(last=is_trained())
    if is_trained() and not stopping.outage:
        with stopping:
            for hook in hooks:
                hook.finish()
            if closing_score := evaluations.closing_score():
                return metrics.write_end(closing_score)
    raise stopping.error(position.step, owner.folder)


def _algorithm(settings: Settings, env: Lanes, saved: Sections) -> Algorithm[Any]:
    weights = weights_for(env, settings.env, settings.start_from) if settings.start_from and not saved else None
    algorithm = algorithm_class(settings.agent)(settings, *own_spaces(settings, env))
    if saved:
        algorithm.load_state_dict(saved)
    elif weights:
        algorithm.load_weights(weights)
        algorithm.sync()
    return algorithm
