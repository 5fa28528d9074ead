"""The one agent. DQN, Double DQN and Rainbow are settings of its update."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from zpdrl.learner import losses
from zpdrl.learner.actions import NumberedActions
from zpdrl.learner.capture import called_with_arrays
from zpdrl.learner.machine import captures, device_for, dtype_for
from zpdrl.learner.networks import QNetwork
from zpdrl.learner.optimizer import Optimizer
from zpdrl.learner.overlap import UpdateStream
from zpdrl.learner.settings import Settings

if TYPE_CHECKING:
    from zpdrl.client import Batch


class Agent:
    def __init__(self, settings: Settings, observations: spaces.Space[Any], actions: spaces.Space[Any]) -> None:
        self.settings, self.device = settings, device_for(settings)
        self._actions = NumberedActions(actions)
        self._keys = list(observations.keys()) if isinstance(observations, spaces.Dict) else None
        parts = list(observations.values()) if isinstance(observations, spaces.Dict) else [observations]
        dtype, capture = dtype_for(settings, self.device), captures(settings, self.device)
        # One for each network, as they may run at the same time.
        self._noise = [torch.Generator(self.device) for _ in range(2 + settings.overlap)]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.online, self.target, *spare = (
                QNetwork(settings, parts, self._actions.count, dtype, noise).to(self.device) for noise in self._noise
            )
        self.optimizer = Optimizer(self.online, settings)
        self.target.requires_grad_(False)
        # Beside running updates, actions come from the weights as they were when those began.
        self.actor = spare[0].requires_grad_(False) if spare else self.online
        self._updates = UpdateStream(self.device if settings.overlap else None)
        self._loss_sum, self._losses, self._errors = torch.zeros((), device=self.device), 0, torch.zeros(0)
        self._choose = called_with_arrays(self._greedy, self.device, self._noise[2:] or self._noise[:1], capture)
        self._descend = called_with_arrays(self._update, self.device, self._noise[:2], capture)
        self.sync()

    def seed_noise(self, seed: int) -> None:
        for offset, generator in enumerate(self._noise):
            generator.manual_seed(seed + offset)

    def act(self, obs: Any, lanes: int, epsilon: float, rng: np.random.Generator) -> NDArray[Any]:
        """One epsilon-greedy action per lane."""
        # In lists, because NumPy's cost for each call is a large part of a small network's action.
        explore, choices = rng.random((2, lanes)).tolist()
        actions = self._choose(self._parts(obs)).tolist() if max(explore) >= epsilon else [0] * lanes
        for lane in range(lanes):
            actions[lane] = int(choices[lane] * self._actions.count) if explore[lane] < epsilon else actions[lane]
        return self._actions.at(actions)

    def _greedy(self, parts: list[Tensor]) -> Tensor:
        with torch.no_grad():
            return self.actor.q_values(self.actor(self.actor.inputs(parts))).argmax(1)

    def learn(self, batches: Sequence["Batch"], imitation: float = 1.0) -> None:
        """Start one update per batch, with that part of the margin loss. Whatever reads the outcome waits for it."""
        self._settle()
        with self._updates.running():
            for batch in batches:
                imitated = batch.is_teacher * np.float32(imitation * self.settings.margin_weight)
                columns = [self._actions.numbers(batch.action), batch.reward, batch.discount, batch.weight, imitated]
                self._errors = self._descend([*columns, *self._parts(batch.obs), *self._parts(batch.next_obs)])
        self._losses += len(batches)

    def _update(self, tensors: list[Tensor]) -> Tensor:
        """One step of descent, on any device, captured or not. Returns the size of each row's error."""
        settings, online = self.settings, self.online
        action, reward, discount, weight, imitated, *parts = tensors
        obs, next_obs = online.inputs(parts[: len(parts) // 2]), online.inputs(parts[len(parts) // 2 :])
        with torch.no_grad():
            target = self.target(next_obs)
            next_action = online.q_values(online(next_obs) if settings.double else target).argmax(1)

        output = online(obs)
        taken, following = losses.at(output, action), losses.at(target, next_action)
        if settings.atoms > 1:
            rows, errors = losses.categorical_q_learning(taken, following, online.support, reward, discount)
        else:
            rows, errors = losses.q_learning(taken, following, reward, discount, settings.loss == "huber")
        if settings.prioritized:
            rows = rows * weight
        if settings.teacher and settings.margin_weight:
            rows = rows + losses.large_margin(online.q_values(output), action, imitated, settings.margin)

        loss = rows.mean()
        self.optimizer.step(torch.autograd.grad(loss, self.optimizer.parameters))
        self._loss_sum += loss.detach()
        return errors

    def _settle(self) -> None:
        """Wait for the running updates, and act by their weights from now on."""
        self._updates.wait()
        if self.actor is not self.online:
            self.actor.copy_from(self.online)

    def errors(self) -> NDArray[np.float32]:
        """The size of the error in each row of the last batch."""
        self._updates.wait()
        return self._errors.cpu().numpy().copy()

    def mean_loss(self) -> float | None:
        """Of the updates since the last call."""
        self._updates.wait()
        total, count, self._losses = self._loss_sum.item(), self._losses, 0
        self._loss_sum.zero_()
        return total / count if count else None

    def sync(self) -> None:
        self._settle()
        self.target.copy_from(self.online)

    def move_atoms(self, low: float, high: float) -> None:
        """Spreads the atoms over another range. That stretches all values alike, so no greedy action changes."""
        self._updates.wait()
        for network in (self.online, self.target, self.actor):
            network.support.copy_(torch.linspace(low, high, self.settings.atoms))

    def weights(self) -> dict[str, Tensor]:
        """A copy of the online network's exact weights."""
        self._updates.wait()
        return _copies(self.optimizer.weights)

    def load(self, weights: Mapping[str, Tensor]) -> None:
        self._updates.wait()
        self.optimizer.load(weights)
        self._settle()

    def state(self) -> dict[str, dict[str, Tensor]]:
        return {
            "online": self.weights(),
            "target": _copies(self.target.state_dict()),
            "optimizer": _copies(self.optimizer.state),
        }

    def restore(self, state: Mapping[str, Mapping[str, Tensor]]) -> None:
        self.load(state["online"])
        self.target.load_state_dict(state["target"])
        for name, tensor in self.optimizer.state.items():
            tensor.copy_(state["optimizer"][name])

    def _parts(self, obs: Any) -> list[NDArray[Any]]:
        return [obs] if self._keys is None else [obs[key] for key in self._keys]


def _copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", torch.float32, copy=True).contiguous() for name, tensor in tensors.items()}
