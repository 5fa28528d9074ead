"""Saves an episode's last observation from a reset that writes into the same array.

A vector environment that resets in the step that ends an episode keeps that observation without copying it.
"""

import sys
from copy import deepcopy
from typing import Any


def protect_last_observations(lane: Any) -> None:
    """Changes a lane in place, because its vector environment and its user already hold it."""
    if not isinstance(lane.step, _CopyingStep):
        lane.step = _CopyingStep(lane)


def callers_lane() -> Any:
    """For a function that was set on a worker's lane as `zpdrl_visit`, and which the worker calls.

    No call of a vector environment hands a lane in another process to outside code.
    """
    lane = next(each for each in sys._getframe(2).f_locals.values() if hasattr(each, "zpdrl_visit"))
    del lane.zpdrl_visit
    return lane


def protect_lanes(env: Any) -> None:
    """Of a Gymnasium vector environment without its wrappers."""
    if hasattr(env, "envs"):
        for lane in env.envs:
            protect_last_observations(lane)
    elif hasattr(env, "env_fns"):
        env.set_attr("zpdrl_visit", _protect_callers_lane)
        env.call("zpdrl_visit")


def _protect_callers_lane() -> None:
    protect_last_observations(callers_lane())


class _CopyingStep:
    def __init__(self, lane: Any) -> None:
        # The lane and not its bound method, which would lead back here once it has been pickled.
        self._lane, self._own_step = lane, vars(lane).get("step")

    def __call__(self, action: Any) -> Any:
        result = self._own_step(action) if self._own_step else type(self._lane).step(self._lane, action)
        return (deepcopy(result[0]), *result[1:]) if result[2] or result[3] else result
