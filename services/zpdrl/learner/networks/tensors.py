"""Moves arrays into tensors, and weights into and out of networks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from zpdrl.errors import FailedPreconditionError

Weights = dict[str, Tensor]
# Groups of named tensors, as a checkpoint holds them.
Sections = dict[str, Weights]


def as_tensors(arrays: Any, device: torch.device) -> Any:
    """An array, or a dict of them, each in its own dtype."""
    if isinstance(arrays, dict):
        return {key: as_tensors(part, device) for key, part in arrays.items()}
    return torch.as_tensor(arrays, device=device)


def copies(tensors: Mapping[str, Tensor]) -> Weights:
    """On the CPU, and in fp32 where they are in bf16."""
    dtypes = {torch.bfloat16: torch.float32}
    return {
        name: each.detach().to("cpu", dtypes.get(each.dtype), copy=True).contiguous() for name, each in tensors.items()
    }


def load_into(network: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """A buffer that the weights lack keeps its value."""
    present = network.state_dict()
    misfits = [name for name, _ in network.named_parameters() if name not in weights]
    misfits += [name for name, tensor in weights.items() if name not in present or present[name].shape != tensor.shape]
    if misfits:
        raise FailedPreconditionError(
            f"The weights don't fit the network, at {misfits[0]}. Keep the spaces, the network and its settings as "
            "they were in training."
        )
    network.load_state_dict(weights, strict=False)
