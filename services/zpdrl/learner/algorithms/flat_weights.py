"""A network's weights as one fp32 vector, so that a change to all of them is one kernel whatever the network."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class FlatWeights:
    """Owns the exact values of the parameters that a network trains.

    Its fp32 parameters become views of the vector. Its bf16 ones are rounded from it once per change, where autocast
    would round them in every forward pass.
    """

    def __init__(self, network: nn.Module) -> None:
        named = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        self.parameters = tuple(named.values())
        self.vector = self.parameters[0].new_zeros(sum(p.numel() for p in self.parameters), dtype=torch.float32)
        self.named = dict(zip(named, self.views(self.vector), strict=True))
        for name, parameter in named.items():
            self.named[name].copy_(parameter.data)
            if parameter.dtype == torch.float32:
                parameter.data = self.named[name]
        inexact = [name for name, parameter in named.items() if parameter.dtype != torch.float32]
        self._rounded = tuple(named[name].data for name in inexact)
        self._unrounded = tuple(self.named[name] for name in inexact)

    def views(self, flat: Tensor) -> tuple[Tensor, ...]:
        """A vector of this length, in the parameters' shapes."""
        pieces = torch.split(flat, [p.numel() for p in self.parameters])
        return tuple(piece.as_strided(p.shape, p.stride()) for piece, p in zip(pieces, self.parameters, strict=True))

    def load(self, weights: Mapping[str, Tensor]) -> None:
        for name, exact in self.named.items():
            exact.copy_(weights[name])
        self.round()

    def round(self) -> None:
        """Brings the network up to date with the vector."""
        if self._rounded:
            torch._foreach_copy_(self._rounded, self._unrounded)
