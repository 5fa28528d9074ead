"""Atari games, in ALE's C++ vector environment."""

from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from numpy.typing import NDArray

from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.settings import Settings

Info = dict[str, Any]

FRAME_SKIP = 4
# ALE holds FIRE for one frame, which sticky actions swallow in a quarter of games. Eight more leave 4 in a million.
_FIRE_STEPS = 2


def make_atari(settings: Settings, lanes: int, threads: int) -> "AtariRules":
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    limit: Info = {"max_num_frames_per_episode": FRAME_SKIP * settings.max_episode_steps}
    try:
        emulator = gym.make_vec(
            settings.env,
            lanes,
            autoreset_mode=AutoresetMode.SAME_STEP,
            num_threads=min(lanes, threads),
            frameskip=FRAME_SKIP,
            repeat_action_probability=settings.sticky_actions,
            noop_max=settings.noop_max,
            use_fire_reset=settings.fire_reset,
            reward_clipping=False,  # ALE's own clipping and life terminals lose the game's score
            **(limit if settings.max_episode_steps else {}),
            **settings.env_args,
        )
    except TypeError as error:
        raise InvalidArgumentError(
            f"ALE's vector environment does not take those arguments ({error}). Leave out what a setting covers."
        ) from None
    return AtariRules(emulator, settings)


class AtariRules(VectorWrapper):
    """Clips rewards and ends an episode with each life, if asked, and reports the whole game's score in `info`."""

    def __init__(self, emulator: VectorEnv[Any, Any, Any], settings: Settings) -> None:
        super().__init__(emulator)
        # Not left to `metadata`, which every vector environment of the process shares.
        self.autoreset_mode = AutoresetMode.SAME_STEP
        self.zpdrl_preprocessing = {
            "reward": "clipped" if settings.clip_rewards else "raw",
            "life_terminal": str(settings.life_terminal).lower(),
            "frame_skip": str(FRAME_SKIP),
            "sticky_actions": f"{settings.sticky_actions:g}",
        }
        self._settings = settings
        self._scores = np.zeros(self.num_envs)
        self._lives = np.zeros(self.num_envs, np.int32)
        names = [action.name for action in emulator.ale.get_action_set()]  # type: ignore[attr-defined]
        presses = settings.fire_reset and settings.sticky_actions and "FIRE" in names
        self._fire = names.index("FIRE") if presses else None
        self._steps = np.zeros(self.num_envs, np.int64)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._scores[:], self._steps[:], self._lives = 0, 0, info["lives"]
        return obs, info

    def step(self, actions: NDArray[np.int64]) -> tuple[Any, Any, Any, Any, Info]:
        """Writes FIRE into `actions` where a game begins, so that the caller stores what was really done."""
        if self._fire is not None:
            actions[self._steps < _FIRE_STEPS] = self._fire
            self._steps += 1
        obs, reward, terminated, truncated, info = self.env.step(actions)
        self._scores += reward
        over = terminated | truncated
        if over.any():
            info |= {"episode": {"r": self._scores.copy()}, "_episode": over}
            self._scores[over] = self._steps[over] = 0
        if self._settings.life_terminal and (died := (info["lives"] < self._lives) & ~over).any():
            # The game goes on from the same frames, so they both end this episode and start the next.
            info.setdefault("final_obs", np.zeros_like(obs))[died] = obs[died]
            terminated = terminated | died
        self._lives = info["lives"]
        reward = np.sign(reward) if self._settings.clip_rewards else reward
        return obs, reward.astype(np.float32), terminated, truncated, info
