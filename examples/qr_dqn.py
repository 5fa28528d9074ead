"""A new algorithm for `zpdrl train` in one file: QR-DQN (Dabney et al., 2018), for observations that are vectors.

zpdrl train CartPole-v1 --agent examples/qr_dqn.py:QRDQN --steps 20000 --set quantiles=16
"""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from zpdrl.adapters.imitation import imitation_loss
from zpdrl.learner import Algorithm
from zpdrl.learner.settings import Settings
from zpdrl.settings import Positive, PositiveCount


@dataclass(frozen=True, kw_only=True)
class QRSettings(Settings):
    quantiles: PositiveCount = 8
    learning_rate: Positive = 1e-3
    epsilon: str = "0:1,10%:0.05"

    NETWORK = Settings.NETWORK | {"quantiles"}
    SCHEDULES = Settings.SCHEDULES | {"epsilon"}


class QuantileNetwork(nn.Sequential):
    """Maps observations to quantiles of the return: (row, action, quantile)."""

    def __init__(self, inputs, actions, quantiles):
        hidden = nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
        super().__init__(*hidden, nn.Linear(128, actions * quantiles), nn.Unflatten(1, (actions, quantiles)))

    def act(self, obs):
        return self(obs.float()).mean(2).argmax(1)


class QRDQN(Algorithm):
    settings_class = QRSettings

    @classmethod
    def build_network(cls, settings, observation_space, action_space):
        return QuantileNetwork(observation_space.shape[0], int(action_space.n), settings.quantiles)

    def __init__(self, settings, observation_space, action_space):
        super().__init__(settings, observation_space, action_space)
        self.network = self.build_network(settings, self.observation_space, action_space).to(self.device)
        self.target = deepcopy(self.network)
        self.optimizer = torch.optim.Adam(self.network.parameters(), settings.learning_rate)
        self.levels = (torch.arange(settings.quantiles, device=self.device) + 0.5) / settings.quantiles
        self.epsilon = settings.schedule("epsilon")

    def act(self, obs, step, rng):
        with torch.no_grad():
            greedy = self.network.act(self.tensors(obs)).cpu().numpy()
        explores = rng.random(len(greedy)) < self.epsilon(step)
        return np.where(explores, rng.integers(self.action_space.n, size=len(greedy)), greedy)

    def update(self, batch, step):
        obs, next_obs = self.tensors(batch.obs).float(), self.tensors(batch.next_obs).float()
        action, reward, discount = map(self.tensors, (batch.action, batch.reward, batch.discount))
        rows = torch.arange(len(batch))
        with torch.no_grad():
            following = self.target(next_obs)[rows, self.network.act(next_obs)]
            target = reward[:, None] + discount[:, None] * following

        quantiles = self.network(obs)
        errors = target[:, None, :] - quantiles[rows, action][:, :, None]
        huber = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        each = ((self.levels[:, None] - (errors < 0).float()).abs() * huber).mean((1, 2))
        loss = (each * self.tensors(batch.weight)).mean()
        loss += imitation_loss(quantiles.mean(2), batch.action, batch.imitation)

        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def sync(self):
        self.target.load_state_dict(self.network.state_dict())
