"""The one Q-network. Dueling heads, noisy layers and distributional values are its options."""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from zpdrl.learner.environments.actions import NumberedActions
from zpdrl.learner.networks.features import FeatureNetwork
from zpdrl.learner.networks.layers import Linear, NoisyLinear
from zpdrl.learner.settings import QLearningSettings


class Head(nn.Module):
    """A hidden layer in the network's precision, then an output layer that is always in fp32."""

    def __init__(
        self, sizes: tuple[int, int, int], dtype: torch.dtype, noise: torch.Generator | None, norm: bool
    ) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(sizes[1]) if norm else nn.Identity()
        self.hidden = (NoisyLinear(*sizes[:2], noise) if noise else Linear(*sizes[:2])).to(dtype)
        self.output = NoisyLinear(*sizes[1:], noise) if noise else nn.Linear(*sizes[1:])

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.output(self.norm(self.hidden(features).float()).relu_())
        return output


class QNetwork(FeatureNetwork):
    """Maps observations to Q-values (row, action), or with atoms to log-odds (row, action, atom)."""

    support: Tensor
    action_table: Tensor

    def __init__(
        self,
        settings: QLearningSettings,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        dtype: torch.dtype = torch.float32,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(observation_space, settings.hidden, dtype, settings.padded, settings.network, settings.centred)
        actions = NumberedActions(action_space)
        self.actions, self.atoms = actions.count, settings.atoms
        noise = (generator or torch.Generator()) if settings.noisy else None

        def head(outputs: int) -> Head:
            return Head((self.feature_count, settings.hidden, outputs), dtype, noise, settings.layer_norm)

        self.advantage = head(self.actions * self.atoms)
        self.value = head(self.atoms) if settings.dueling else None
        support = torch.linspace(settings.v_min, settings.v_max, self.atoms)
        self.register_buffer("support", support, persistent=self.atoms > 1)
        self.register_buffer("action_table", torch.from_numpy(actions.table), persistent=False)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        features = self.features(inputs)
        output: Tensor = self.advantage(features)
        if self.atoms > 1:
            output = output.view(-1, self.actions, self.atoms)
        if self.value is not None:
            value = self.value(features)
            output = output - output.mean(1, keepdim=True) + (value.unsqueeze(1) if self.atoms > 1 else value)
        return output

    def q_values(self, output: Tensor) -> Tensor:
        return output.softmax(2) @ self.support if self.atoms > 1 else output

    def greedy(self, parts: Sequence[Tensor]) -> Tensor:
        """The number of each row's best action."""
        return self.q_values(self(self.inputs(parts))).argmax(1)

    def act(self, obs: Any) -> Tensor:
        return self.action_table[self.greedy(self.parts(obs))]
