"""A network's weights, as the safetensors file that a snapshot keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from zpdrl.errors import InvalidArgumentError

Weights = Mapping[str, Any]
# The most that PutWeights takes.
MAX_BYTES = 256 << 20


def encode(weights: Weights | None) -> bytes:
    if weights is None:
        return b""
    try:
        tensors = {name: t.detach().cpu().numpy() if hasattr(t, "detach") else t for name, t in weights.items()}
        data = safetensors.numpy.save({name: np.asarray(t, order="C") for name, t in tensors.items()})
    except (AttributeError, TypeError, safetensors.SafetensorError) as error:
        raise InvalidArgumentError(
            f"The weights cannot be saved ({error}). Pass arrays or tensors by name, as a state_dict has them."
        ) from None
    if len(data) > MAX_BYTES:
        raise InvalidArgumentError(
            f"The weights have {len(data) / 2**20:,.1f} MiB, and a snapshot keeps at most {MAX_BYTES >> 20}. "
            "Give a part of them, such as the policy's, or pass weights=None: teaching needs none."
        )
    return data
