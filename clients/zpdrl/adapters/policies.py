"""Makes a teacher of any policy: a scripted controller, or a model that another library trained."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from zpdrl.client import Recording, Registry
from zpdrl.errors import InvalidArgumentError, ZpdrlError
from zpdrl.experience.schema.array_spec import as_array


def record_policy(
    registry: Registry,
    env: Any,
    policy: Callable[[Any], Any],
    name: str,
    *,
    episodes: int,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda *_: None,
    **options: Any,
) -> Recording:
    """Plays whole episodes in one Gymnasium environment, and makes them a teacher with one snapshot.

    `policy` takes an observation and returns an action. If it has a `reset` method, that is called before each episode.
    `progress` gets the episodes and the steps so far. The other options are those of `Registry.recorder`.
    """
    if episodes < 1:
        raise InvalidArgumentError(f"episodes is {episodes}. Record at least 1.")
    if getattr(env, "num_envs", 1) > 1:
        raise InvalidArgumentError("The environment has several lanes. Pass one, or wrap it in zpdrl.client.record.")
    recorder = registry.recorder(name, env, **options)
    try:
        with recorder:
            played, over = 0, True
            while played < episodes:
                if over:
                    obs, _ = env.reset(seed=None if recorder.steps else seed)
                    recorder.restart()
                    getattr(policy, "reset", lambda: None)()
                seen = deepcopy(obs)  # The policy or the environment may write into it.
                if isinstance(env, VectorEnv):
                    action = np.array([_choose(policy, obs[0], env.single_action_space)])
                    obs, reward, terminated, truncated, info = env.step(action)
                else:
                    action = _choose(policy, obs, env.action_space)
                    obs, reward, terminated, truncated, info = env.step(deepcopy(action))
                played += len(recorder.observe(seen, action, reward, obs, terminated, truncated, info))
                over = terminated or truncated
                progress(played, recorder.steps)
            return recorder.finish()
    except BaseException as error:
        if recorder.steps:
            error.add_note(
                f"The {recorder.steps:,} steps so far are kept as {name!r}. `zpdrl teachers finish` makes them a "
                "teacher, and `zpdrl teachers delete` frees the name."
            )
        else:
            registry.delete(recorder.id)
        raise


def _choose(policy: Callable[[Any], Any], obs: Any, space: spaces.Space[Any]) -> Any:
    try:
        action = policy(obs)
    except Exception as error:
        raise InvalidArgumentError(f"The policy failed: {type(error).__name__}: {error}") from error
    try:
        fitted = _fitted(action, space)
        if fitted in space:
            return fitted
    except (LookupError, TypeError, ValueError, ZpdrlError):
        pass
    hint = " Of what a Stable-Baselines3 model's predict() gives, return the first." if type(action) is tuple else ""
    raise InvalidArgumentError(f"The policy returned {action!r:.200}. Return one action of {space}.{hint}")


def _fitted(action: Any, space: spaces.Space[Any]) -> Any:
    """In the space's own shape and dtype. A Box's is clipped to its bounds, which no student could pass either."""
    if isinstance(space, spaces.Dict):
        return {key: _fitted(action[key], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_fitted(each, part) for each, part in zip(action, space, strict=True))
    array = as_array(action).astype(float).reshape(space.shape or ())
    if isinstance(space, spaces.Box):
        array = array.clip(space.low, space.high)
        array = array if space.dtype.kind == "f" else np.rint(array)
    elif (array != np.rint(array)).any():
        raise ValueError
    return array.astype(space.dtype)[()]
