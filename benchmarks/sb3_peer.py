"""Stable-Baselines3's DQN with the network and settings of a zpdrl run."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack
from torch import nn

from zpdrl.learner.acceleration.machine import tuned_for
from zpdrl.learner.environments.lanes import make_lane
from zpdrl.learner.settings import Settings
from zpdrl.monitoring.allocator import keep_freed_memory
from zpdrl.teaching.sync import SyncRule


class Grid(BaseFeaturesExtractor):
    def __init__(self, space: Any) -> None:
        super().__init__(space, 16 * 8 * 8)
        self.convolution = nn.Conv2d(space.shape[-1], 16, 3)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        return self.convolution(obs.permute(0, 3, 1, 2)).relu_().flatten(1)


def ale_vector(lanes: int) -> VecEnv:
    """ALE's C++ vector environment, which zpdrl uses, behind Stable-Baselines3's interface."""
    from ale_py.vector_env import AtariVectorEnv

    ale = AtariVectorEnv("pong", lanes, num_threads=min(lanes, os.cpu_count() or 1), autoreset_mode="SameStep")

    class AleVecEnv(VecEnv):
        def reset(self) -> Any:
            return ale.reset(seed=0)[0]

        def step_async(self, actions: Any) -> None:
            ale.send(actions)

        def step_wait(self) -> Any:
            obs, reward, terminated, truncated, info = ale.recv()
            done = terminated | truncated
            infos = [{"terminal_observation": info["final_obs"][lane]} if done[lane] else {} for lane in range(lanes)]
            return obs, reward, done, infos

        def get_attr(self, *_: Any) -> list[None]:
            return [None] * lanes

        close = set_attr = env_method = env_is_wrapped = get_attr

    return AleVecEnv(lanes, ale.single_observation_space, ale.single_action_space)


def train(settings: Settings, vector: str, on_step: Callable[[int], None]) -> None:
    family, policy = settings.identity.family, {"optimizer_kwargs": {"fused": True}}
    if family != "atari":
        env = DummyVecEnv([partial(make_lane, settings)] * settings.lanes)
        grid = {"features_extractor_class": Grid, "net_arch": [settings.hidden]}
        policy |= grid if family == "grid" else {"net_arch": [settings.hidden] * 2}
    elif vector == "ale":
        env = ale_vector(settings.lanes)
    else:
        kind = SubprocVecEnv if vector == "subprocess" else DummyVecEnv
        env = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", settings.lanes, 0, vec_env_cls=kind), 4)
    model = DQN(
        "CnnPolicy" if family == "atari" else "MlpPolicy",
        env,
        learning_rate=settings.learning_rate,
        buffer_size=settings.capacity,
        learning_starts=settings.warmup,
        batch_size=settings.batch_size,
        train_freq=1,  # in ticks of all the lanes
        gradient_steps=settings.lanes // settings.update_every,
        target_update_interval=SyncRule.parse(settings.sync).period,
        exploration_initial_eps=float(settings.epsilon),
        exploration_final_eps=float(settings.epsilon),
        policy_kwargs=policy,
        device=settings.device,
        seed=0,
    )
    keep_freed_memory(256 << 20, largest_buffer=32 << 20)  # Its updates take new memory, and a captured one does not.
    with tuned_for(settings):  # zpdrl's threads and its setting for denormal numbers
        model.learn(10**9, lambda *_: on_step(model.num_timesteps) or True)
