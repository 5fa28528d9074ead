"""Observations as a network takes them, and which kind of network they need."""

from functools import partial
from typing import Any, Literal

from gymnasium import spaces

from zpdrl.client.environments.spaces import Flattening, parts_of
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.pictures import family_of_shape

Family = Literal["vector", "grid", "pixels", "atari"]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class NetworkView:
    """One array, or a dict of arrays. Text is left out, and any other nesting is flattened."""

    def __init__(self, own: spaces.Space[Any]) -> None:
        parts = dict(parts_of(own))
        if not parts:
            raise InvalidArgumentError("The observations are only text. Turn them into numbers with a wrapper.")
        self.space: Any = own
        # From one observation of the environment's own to one of `space`. None where they are the same.
        self.convert: Any = None
        if not all(isinstance(part, ARRAY_SPACES) for part in parts.values()):
            if not own.is_np_flattenable:
                raise InvalidArgumentError(f"The observations are {own}. Give them a fixed size with a wrapper.")
            self.space, self.convert = spaces.flatten_space(own), partial(spaces.flatten, own)
        elif isinstance(own, spaces.Dict) and all(len(path) == 1 for path in parts):
            if len(parts) < len(own):
                self.space = spaces.Dict([(str(key), part) for (key,), part in parts.items()])
                self.convert = lambda obs: {key: obs[key] for key in self.space}
        elif not isinstance(own, ARRAY_SPACES):
            flattening = Flattening("obs", own)
            self.space, self.convert = flattening.flat_space, flattening.flatten


def family_of(space: spaces.Space[Any]) -> Family:
    """Whether observations are pictures, small grids of channels, or just numbers. A dict goes by its largest."""
    if isinstance(space, spaces.Dict):
        families = {family_of(part) for part in space.values()}
        return "pixels" if "pixels" in families else "grid" if "grid" in families else "vector"
    return family_of_shape(space.shape) if isinstance(space, spaces.Box) else "vector"
