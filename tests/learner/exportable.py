"""A user's networks and algorithm, of which some can't be exported, and policies with untrained weights."""

import torch
from torch import nn

from zpdrl.learner import Algorithm, Policy
from zpdrl.learner.acceleration.machine import seeded
from zpdrl.learner.environments.lanes import make_lanes, own_spaces
from zpdrl.learner.environments.observations import NetworkView
from zpdrl.learner.settings import resolve
from zpdrl.learner.settings.agents import algorithm_class


def untrained(observation_space=None, action_space=None, **overrides):
    settings = resolve({"env": "CartPole-v1"} | overrides)
    own = own_spaces(settings, make_lanes(settings, 1))
    observation_space, action_space = observation_space or own[0], action_space or own[1]
    with seeded(1):
        network = algorithm_class(settings.agent).build_network(
            settings, NetworkView(observation_space).space, action_space
        )
    # Without biases the actions follow the observations.
    weights = {name: each * (0 if name.endswith("bias") else 1) for name, each in network.state_dict().items()}
    return Policy(settings, observation_space, action_space, weights)


class Normalised(nn.Sequential):
    def __init__(self, space):
        super().__init__(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh())

    def forward(self, x):
        return super().forward(x.reshape(len(x), -1))


class Branching(nn.Identity):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Mistranslated(nn.Identity):
    def forward(self, x):
        return x.flip(1) if torch.compiler.is_exporting() else x


class _Logits(nn.Linear):
    def act(self, obs):
        return self(obs).max(1).indices


class _Torques(nn.Linear):
    def act(self, obs):
        return self(obs).tanh()


class _NearTie(nn.Linear):
    """Rounding favours one action in PyTorch, and the other in the export."""

    def act(self, obs):
        nudge = torch.tensor([0, 1e-5] if torch.compiler.is_exporting() else [1e-5, 0])
        return (self(obs)[:, :1] + nudge).argmax(1)


class Own(Algorithm):
    head = _Logits
    act = update = None

    @classmethod
    def build_network(cls, settings, observation_space, action_space):
        return cls.head(4, 2)


class Continuous(Own):
    head = _Torques


class Undecided(Own):
    head = _NearTie
