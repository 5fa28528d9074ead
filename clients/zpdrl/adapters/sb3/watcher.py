"""Shows each step of any Stable-Baselines3 agent to a lesson or a recorder."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from zpdrl.adapters.sb3.environments import lane_space, original
from zpdrl.adapters.sb3.images import rearrange, stored_space
from zpdrl.client import Lesson, Recorder


class Watcher(BaseCallback):
    """A subclass says who is shown the steps."""

    def _open(self) -> Lesson | Recorder:
        raise NotImplementedError

    def _on_training_start(self) -> None:
        self._target = self._open()
        source, normalizer = original(self.training_env), self.model.get_vec_normalize_env()
        self._spaces = source.observation_space, stored_space(lane_space(source), source.observation_space)
        self._originals = _Originals.below(normalizer) if normalizer else None
        self._rounding = _Rounding.of(source)
        self._obs = self._stored(normalizer.get_original_obs() if normalizer else self.model._last_obs)
        if self.locals.get("reset_num_timesteps"):
            self._target.restart()

    def _on_step(self) -> bool:
        seen = self.locals
        result = (seen["new_obs"], seen["rewards"], seen["dones"], seen["infos"])
        obs, rewards, dones, infos = self._originals.last if self._originals else result
        # As the environment got them: PPO clips its own, and SAC and TD3 keep theirs scaled to [-1, 1].
        actions = seen.get("clipped_actions", seen["actions"])
        actions = self._rounding.whole(actions) if self._rounding else actions
        obs = self._stored(obs)
        truncated, info = dones, {}
        if dones.any():
            truncated = dones & [each.get("TimeLimit.truncated", False) for each in infos]
            info = {
                "final_obs": {lane: self._stored(infos[lane]["terminal_observation"]) for lane in dones.nonzero()[0]},
                "episode": {"r": [each.get("episode", {}).get("r", 0.0) for each in infos]},
                "_episode": ["episode" in each for each in infos],
            }
        self._target.observe(self._obs, actions, rewards, obs, dones & ~truncated, truncated, info)
        self._obs = obs
        return True

    def _stored(self, obs: Any) -> Any:
        """A copy in the stored layout, because VecFrameStack writes into the array that it returned."""
        view = rearrange(obs, *self._spaces)
        if isinstance(view, dict):
            return {key: np.array(part, order="C") for key, part in view.items()}
        return np.array(view, order="C")


class _Originals:
    """Keeps the last step as it went into VecNormalize, which clips the terminal observation beyond recovery.

    It replaces a method, since one more wrapper would break EvalCallback, which pairs wrappers with its own.
    """

    last: VecEnvStepReturn

    def __init__(self, env: VecEnv) -> None:
        self._step_wait = env.step_wait

    @classmethod
    def below(cls, normalizer: VecNormalize) -> "_Originals":
        present: object = normalizer.venv.step_wait
        originals = present if isinstance(present, cls) else cls(normalizer.venv)
        normalizer.venv.step_wait = originals  # type: ignore[method-assign]
        return originals

    def __call__(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self._step_wait()
        self.last = obs, rewards, dones, [dict(info) for info in infos]
        return obs, rewards, dones, infos


class _Rounding:
    """Gives a Box of whole numbers the nearest of those. Stable-Baselines3 would give it fractions, which each
    environment rounds in its own way, so that no stored action could be trusted to be the one that was taken."""

    def __init__(self, env: VecEnv) -> None:
        self._step_async, self._dtype = env.step_async, env.action_space.dtype

    @classmethod
    def of(cls, env: VecEnv) -> "_Rounding | None":
        if not isinstance(env.action_space, spaces.Box) or env.action_space.dtype.kind == "f":
            return None
        present: object = env.step_async
        rounding = present if isinstance(present, cls) else cls(env)
        env.step_async = rounding  # type: ignore[method-assign]
        return rounding

    def whole(self, actions: Any) -> Any:
        return np.rint(actions).astype(self._dtype)

    def __call__(self, actions: Any) -> None:
        self._step_async(self.whole(actions))
