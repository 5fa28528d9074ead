"""A stochastic teacher for Acrobot: Stable-Baselines3's PPO with its default settings, trained on first use."""

from functools import cache
from typing import Any

STEPS, SEED = 30_000, 1000


def act(obs: Any) -> Any:
    action, _ = _model().predict(obs, deterministic=False)
    return action


@cache
def _model() -> Any:
    # Here, so that planning the study needs neither of them.
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)  # the same sums on any number of cores
    return PPO("MlpPolicy", "Acrobot-v1", seed=SEED, device="cpu").learn(STEPS)
