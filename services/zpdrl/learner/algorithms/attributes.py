"""Saves an algorithm's networks, optimizers, tensors and counters without being told which it has, and no pickle."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.networks.tensors import Sections, Weights

_SECTION, _OUTLINE = "algorithm", "outline"


def save_attributes(owner: object) -> Sections:
    tensors: Weights = {}
    states = {name: _state_of(value) for name, value in _saved_attributes(owner).items()}
    outline = json.dumps(_outlined(states, tensors)).encode()
    return {_SECTION: tensors | {_OUTLINE: torch.frombuffer(bytearray(outline), dtype=torch.uint8)}}


def load_attributes(owner: object, sections: Sections) -> None:
    tensors = sections[_SECTION]
    for name, state in _filled(json.loads(tensors[_OUTLINE].numpy().tobytes()), tensors).items():
        present = getattr(owner, name, None)
        try:
            if hasattr(present, "load_state_dict"):
                present.load_state_dict(state)  # type: ignore[union-attr]
            elif isinstance(present, Tensor):
                present.detach().copy_(state)  # in place, as an optimizer may hold it
            else:
                setattr(owner, name, state)
        except (RuntimeError, ValueError) as error:
            raise FailedPreconditionError(
                f"The checkpoint's {name} does not fit the algorithm's ({error}). Undo the edit to its code, or start "
                "a new run."
            ) from None


def _saved_attributes(owner: object) -> dict[str, Any]:
    plain = Tensor | int | float | np.number
    return {
        name: value for name, value in vars(owner).items() if isinstance(value, plain) or hasattr(value, "state_dict")
    }


def _state_of(value: Any) -> Any:
    return value.state_dict() if hasattr(value, "state_dict") else value


def _outlined(value: Any, tensors: Weights) -> Any:
    """As JSON, with each tensor moved to `tensors`. Dicts are lists of pairs, since an optimizer's keys are numbers."""
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True).contiguous()
        return {"tensor": name}
    if isinstance(value, dict):
        return {"pairs": [[key, _outlined(part, tensors)] for key, part in value.items()]}
    if isinstance(value, list | tuple):
        return [_outlined(part, tensors) for part in value]
    return value.item() if isinstance(value, np.generic) else value


def _filled(outline: Any, tensors: Weights) -> Any:
    if isinstance(outline, dict):
        if "tensor" in outline:
            return tensors[outline["tensor"]]
        return {key: _filled(part, tensors) for key, part in outline["pairs"]}
    return [_filled(part, tensors) for part in outline] if isinstance(outline, list) else outline
