"""Opens a run's lesson and recorder from its settings, afresh or from a checkpoint."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

from torch import Tensor

from zpdrl.client import Lesson, Recorder, Registry
from zpdrl.errors import NotFoundError
from zpdrl.learner.environments import Lanes
from zpdrl.learner.runs import SETTINGS
from zpdrl.learner.settings import Settings
from zpdrl.learner.strategies import load_strategy

State = dict[str, bytes] | None


def open_lesson(registry: Registry, settings: Settings, env: Lanes, folder: Path, state: State) -> Lesson:
    return registry.lesson(
        settings.teacher,
        env,
        strategy=load_strategy(settings.strategy),
        sync=settings.sync,
        seed=settings.seed,
        gamma=settings.gamma,
        n_step=settings.n_step,
        capacity=settings.capacity,
        share=settings.share,
        replay=settings.replay,
        anneal_steps=settings.anneal_steps,
        share_floor=settings.share_floor,
        share_recovers=settings.share_recovers,
        min_episodes=settings.min_episodes,
        score_window=settings.score_window,
        max_holds=settings.max_holds,
        priority_exponent=settings.priority_exponent,
        name=re.sub(r"[^A-Za-z0-9]+", "-", folder.resolve().name).strip("-")[:60],
        resume=state,
    )


def open_recorder(
    registry: Registry,
    settings: Settings,
    env: Lanes,
    folder: Path,
    state: State,
    weights: Callable[[], dict[str, Tensor]],
) -> Recorder:
    assert settings.record
    run = sha256(f"{folder.resolve()} {(folder / SETTINGS).stat().st_mtime_ns}".encode()).hexdigest()[:16]
    if state is None:
        # A kill just before the first checkpoint leaves this run's own empty recording in the way.
        with suppress(NotFoundError):
            left = registry.teacher(settings.record)
            if left.settings.get("run") == run and not left.steps:
                registry.delete(settings.record)
    even = settings.snapshots == "even"
    return registry.recorder(
        settings.record,
        env,
        snapshot_every=settings.snapshot_every if even else None,
        weights=weights if even else None,
        settings={"learner": json.dumps(asdict(settings)), "run": run},
        resume=state,
    )
