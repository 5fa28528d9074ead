"""The axis order of images, which differs between an environment, the registry and a policy."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first


def stored_space(lane: spaces.Space[Any], wrapped: spaces.Space[Any]) -> spaces.Space[Any]:
    """The layout in the registry, given one lane's space and that above the VecEnv wrappers.

    It is the environment's own, except that stacked grey frames go frames first, as Gymnasium and ALE stack them.
    """
    if isinstance(lane, spaces.Dict) and isinstance(wrapped, spaces.Dict):
        return spaces.Dict({key: stored_space(lane.get(key, part), part) for key, part in wrapped.items()})
    if not (is_channel_last(lane) and is_image_space(wrapped)):
        return wrapped
    assert lane.shape and wrapped.shape
    shape = wrapped.shape
    channels, *size = (shape[2], *shape[:2]) if is_channel_last(wrapped) else shape
    stacked_grey = lane.shape[2] == 1 < channels
    return spaces.Box(0, 255, (channels, *size) if stacked_grey else (*size, channels), np.uint8)


def is_channel_last(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and is_image_space(space) and not is_image_space_channels_first(space)


def rearrange(obs: Any, source: spaces.Space[Any], target: spaces.Space[Any]) -> Any:
    """A view of one observation, or a batch, with each image's channel axis where `target` has it."""
    if isinstance(source, spaces.Dict) and isinstance(target, spaces.Dict):
        return {key: rearrange(obs[key], source[key], target[key]) for key in source}
    if source.shape == target.shape:
        return obs
    assert source.shape and target.shape
    return np.moveaxis(obs, -1, -3) if source.shape[:2] == target.shape[1:] else np.moveaxis(obs, -3, -1)
