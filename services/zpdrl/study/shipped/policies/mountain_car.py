"""Solves MountainCar by pushing the way that the car is rolling, which adds energy at every step."""

from collections.abc import Sequence

LEFT, RIGHT = 0, 2


def act(obs: Sequence[float]) -> int:
    _position, velocity = obs
    return RIGHT if velocity > 0 else LEFT
