"""The copies of a run's environment. Lanes reset in the step that ends them, so every step is a real transition."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

from zpdrl.adapters.making import make_environment
from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.acceleration.cores import threads_for
from zpdrl.learner.environments.atari import make_atari
from zpdrl.learner.environments.observations import NetworkView
from zpdrl.learner.settings import Settings

Lanes = VectorEnv[Any, Any, Any]


def make_lanes(settings: Settings, lanes: int) -> Lanes:
    """Their observations are as a network takes them."""
    if settings.identity.family == "atari":
        return make_atari(settings, lanes, threads_for(settings))
    return SyncVectorEnv([partial(make_lane, settings)] * lanes, autoreset_mode=AutoresetMode.SAME_STEP)


def make_lane(settings: Settings) -> gym.Env[Any, Any]:
    """One copy of an environment other than Atari."""
    limit = {"max_episode_steps": settings.max_episode_steps} if settings.max_episode_steps else {}
    env = make_environment(settings.env, settings.env_args | limit, settings.wrappers)
    view = NetworkView(env.observation_space)
    return gym.wrappers.TransformObservation(env, view.convert, view.space) if view.convert else env


def own_spaces(settings: Settings, env: Lanes) -> tuple[gym.Space[Any], gym.Space[Any]]:
    """The observation and action spaces of one lane, as its user knows them."""
    atari = settings.identity.family == "atari"
    return env.single_observation_space if atari else settings.identity.observation_space, env.single_action_space


def require_fit(observation_space: gym.Space[Any], action_space: gym.Space[Any], env: Lanes, name: str) -> None:
    """Refuses an environment that lacks the spaces which a policy was trained for."""
    for role, ours, theirs in (
        ("observations", NetworkView(observation_space).space, env.single_observation_space),
        ("actions", action_space, env.single_action_space),
    ):
        if ours != theirs:
            raise FailedPreconditionError(
                f"The policy's {role} are {ours}, and those of {name} are {theirs}. Keep the spaces of its run."
            )


def start(env: Lanes, rng: np.random.Generator) -> Any:
    """Reset every lane. Lanes take consecutive seeds, so runs with neighbouring seeds can't pass their own."""
    return env.reset(seed=int(rng.integers(2**30)))[0]
