"""Optimal play of Taxi, by value iteration on the environment's own table of transitions."""

from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np


def act(obs: int) -> int:
    return _best_actions()[obs]


@cache
def _best_actions() -> list[int]:
    taxi: Any = gym.make("Taxi-v4").unwrapped
    # Each action has one outcome: its probability, the next state, the reward and whether the episode ends.
    outcomes = np.array([[taxi.P[state][action][0] for action in taxi.P[state]] for state in taxi.P], int)
    _, next_state, reward, ends = outcomes.transpose(2, 0, 1)
    values = np.zeros_like(reward)
    for _ in taxi.P:  # no shortest path visits a state twice
        values = reward + (1 - ends) * values.max(1)[next_state]
    return [int(action) for action in values.argmax(1)]
