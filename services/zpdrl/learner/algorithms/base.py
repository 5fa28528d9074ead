"""What the training loop asks of an algorithm. An algorithm knows nothing of folders, signals or the registry."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from zpdrl.client import Batch, Steps
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.acceleration.machine import device_for
from zpdrl.learner.algorithms.attributes import load_attributes, save_attributes
from zpdrl.learner.environments.observations import NetworkView
from zpdrl.learner.networks.tensors import Sections, Weights, as_tensors, copies, load_into
from zpdrl.learner.policies.policy import Policy
from zpdrl.learner.settings import Settings

S = TypeVar("S", bound=Settings)


class Algorithm(ABC, Generic[S]):
    """A subclass sets `network` in its `__init__`, and has `build_network`, `act` and `update`. The rest is optional.

    `step` is always the number of environment steps so far, over all lanes.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    # The policy's network, as it is being trained.
    network: nn.Module

    def __init__(self, settings: S, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
        self.settings, self.device, self.action_space = settings, device_for(settings), action_space
        self._environments_own_space = observation_space
        # One array or a dict of arrays, as `act` and `update` get observations.
        self.observation_space: spaces.Space[Any] = NetworkView(observation_space).space

    @classmethod
    @abstractmethod
    def build_network(
        cls, settings: S, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
    ) -> nn.Module:
        """An untrained policy network. Its method `act` maps a batch of observations to the actions to take."""

    @abstractmethod
    def act(self, obs: Any, step: int, rng: np.random.Generator) -> NDArray[Any]:
        """One action for each lane's observation, with exploration."""

    @abstractmethod
    def update(self, batch: Batch, step: int) -> None:
        """Learns from one batch."""

    def sync(self) -> None:
        """Copies the network to its target, if there is one."""

    def preview(self, teacher_steps: Iterator[Steps]) -> None:
        """Before a student's first update, it may look at some steps of its teacher's best snapshot."""

    def observe(self, reward: NDArray[Any], terminated: NDArray[np.bool_]) -> None:
        """Sees what each lane's last step gave."""

    def priorities(self) -> NDArray[np.float32]:
        """For prioritized replay: one for each row of the last batch."""
        raise InvalidArgumentError(f"{type(self).__name__} gives no priorities. Use prioritized=false.")

    def progress(self, step: int) -> dict[str, float | None]:
        """Numbers for the run's log, such as the loss."""
        return {}

    def seed(self, seed: int) -> None:
        """Called at the start and at each resume, so that a resumed run does not repeat its first random numbers."""
        torch.manual_seed(seed)

    def tensors(self, arrays: Any) -> Any:
        """An array, or a dict of them, on this algorithm's device."""
        return as_tensors(arrays, self.device)

    def weights(self) -> Weights:
        """A copy of the policy network's."""
        return copies(self.network.state_dict())

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        load_into(self.network, weights)

    def policy(self, step: int = 0) -> Policy:
        """The present policy, apart from the training that goes on."""
        weights = self.weights()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise DivergedError(step)
        return Policy(self.settings, self._environments_own_space, self.action_space, weights, step)

    def state_dict(self) -> Sections:
        """All that a resume needs. By default, each attribute that is a number, a tensor, or has a `state_dict`."""
        return save_attributes(self)

    def load_state_dict(self, state: Sections) -> None:
        load_attributes(self, state)


class DivergedError(FailedPreconditionError):
    def __init__(self, step: int) -> None:
        super().__init__(f"The loss became nan or inf by step {step:,}. Lower learning_rate, or scale the inputs.")
