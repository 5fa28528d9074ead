"""Linear layers, with and without noise."""

import math

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional

NOISE_SIGMA = 0.5
_LARGE_LAYER = 1 << 20


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`functional.linear`, with a large fp32 product on a CPU written as a convolution.

    That goes to oneDNN, which on AMD cores is twice as fast as MKL's product. The weights take the picture's place,
    because oneDNN rearranges the filters at every call.
    """
    if not (x.is_cpu and x.dtype == torch.float32 and weight.numel() >= _LARGE_LAYER) or is_exporting():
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
        if not self.training:
            return super().forward(x)
        normal = torch.randn(self.in_features + self.out_features, generator=self.generator, device=x.device)
        noise = normal.abs().sqrt_().copysign_(normal).to(x.dtype)
        inputs, outputs = noise[: self.in_features], noise[self.in_features :]
        if self.weight.numel() >= _LARGE_LAYER:
            # The noise is an outer product, so it can scale inputs and outputs, and no noisy matrix is built.
            return torch.addcmul(super().forward(x), linear(x * inputs, self.weight_sigma, self.bias_sigma), outputs)
        weight = torch.addcmul(self.weight, self.weight_sigma, outputs.outer(inputs))
        return linear(x, weight, torch.addcmul(self.bias, self.bias_sigma, outputs))
