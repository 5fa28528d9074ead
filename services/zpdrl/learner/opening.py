"""Opens a run's lesson and recorder from its settings, afresh or from a checkpoint."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from hashlib import sha256

from torch import Tensor

from zpdrl.client import Lesson, Recorder, Registry
from zpdrl.errors import AlreadyExistsError, NotFoundError
from zpdrl.learner.attempts import Attempt
from zpdrl.learner.environments import Lanes
from zpdrl.learner.runs import SETTINGS
from zpdrl.learner.settings import Settings
from zpdrl.learner.strategies import load_strategy

State = dict[str, bytes] | None


def open_lesson(registry: Registry, settings: Settings, env: Lanes, attempt: Attempt, state: State) -> Lesson:
    return registry.lesson(
        settings.teacher,
        env,
        strategy=load_strategy(settings.strategy),
        allow_different=re.findall(r"\w+", settings.allow_different),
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
        name=re.sub(r"[^A-Za-z0-9]+", "-", attempt.folder.resolve().name).strip("-")[:60],
        resume=state,
        guard=attempt.check,
    )


def open_recorder(
    registry: Registry,
    settings: Settings,
    env: Lanes,
    attempt: Attempt,
    state: State,
    weights: Callable[[], dict[str, Tensor]],
) -> Recorder:
    assert settings.record
    folder, even = attempt.folder, settings.snapshots == "even"
    run = sha256(f"{folder.resolve()} {(folder / SETTINGS).stat().st_mtime_ns}".encode()).hexdigest()[:16]
    while True:
        try:
            return registry.recorder(
                settings.record,
                env,
                snapshot_every=settings.snapshot_every if even else None,
                weights=weights if even else None,
                settings={"learner": json.dumps(asdict(settings)), "run": run},
                resume=state,
                guard=attempt.check,
            )
        except AlreadyExistsError:
            # An attempt that never reached the first checkpoint leaves this run's own empty recording in the way.
            with suppress(NotFoundError):
                left = registry.teacher(settings.record)
                if left.settings.get("run") != run or left.steps:
                    raise
                attempt.check()  # after the look-up, and by id, so that a newer attempt's is never deleted
                registry.delete(left.id, force=True)
