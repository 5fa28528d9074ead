"""A trained policy, which needs no run, optimizer or registry."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import as_array
from zpdrl.learner.acceleration.machine import seeded
from zpdrl.learner.environments.observations import NetworkView
from zpdrl.learner.networks.tensors import as_tensors, load_into
from zpdrl.learner.settings import Settings
from zpdrl.learner.settings.agents import algorithm_class


class Policy:
    """Made by `load_policy`. It acts greedily, with no exploration and no noise."""

    def __init__(
        self,
        settings: Settings,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        weights: Mapping[str, Tensor],
        step: int = 0,
    ) -> None:
        self.settings, self.observation_space, self.action_space = settings, observation_space, action_space
        # The number of environment steps that it was trained for.
        self.step = step
        self.view, self._device = NetworkView(observation_space), torch.device("cpu")
        with seeded(0):  # so that its first weights, which are replaced at once, cost the caller no random number
            self.network: Any = algorithm_class(settings.agent).build_network(settings, self.view.space, action_space)
        load_into(self.network, weights)
        self.network.requires_grad_(False).eval()

    def to(self, device: str | torch.device) -> Self:
        self._device = torch.device(device)
        self.network.to(self._device)
        return self

    def act(self, obs: Any) -> Any:
        """The action for one observation, both as the environment has them."""
        try:
            batch = _batch_of_one(self.view.convert(obs) if self.view.convert else obs, self.view.space)
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidArgumentError(
                f"The policy takes one observation of {self.observation_space}, and can't read this one ({error}). "
                "Pass it as the environment of the run returns it, with the same wrappers."
            ) from None
        action = self.act_batch(batch)[0]
        return int(action) if isinstance(self.action_space, spaces.Discrete) else action

    def act_batch(self, obs: Any) -> NDArray[Any]:
        """An action for each row of an array or a dict of arrays. A Tuple is flat, as FlattenObservation has it."""
        with torch.no_grad():
            return as_array(self.network.act(as_tensors(obs, self._device)))


def _batch_of_one(obs: Any, space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _batch_of_one(obs[key], part) for key, part in space.items()}
    array = as_array(obs)
    if array.shape != space.shape:
        raise ValueError(f"it has the shape {array.shape}")
    with np.errstate(invalid="ignore"):
        cast = array.astype(space.dtype)
    if np.isnan(array).any() or (space.dtype.kind != "f" and not np.array_equal(cast, array)):
        raise ValueError(f"it has NaN, or values that {space.dtype} can't hold")
    if not isinstance(space, spaces.Box) and cast[()] not in space:
        raise ValueError(f"{array} is outside that space")
    return cast[None]
