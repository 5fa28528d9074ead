"""The one Q-network. Dueling heads, noisy layers and distributional values are its options."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from zpdrl.learner.encoders import Picture, encoder_for
from zpdrl.learner.settings import Settings

NOISE_SIGMA = 0.5
_LARGE_LAYER = 1 << 20


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`functional.linear`, with a large fp32 product on a CPU written as a convolution.

    That goes to oneDNN, which on AMD cores is twice as fast as MKL's product. The weights take the picture's place,
    because oneDNN rearranges the filters at every call.
    """
    if not (x.is_cpu and x.dtype == torch.float32 and weight.numel() >= _LARGE_LAYER):
        return functional.linear(x, weight, bias)
    picture, filters = weight.view(1, len(weight), 1, -1), x.reshape(len(x), 1, 1, -1)
    product = functional.conv2d(picture.permute(0, 3, 1, 2), filters.permute(0, 3, 1, 2))
    return product.view(len(x), -1).contiguous() + bias


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class NoisyLinear(Linear):
    """A linear layer with factorised Gaussian noise, drawn anew at each call and left out in evaluation mode."""

    def __init__(self, inputs: int, outputs: int, generator: torch.Generator) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), NOISE_SIGMA / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), NOISE_SIGMA / math.sqrt(inputs)))
        self.generator = generator

    def forward(self, x: Tensor) -> Tensor:
        mean = super().forward(x)
        if not self.training:
            return mean
        normal = torch.randn(self.in_features + self.out_features, generator=self.generator, device=x.device)
        noise = normal.abs().sqrt_().copysign_(normal).to(x.dtype)
        # The noise is an outer product, so it scales inputs and outputs and no noisy matrix is ever built.
        spread = linear(x * noise[: self.in_features], self.weight_sigma, self.bias_sigma)
        return torch.addcmul(mean, spread, noise[self.in_features :])


class Stream(nn.Module):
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


class QNetwork(nn.Module):
    """Maps the parts of observations to Q-values (row, action), or with atoms to log-odds (row, action, atom)."""

    support: Tensor

    def __init__(
        self,
        settings: Settings,
        parts: Sequence[spaces.Space[Any]],
        actions: int,
        dtype: torch.dtype,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.dtype, self.actions, self.atoms = dtype, actions, settings.atoms
        encoders = [encoder_for(part, settings.padded) for part in parts]
        features = sum(encoder.size for encoder in encoders)
        self.encoders = nn.ModuleList(encoders).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.embedding = None
        if not any(isinstance(encoder, Picture) for encoder in encoders):
            self.embedding, features = nn.Linear(features, settings.hidden, dtype=dtype), settings.hidden
        noise = generator if settings.noisy else None
        self.advantage = Stream((features, settings.hidden, actions * self.atoms), dtype, noise, settings.layer_norm)
        self.value = (
            Stream((features, settings.hidden, self.atoms), dtype, noise, settings.layer_norm)
            if settings.dueling
            else None
        )
        self.register_buffer("support", torch.linspace(settings.v_min, settings.v_max, self.atoms), persistent=False)

    def inputs(self, parts: Iterable[Tensor]) -> list[Tensor]:
        """The parts of observations in the layout and precision that `forward` takes."""
        encoders: Any = self.encoders
        return [encoder.input(part, self.dtype) for encoder, part in zip(encoders, parts, strict=True)]

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        encoded = [encoder(part) for encoder, part in zip(self.encoders, inputs, strict=True)]
        features = encoded[0] if len(encoded) == 1 else torch.cat(encoded, 1)
        if self.embedding is not None:
            features = self.embedding(features).relu_()
        output: Tensor = self.advantage(features)
        if self.atoms > 1:
            output = output.view(-1, self.actions, self.atoms)
        if self.value is not None:
            value = self.value(features)
            output = output - output.mean(1, keepdim=True) + (value.unsqueeze(1) if self.atoms > 1 else value)
        return output

    def copy_from(self, other: "QNetwork") -> None:
        with torch.no_grad():
            torch._foreach_copy_(list(self.parameters()), list(other.parameters()))

    def q_values(self, output: Tensor) -> Tensor:
        return output.softmax(2) @ self.support if self.atoms > 1 else output
