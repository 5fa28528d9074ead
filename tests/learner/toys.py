"""Environments that a working agent masters in a few hundred updates."""

import json
from dataclasses import asdict

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LENGTH = 5


class Echo(gym.Env):
    """Shows a bit, and pays 1 for answering with it. Actions are 3 and 4. A perfect episode scores LENGTH."""

    def __init__(self, kind):
        self.kind, self.action_space = kind, spaces.Discrete(2, start=3)
        self.observation_space = {
            "discrete": spaces.Discrete(2, start=7),
            "picture": spaces.Box(0, 255, (36, 36, 3), np.uint8),
            "dict": spaces.Dict(bit=spaces.MultiBinary(1), episode=spaces.Box(0, 1, (1,)), step=spaces.Discrete(6)),
        }[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.steps = self.np_random.random(1, np.float32), 0
        return self.show(), {}

    def step(self, action):
        assert action in self.action_space
        reward, self.steps = float(action == 3 + self.bit), self.steps + 1
        return self.show(), reward, self.steps == LENGTH, False, {}

    def show(self):
        self.bit = int(self.np_random.integers(2))
        if self.kind == "picture":
            return np.full((36, 36, 3), [255 * self.bit, 255 - 255 * self.bit, 0], np.uint8)
        if self.kind == "dict":
            return {"bit": np.array([self.bit], np.int8), "episode": self.episode, "step": self.steps}
        return 7 + self.bit


for kind in ("discrete", "picture", "dict"):
    gym.register(f"Echo-{kind}-v0", Echo, kwargs={"kind": kind})


def echo(kind="discrete", **overrides):
    """Overrides for a short run."""
    return {
        "env": f"tests.learner.toys:Echo-{kind}-v0",
        "steps": 600,
        "warmup": 100,
        "update_every": 4,
        "batch_size": 32,
        "hidden": 32,
        "gamma": 0.5,
        "learning_rate": 0.01,
        "epsilon": "0:1,80%:0",
        "sync": "fixed:100",
        "v_min": 0,
        "v_max": 2,
        "log_every": 100,
        "eval_every": 300,
        "eval_epsilon": 0,
        "threads": 1,
    } | overrides


def as_first_released(settings):
    """A run's settings as version 0.1.0 stored them."""
    later = {"recipe", "margin_decay", "pretrain", "layer_norm", "capture", "overlap", "allow_different", "keep_replay"}
    later |= {"env_args", "wrappers", "network", "start_from", "schedule_steps", "learning_rate_decay"}
    later |= {"zone_steps", "fading", "munchausen", "target_rate", "imitation", "weight_decay"}
    return json.dumps({key: value for key, value in asdict(settings).items() if key not in later})
