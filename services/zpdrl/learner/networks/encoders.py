"""From one part of an observation, as the environment gives it, to a row of features.

An encoder's `input` does the work that needs no weights, and its `forward` the rest.
"""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional

from zpdrl.experience.schema.pictures import height_axis
from zpdrl.learner.environments.observations import family_of

# Filters, kernel, stride, and the padding that keeps the output at input / stride.
_CONVOLUTIONS = {
    "pixels": [(32, 8, 4, 2), (64, 4, 2, 2), (64, 3, 1, 1)],
    "grid": [(16, 3, 1, 1)],
}
# Past this, copying a grid's patches costs more than it saves.
_SMALL_GRID_VALUES = 1024


def _scale(space: spaces.Space[Any]) -> float:
    """Bytes count as fractions of their bound. Everything else is used as it comes."""
    return 1 / max(int(space.high.max()), 1) if isinstance(space, spaces.Box) and space.dtype == np.uint8 else 1.0


class Numbers(nn.Identity):
    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__()
        self.size = math.prod(space.shape or ())
        self.scale = _scale(space)

    def input(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        x = x.reshape(-1, self.size).to(dtype)
        return x if self.scale == 1 else x * self.scale


class OneHot(nn.Identity):
    shift: Tensor

    def __init__(self, counts: Any, starts: Any) -> None:
        super().__init__()
        counts = np.ravel(counts).astype(np.int64)
        self.size = int(counts.sum())
        self.register_buffer("shift", torch.as_tensor(counts.cumsum() - counts - np.ravel(starts)), persistent=False)

    def input(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        ones = x.reshape(-1, len(self.shift)).long() + self.shift
        return x.new_zeros((x.shape[0], self.size), dtype=dtype).scatter_(1, ones, 1)


class Picture(nn.Module):
    """Convolutions over a picture with its channels first, last or absent, or over a stack of such pictures."""

    def __init__(self, space: spaces.Box, padded: bool, centred: bool = False) -> None:
        super().__init__()
        shape = space.shape
        height = height_axis(shape)
        channel_axes = [axis for axis in range(len(shape)) if axis not in (height, height + 1)]
        self.order = (0, *(axis + 1 for axis in channel_axes), height + 1, height + 2)
        self.shape = (math.prod(shape[axis] for axis in channel_axes), shape[height], shape[height + 1])
        self.scale, self.centred = _scale(space), centred

        self.layers = nn.ModuleList()
        channels, *sides = self.shape
        for filters, kernel, stride, padding in _CONVOLUTIONS[family_of(space)]:
            self.layers.append(nn.Conv2d(channels, filters, kernel, stride, padding * padded))
            channels, sides = filters, [(side + 2 * padding * padded - kernel) // stride + 1 for side in sides]
        self.size = channels * math.prod(sides)

    def input(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return self._scaled(self._channels_first(x).to(dtype, memory_format=torch.channels_last))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x).relu_()
        # Channels last, as in memory. That gains little, but stored weights take their features in this order.
        return x.permute(0, 2, 3, 1).flatten(1)

    def _channels_first(self, x: Tensor) -> Tensor:
        return x.permute(self.order).reshape(-1, *self.shape)

    def _scaled(self, x: Tensor) -> Tensor:
        if self.scale == 1:
            return x
        x = x.mul_(self.scale)  # Only bytes have a scale, so this is a copy of them.
        return x.sub_(0.5) if self.centred else x


class SmallGrid(Picture):
    """The same features, as one product with the grid's patches: setting up a convolution takes longer than that.

    The batch is the last axis throughout, which makes every copy one of long runs. An export takes the convolution.
    """

    def input(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if is_exporting():
            return super().input(x, dtype)
        layer: Any = self.layers[0]
        kernel, padding = layer.kernel_size[0], layer.padding[0]
        x = self._scaled(self._channels_first(x).permute(1, 2, 3, 0).to(dtype, memory_format=torch.contiguous_format))
        x = functional.pad(x, (0, 0, *[padding] * 4)) if padding else x
        patches = x.unfold(1, kernel, 1).unfold(2, kernel, 1).permute(4, 5, 0, 1, 2, 3)
        return patches.reshape(kernel * kernel * len(x), -1, x.shape[-1])

    def forward(self, x: Tensor) -> Tensor:
        if is_exporting():
            return super().forward(x)
        layer: Any = self.layers[0]
        filters = layer.weight.permute(0, 2, 3, 1).flatten(1)
        features = torch.addmm(layer.bias.unsqueeze(1), filters, x.flatten(1)).relu_()
        return features.view(-1, *x.shape[1:]).transpose(0, 1).flatten(0, 1).t()


def encoder_for(space: spaces.Space[Any], padded: bool, centred: bool = False) -> Numbers | OneHot | Picture:
    if isinstance(space, spaces.Discrete):
        return OneHot(space.n, space.start)
    if isinstance(space, spaces.MultiDiscrete):
        return OneHot(space.nvec, space.start)
    if isinstance(space, spaces.Box) and family_of(space) != "vector":
        small = family_of(space) == "grid" and math.prod(space.shape) <= _SMALL_GRID_VALUES
        return (SmallGrid if small else Picture)(space, padded, centred)
    return Numbers(space)
