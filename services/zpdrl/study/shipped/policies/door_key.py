"""Solves MiniGrid's DoorKey 5x5 from the agent's own view, with one action in ten at random.

The first room is a corridor of three cells with the key in it, and the door is in its east wall.
"""

import random
from typing import Any

import numpy as np

RANDOM_SHARE = 0.1
LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE, DONE = ACTIONS = range(7)
EAST, SOUTH, WEST, NORTH = range(4)
EMPTY, WALL, DOOR, KEY, GOAL = 1, 2, 4, 5, 8
OPEN = 0
# The agent's cell in its view, which shows what it carries, and the cell that it faces.
HERE, AHEAD = (3, 6), (3, 5)


def act(obs: dict[str, Any]) -> int:
    return random.choice(ACTIONS) if random.random() < RANDOM_SHARE else solve(obs)


def solve(obs: dict[str, Any]) -> int:
    things, states, facing = obs["image"][..., 0], obs["image"][..., 2], int(obs["direction"])

    def offset(thing: int) -> tuple[int, int] | None:
        """How far east and south it lies, if it is in sight."""
        for column, row in np.argwhere(things == thing):
            east, south = HERE[1] - row, column - HERE[0]
            for _ in range(facing):
                east, south = -south, east
            return east, south
        return None

    def go(direction: int, action: int = FORWARD) -> int:
        return (action, RIGHT, RIGHT, LEFT)[(direction - facing) % 4]

    door, key, goal = offset(DOOR), offset(KEY), offset(GOAL)
    is_open = door is not None and states[things == DOOR][0] == OPEN
    if things[AHEAD] == KEY:
        return PICK_UP
    if goal and (goal[0] == 0 or (goal[0] == 1 and not door)):  # past the door, or in it
        return go(EAST if goal[0] else SOUTH)
    if key and key != (0, 0) and not is_open:
        return go(SOUTH if key[1] > 0 else NORTH)
    if door and door[0] > 0 and (key or is_open):
        return go(SOUTH if door[1] > 0 else NORTH) if door[1] else go(EAST, FORWARD if is_open else TOGGLE)
    return RIGHT  # to look around
