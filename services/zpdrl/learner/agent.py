"""The one agent. DQN, Double DQN and Rainbow are settings of its update."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from zpdrl.learner import losses
from zpdrl.learner.machine import device_for, dtype_for
from zpdrl.learner.networks import QNetwork
from zpdrl.learner.optimizer import Optimizer
from zpdrl.learner.settings import Settings

if TYPE_CHECKING:
    from zpdrl.client import Batch


class Agent:
    def __init__(self, settings: Settings, observations: spaces.Space[Any], actions: spaces.Space[Any]) -> None:
        assert isinstance(actions, spaces.Discrete)
        self.settings, self.device = settings, device_for(settings)
        self._actions, self._first_action = int(actions.n), int(actions.start)
        self._keys = list(observations.keys()) if isinstance(observations, spaces.Dict) else None
        parts = list(observations.values()) if isinstance(observations, spaces.Dict) else [observations]
        self.noise = torch.Generator(self.device)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.online, self.target = (
                QNetwork(settings, parts, self._actions, dtype_for(settings, self.device), self.noise).to(self.device)
                for _ in range(2)
            )
        self.optimizer = Optimizer(self.online, settings)
        self.target.requires_grad_(False)
        self.sync()

    def act(self, obs: Any, lanes: int, epsilon: float, rng: np.random.Generator) -> NDArray[np.int64]:
        """One epsilon-greedy action per lane."""
        explore, choice = rng.random((2, lanes))
        actions: NDArray[np.int64] = (choice * self._actions).astype(np.int64)
        if (greedy := explore >= epsilon).any():
            with torch.inference_mode():
                best = self.online.q_values(self.online(self._parts(obs))).argmax(1)
            np.copyto(actions, best.cpu().numpy(), where=greedy)
        return actions + self._first_action

    def learn(self, batches: Sequence["Batch"]) -> list[tuple[Tensor, Tensor]]:
        """One update per batch. Returns each one's loss, and the size of the error in each of its rows."""
        next_obs = [self._parts(batch.next_obs) for batch in batches]
        # The target network is frozen between syncs, so one pass serves all these updates.
        with torch.no_grad():
            targets = self.target([torch.cat(part) for part in zip(*next_obs, strict=True)]).chunk(len(batches))
        return [self._update(*arguments) for arguments in zip(batches, next_obs, targets, strict=True)]

    def _update(self, batch: "Batch", next_obs: list[Tensor], target: Tensor) -> tuple[Tensor, Tensor]:
        settings, online = self.settings, self.online
        action = self._tensor(batch.action.astype(np.int64) - self._first_action)
        reward, discount = self._tensor(batch.reward), self._tensor(batch.discount)
        with torch.no_grad():
            next_action = online.q_values(online(next_obs) if settings.double else target).argmax(1)

        output = online(self._parts(batch.obs))
        taken, following = losses.at(output, action), losses.at(target, next_action)
        if settings.atoms > 1:
            rows, errors = losses.categorical_q_learning(taken, following, online.support, reward, discount)
        else:
            rows, errors = losses.q_learning(taken, following, reward, discount, settings.loss == "huber")
        if settings.prioritized:
            rows = rows * self._tensor(batch.weight)
        if settings.margin_weight and batch.is_teacher.any():
            margin = losses.large_margin(
                online.q_values(output), action, self._tensor(batch.is_teacher), settings.margin
            )
            rows = rows.add(margin, alpha=settings.margin_weight)

        loss = rows.mean()
        self.optimizer.step(torch.autograd.grad(loss, self.optimizer.parameters))
        return loss.detach(), errors

    def sync(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def weights(self) -> dict[str, Tensor]:
        """A copy of the online network's exact weights."""
        return _copies(self.optimizer.weights)

    def state(self) -> dict[str, dict[str, Tensor]]:
        return {
            "online": self.weights(),
            "target": _copies(self.target.state_dict()),
            "optimizer": _copies(self.optimizer.state),
        }

    def restore(self, state: Mapping[str, Mapping[str, Tensor]]) -> None:
        self.optimizer.load(state["online"])
        self.target.load_state_dict(state["target"])
        for name, tensor in self.optimizer.state.items():
            tensor.copy_(state["optimizer"][name])

    def _parts(self, obs: Any) -> list[Tensor]:
        """Observations on the device, still in their own dtype: pixels travel as bytes."""
        return [self._tensor(obs)] if self._keys is None else [self._tensor(obs[key]) for key in self._keys]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def _copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", torch.float32, copy=True).contiguous() for name, tensor in tensors.items()}
