"""Q-learning. DQN, Double DQN and Rainbow are settings of its one update."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

from zpdrl.adapters.imitation import imitation_loss
from zpdrl.client import Batch, Steps
from zpdrl.learner.acceleration.capture import called_with_arrays
from zpdrl.learner.acceleration.machine import captures, dtype_for, seeded
from zpdrl.learner.acceleration.overlap import UpdateStream
from zpdrl.learner.algorithms import losses
from zpdrl.learner.algorithms.base import Algorithm
from zpdrl.learner.algorithms.flat_weights import FlatWeights
from zpdrl.learner.algorithms.optimizer import Optimizer
from zpdrl.learner.algorithms.value_range import ValueRange
from zpdrl.learner.environments.actions import NumberedActions
from zpdrl.learner.networks.q_network import QNetwork
from zpdrl.learner.networks.tensors import Sections, Weights, copies, load_into
from zpdrl.learner.settings import QLearningSettings


class Rows(NamedTuple):
    """A batch on the device. Observations are in their parts, and actions are numbered."""

    action: Tensor
    reward: Tensor
    discount: Tensor
    weight: Tensor
    imitation: Tensor
    obs: list[Tensor]
    next_obs: list[Tensor]


class QLearning(Algorithm[QLearningSettings]):
    settings_class = QLearningSettings
    network: QNetwork

    def __init__(
        self, settings: QLearningSettings, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
    ) -> None:
        super().__init__(settings, observation_space, action_space)
        device, self._actions = self.device, NumberedActions(action_space)
        self._epsilon, self._margin_decay = settings.schedule("epsilon"), settings.schedule("margin_decay")
        self._rate_decay, self._rate_factor = settings.schedule("learning_rate_decay"), 1.0
        self._value_range = ValueRange(settings) if settings.atoms > 1 else None
        # One for each network, as they may run at the same time.
        self._noise = [torch.Generator(device) for _ in range(2 + settings.overlap)]
        with seeded(settings.seed):
            self.network, self.target, *spare = (
                QNetwork(settings, self.observation_space, action_space, dtype_for(settings, device), noise).to(device)
                for noise in self._noise
            )
        self._weights, self._target_weights = FlatWeights(self.network), FlatWeights(self.target)
        self.optimizer = Optimizer(self._weights, settings)
        self._part_count = len(self.network.parts(self.observation_space))
        self.target.requires_grad_(False)
        # Beside running updates, actions come from the weights as they were when those began.
        self.actor = spare[0].requires_grad_(False) if spare else self.network
        self._stream, self._has_acted = UpdateStream(device if settings.overlap else None), True
        self._loss_sum, self._loss_count, self._errors = torch.zeros((), device=device), 0, torch.zeros(0)
        capture = captures(settings, device)
        self._greedy = called_with_arrays(self._choose, device, self._noise[2:] or self._noise[:1], capture)
        self._step = called_with_arrays(self._descend, device, self._noise[:2], capture)
        self._copy_to_target()

    @classmethod
    def build_network(
        cls, settings: QLearningSettings, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
    ) -> QNetwork:
        return QNetwork(settings, observation_space, action_space)

    def act(self, obs: Any, step: int, rng: np.random.Generator) -> NDArray[Any]:
        """Epsilon-greedy."""
        parts, epsilon, self._has_acted = self.network.parts(obs), self._epsilon_at(step), True
        lanes = len(parts[0])
        # In lists, because NumPy's cost for each call is a large part of a small network's action.
        explore, choices = rng.random((2, lanes)).tolist()
        numbers = self._greedy(parts).tolist() if max(explore) >= epsilon else [0] * lanes
        for lane in range(lanes):
            numbers[lane] = int(choices[lane] * self._actions.count) if explore[lane] < epsilon else numbers[lane]
        return self._actions.at(numbers)

    def _choose(self, parts: list[Tensor]) -> Tensor:
        with torch.no_grad():
            return self.actor.greedy(parts)

    def _epsilon_at(self, step: int) -> float:
        return 1.0 if step < self.settings.warmup and not self.settings.start_from else self._epsilon(step)

    def update(self, batch: Batch, step: int) -> None:
        """It may still be running when this returns. Whatever reads its outcome waits for it."""
        if self._has_acted:
            self._settle()
        imitated = batch.imitation
        if self.settings.teacher and self.settings.imitation == "margin":
            imitated = imitated * np.float32(self._margin_decay(step) * self.settings.margin_weight)
        columns = [self._actions.numbers(batch.action), batch.reward, batch.discount, batch.weight, imitated]
        with self._stream:
            if (factor := self._rate_decay(step)) != self._rate_factor:
                self.optimizer.learning_rate.fill_(factor * self.settings.learning_rate)
                self._rate_factor = factor
            self._errors = self._step([*columns, *self.network.parts(batch.obs), *self.network.parts(batch.next_obs)])
        self._loss_count += 1

    def _descend(self, tensors: list[Tensor]) -> Tensor:
        """One step of descent, on any device, captured or not. Returns the size of each row's error."""
        action, reward, discount, weight, imitated, *parts = tensors
        obs, next_obs = parts[: self._part_count], parts[self._part_count :]
        loss, errors = self._loss(Rows(action, reward, discount, weight, imitated, obs, next_obs))
        # A user's network may have weights that it does not use.
        self.optimizer.step(torch.autograd.grad(loss, self._weights.parameters, materialize_grads=True))
        if self.settings.target_rate:
            self._target_weights.vector.lerp_(self._weights.vector, self.settings.target_rate)
            self._target_weights.round()
        self._loss_sum += loss.detach()
        return errors

    def _loss(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The batch's loss, and the size of each row's error."""
        settings, online, reward = self.settings, self.network, rows.reward
        obs, next_obs = online.inputs(rows.obs), online.inputs(rows.next_obs)
        with torch.no_grad():
            target = self.target(next_obs)
            if settings.munchausen:
                reward = reward + losses.munchausen_bonus(self.target(obs), rows.action, settings.munchausen)
                following = losses.soft_value(target)
            else:
                next_action = online.q_values(online(next_obs) if settings.double else target).argmax(1)
                following = losses.at(target, next_action)

        output = online(obs)
        taken = losses.at(output, rows.action)
        if settings.atoms > 1:
            each, errors = losses.categorical_q_learning(taken, following, online.support, reward, rows.discount)
        else:
            each, errors = losses.q_learning(taken, following, reward, rows.discount, settings.loss == "huber")
        if settings.prioritized or settings.teacher:
            each = each * rows.weight
        if not settings.teacher:
            return each.mean(), errors
        if settings.imitation == "margin":
            margins = losses.large_margin(online.q_values(output), rows.action, rows.imitation, settings.margin)
            return (each + margins).mean(), errors
        return each.mean() + imitation_loss(online.q_values(output), rows.action, rows.imitation), errors

    def sync(self) -> None:
        """A target that is a moving average takes only what is not trained, such as a user's batch statistics."""
        if self.settings.target_rate:
            self._stream.wait()
            self.target.copy_buffers_from(self.network)
        else:
            self._copy_to_target()

    def _copy_to_target(self) -> None:
        self._settle()
        self.target.copy_from(self.network)
        self._target_weights.vector.copy_(self._weights.vector)

    def _settle(self) -> None:
        """Waits for the running updates, and acts by their weights from now on."""
        self._stream.wait()
        self._has_acted = False
        if self.actor is not self.network:
            self.actor.copy_from(self.network)

    def preview(self, teacher_steps: Iterator[Steps]) -> None:
        if self._value_range:
            for steps in teacher_steps:
                self._cover(self._value_range, steps.lane.tolist(), steps.reward, steps.terminated)
            self._value_range.restart()

    def observe(self, reward: NDArray[Any], terminated: NDArray[np.bool_]) -> None:
        if self._value_range:
            self._cover(self._value_range, range(len(reward)), reward, terminated)

    def _cover(self, ends: ValueRange, lanes: Sequence[int], reward: NDArray[Any], terminated: NDArray[Any]) -> None:
        """Spreads the atoms if the returns outgrow them. That stretches all values alike, so no action changes."""
        if ends.cover(lanes, reward.tolist(), terminated.tolist()):
            self._stream.wait()
            for network in (self.network, self.target, self.actor):
                network.support.copy_(torch.linspace(ends.low, ends.high, self.settings.atoms))

    def priorities(self) -> NDArray[np.float32]:
        self._stream.wait()
        return self._errors.cpu().numpy().copy()

    def progress(self, step: int) -> dict[str, float | None]:
        """The loss is the mean of the updates since the last call."""
        self._stream.wait()
        total, count, self._loss_count = self._loss_sum.item(), self._loss_count, 0
        self._loss_sum.zero_()
        return {"loss": total / count if count else None, "epsilon": self._epsilon_at(step)}

    def seed(self, seed: int) -> None:
        super().seed(seed)
        for offset, generator in enumerate(self._noise):
            generator.manual_seed(seed + offset)

    def weights(self) -> Weights:
        """The exact ones, of which a network in bf16 has roundings."""
        self._stream.wait()
        return copies(self.network.state_dict() | self._weights.named)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self._stream.wait()
        super().load_weights(weights)
        self._weights.load(weights)
        if self._value_range:
            self._value_range.low, self._value_range.high = self.network.support[[0, -1]].tolist()
        self._copy_to_target()

    def state_dict(self) -> Sections:
        return {
            "online": self.weights(),
            "target": copies(self.target.state_dict() | self._target_weights.named),
            "optimizer": copies(self.optimizer.state),
        }

    def load_state_dict(self, state: Sections) -> None:
        self.load_weights(state["online"])
        load_into(self.target, state["target"])
        self._target_weights.load(state["target"])
        for name, tensor in self.optimizer.state.items():
            tensor.copy_(state["optimizer"][name])
