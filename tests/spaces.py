"""Environments with any spaces, and one that writes every observation into the same memory."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Sampling(gym.Env):
    """Shows random values for five steps."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.count += 1
        return self.observation_space.sample(), 1.0, self.count == 5, False, {}


class Reusing(gym.Env):
    """Counts from 0 to 5 in one array."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.shown = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.shown[:] = 0
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        return self.shown, 1.0, False, bool(self.shown[0] == 5), {}


def assert_counts_up(registry, name):
    (steps,) = registry.read(name)
    assert steps.truncated.any()
    np.testing.assert_array_equal(steps.next_obs, steps.obs + 1)


gym.register("Reusing-v0", Reusing)
