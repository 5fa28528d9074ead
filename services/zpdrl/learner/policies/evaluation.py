"""Playing whole games without learning."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from zpdrl.client.environments.description import Description, describe
from zpdrl.client.environments.observer import Observer
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.acceleration.machine import device_for, seeded
from zpdrl.learner.environments.identity import usual_name
from zpdrl.learner.environments.lanes import Lanes, make_lanes, require_fit, start
from zpdrl.learner.policies.policy import Policy
from zpdrl.learner.settings import Settings
from zpdrl.learner.settings.run import EVALUATION, MACHINE
from zpdrl.settings import parse_settings

MAX_LANES = 16
LONGEST_EPISODE = 27_000  # a greedy policy can loop forever where the environment sets no limit
_SETTINGS_OF_PLAY = (
    MACHINE
    | EVALUATION
    | {*("seed", "env", "env_args", "wrappers", "max_episode_steps", "sticky_actions", "fire_reset", "noop_max")}
)


def play(
    policy: Policy,
    settings: Settings,
    rng: np.random.Generator,
    cancelled: Callable[[], bool] = lambda: False,
    make: Callable[[Settings, int], Lanes] = make_lanes,
    on_score: Callable[[int, float], None] = lambda lane, score: None,
) -> list[float] | None:
    """The scores of at least `eval_episodes` games that last at least `eval_steps` in all, or None if cancelled."""
    lanes = min(MAX_LANES, max(settings.eval_episodes, settings.eval_steps // LONGEST_EPISODE))
    # Each lane plays out its own quota. Taking the first games to end would favour the short ones.
    owed = np.bincount(np.arange(settings.eval_episodes) % lanes, minlength=lanes)
    playing, steps = set(range(lanes)), 0
    scores: list[float] = []
    with closing(make(whole_games(settings), lanes)) as env:
        require_fit(policy.observation_space, policy.action_space, env, settings.env)
        observer, obs = Observer(_scored(env)), start(env, rng)
        env.action_space.seed(seed := int(rng.integers(2**62)))
        policy.to(device_for(settings))
        with seeded(seed):
            while playing:
                if cancelled():
                    return None
                action = policy.act_batch(obs)
                if settings.eval_epsilon and (at_random := rng.random(lanes) < settings.eval_epsilon).any():
                    action[at_random] = env.action_space.sample()[at_random]
                next_obs, reward, terminated, truncated, info = env.step(action)
                taken = observer.observe(obs, action, reward, next_obs, terminated, truncated, info)
                obs, steps = next_obs, steps + lanes
                for step, score in taken:
                    if score is not None and step.lane in playing:
                        scores.append(score)
                        on_score(step.lane, score)
                        owed[step.lane] -= 1
                        if owed[step.lane] <= 0 and steps >= settings.eval_steps:
                            playing.remove(step.lane)
    return scores


def evaluation_settings(trained: Settings, changes: Mapping[str, object]) -> Settings:
    """For 10 greedy games on this machine, whichever trained the policy, unless `changes` say otherwise."""
    parsed = parse_settings(type(trained), changes)
    if idle := sorted(parsed.keys() - _SETTINGS_OF_PLAY):
        raise InvalidArgumentError(f"{idle[0]} is a setting of training, and changes no evaluation. Leave it out.")
    usual = {key: getattr(Settings, key) for key in (*MACHINE, *EVALUATION, "seed")}
    parsed["env"] = usual_name(parsed.get("env", trained.env))
    return replace(trained, **usual | parsed)


def whole_games(settings: Settings) -> Settings:
    """The settings of an environment whose episodes are the game's, and all end."""
    limit = settings.max_episode_steps or (0 if settings.identity.time_limit else LONGEST_EPISODE)
    return replace(settings, clip_rewards=False, life_terminal=False, max_episode_steps=limit)


def _scored(env: Lanes) -> Description:
    """By the game's score, unless the environment has lost that."""
    try:
        return describe(env)
    except FailedPreconditionError:
        return describe(env, {"score": "learning"})
