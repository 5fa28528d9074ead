"""Playing whole games without learning."""

import json
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from zpdrl.client import Registry
from zpdrl.errors import FailedPreconditionError, NotFoundError
from zpdrl.learner.agent import Agent
from zpdrl.learner.catalogue import identify
from zpdrl.learner.checkpoint import load_checkpoint
from zpdrl.learner.environments import make_lanes, start
from zpdrl.learner.machine import tuned_for
from zpdrl.learner.runs import CHECKPOINT, read_settings
from zpdrl.learner.settings import MACHINE, Settings, resolve

MAX_LANES = 16
LONGEST_EPISODE = 27_000  # a greedy policy can loop forever where the environment sets no limit


def play(
    settings: Settings,
    weights: Mapping[str, Tensor],
    rng: np.random.Generator,
    cancelled: Callable[[], bool] = lambda: False,
) -> list[float] | None:
    """The scores of at least `eval_episodes` games that last at least `eval_steps` in all, or None if cancelled."""
    limit = settings.max_episode_steps or (0 if identify(settings.env).has_time_limit else LONGEST_EPISODE)
    game = replace(settings, clip_rewards=False, life_terminal=False, max_episode_steps=limit)
    # Never a CUDA graph, which could share the training's workspaces and then free them.
    game = replace(game, capture="off" if settings.capture == "off" else "auto", overlap=False)
    lanes = min(MAX_LANES, max(settings.eval_episodes, settings.eval_steps // LONGEST_EPISODE))
    # Each lane plays out its own quota. Taking the first games to end would favour the short ones.
    owed = np.bincount(np.arange(settings.eval_episodes) % lanes, minlength=lanes)
    playing, running, steps = np.ones(lanes, bool), np.zeros(lanes), 0
    scores: list[float] = []
    with closing(make_lanes(game, lanes)) as env:
        agent = Agent(game, env.single_observation_space, env.single_action_space)
        if {k: v.shape for k, v in weights.items()} != {k: v.shape for k, v in agent.optimizer.weights.items()}:
            raise FailedPreconditionError(
                f"The weights don't fit the network for {game.env}. Keep the spaces and network settings of the run."
            )
        agent.load(weights)
        agent.actor.eval()
        obs = start(env, rng)
        while playing.any():
            if cancelled():
                return None
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs, lanes, settings.eval_epsilon, rng))
            running += reward
            steps += lanes
            for lane in np.flatnonzero((terminated | truncated) & playing):
                scores.append(float(running[lane]))
                running[lane], owed[lane] = 0, owed[lane] - 1
                playing[lane] = owed[lane] > 0 or steps < settings.eval_steps
    return scores


def evaluate_run(folder: Path, overrides: Mapping[str, object]) -> list[float]:
    """Play with the latest checkpoint of a run."""
    settings = asdict(read_settings(folder))
    return _evaluate(settings, load_checkpoint(folder / CHECKPOINT, only=["online"])[1]["online"], overrides)


def evaluate_snapshot(
    registry: Registry, teacher: str, index: int | None, overrides: Mapping[str, object]
) -> tuple[int, list[float]]:
    """Play with the weights of one of a teacher's snapshots, by default its best. Returns its index and the scores."""
    recording = registry.teacher(teacher)
    try:
        trained = json.loads(recording.settings["learner"])
        env = str(trained["env"])
    except (KeyError, TypeError, ValueError):
        raise FailedPreconditionError(
            f"{teacher!r} was not recorded by `zpdrl train`, so its network is unknown. Load its weights with the SDK."
        ) from None
    if ":" in env and "env" not in overrides:  # a teacher may come from a stranger
        raise FailedPreconditionError(
            f"Making the environment of {teacher!r}, {env!r}, imports a module. To allow it, use --set env=THAT_ID."
        )
    if not recording.snapshots:
        raise NotFoundError(f"{teacher!r} has no snapshot yet. Train it for longer.")
    if index is None:
        index = max(recording.snapshots, key=lambda snapshot: snapshot.score).index
    weights = {name: torch.tensor(array) for name, array in registry.weights(teacher, index).items()}
    if not weights:
        raise NotFoundError(f"Snapshot {index} of {teacher!r} has no weights. Choose another with --snapshot.")
    return index, _evaluate(trained, weights, overrides)


def _evaluate(
    trained: Mapping[str, object], weights: Mapping[str, Tensor], overrides: Mapping[str, object]
) -> list[float]:
    # The machine, or the file of a custom strategy, may not be the one that trained. No recipe may alter the network.
    here = {key: getattr(Settings, key) for key in (*MACHINE, "strategy", "eval_steps")}
    settings = resolve({**trained, **here, "recipe": "plain", **overrides})
    with tuned_for(settings):
        return play(settings, weights, np.random.default_rng(settings.seed)) or []
