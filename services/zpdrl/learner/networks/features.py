"""From a whole observation to a row of features: by an encoder for each of its parts, or by the user's network."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from zpdrl.adapters.user_code import load_callable
from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.networks.encoders import Picture, encoder_for


class FeatureNetwork(nn.Module):
    """A network's first layers. Without a picture among the parts, they end in a layer of `hidden` units."""

    def __init__(
        self,
        space: spaces.Space[Any],
        hidden: int,
        dtype: torch.dtype = torch.float32,
        padded: bool = False,
        own: str | None = None,
        centred: bool = False,
    ) -> None:
        super().__init__()
        self.dtype, self.keys = dtype, list(space.keys()) if isinstance(space, spaces.Dict) else None
        self.own = _OwnEncoder(own, space, self.keys) if own else None
        encoders = [] if own else [encoder_for(part, padded, centred) for part in self.parts(space)]
        self.feature_count = self.own.size if self.own else sum(encoder.size for encoder in encoders)
        self.encoders: Any = nn.ModuleList(encoders).to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.embedding = None
        if not own and not any(isinstance(encoder, Picture) for encoder in encoders):
            self.embedding, self.feature_count = nn.Linear(self.feature_count, hidden, dtype=dtype), hidden

    def parts(self, obs: Any) -> list[Any]:
        """Of observations, or of their space."""
        return [obs] if self.keys is None else [obs[key] for key in self.keys]

    def inputs(self, parts: Iterable[Tensor]) -> list[Tensor]:
        """The parts in the layout and precision that `features` takes. It needs no weights, so a target shares it."""
        if self.own:
            return list(parts)
        return [encoder.input(part, self.dtype) for encoder, part in zip(self.encoders, parts, strict=True)]

    def features(self, inputs: Sequence[Tensor]) -> Tensor:
        if self.own:
            own: Tensor = self.own(inputs)
            return own.to(self.dtype)
        encoded = [encoder(part) for encoder, part in zip(self.encoders, inputs, strict=True)]
        features: Tensor = encoded[0] if len(encoded) == 1 else torch.cat(encoded, 1)
        return features if self.embedding is None else self.embedding(features).relu_()

    def copy_from(self, other: "FeatureNetwork") -> None:
        with torch.no_grad():
            torch._foreach_copy_(list(self.parameters()), list(other.parameters()))
        self.copy_buffers_from(other)

    def copy_buffers_from(self, other: "FeatureNetwork") -> None:
        for ours, theirs in zip(self.buffers(), other.buffers(), strict=True):
            ours.copy_(theirs)


class _OwnEncoder(nn.Module):
    """Dropout and batch statistics are on only where a gradient is taken, and so not in acting or in targets."""

    def __init__(self, reference: str, space: Any, keys: list[str] | None) -> None:
        super().__init__()
        parts = [space[key] for key in keys] if keys else [space]
        self._keys = keys
        self._dtypes = [
            torch.float32 if isinstance(part, spaces.Box | spaces.MultiBinary) else torch.int64 for part in parts
        ]
        make = load_callable(reference, "network")
        try:
            self.module = make(space)
            with torch.no_grad():
                lowest = [np.zeros(part.shape, np.int64) + getattr(part, "start", 0) for part in parts]
                features = self([torch.from_numpy(np.stack([each, each])) for each in lowest])
        except Exception as error:
            raise InvalidArgumentError(
                f"The network {reference!r} failed: {type(error).__name__}: {error}. It must be a torch.nn.Module that "
                "is made from the observation space, and maps a batch of observations to rows of features."
            ) from error
        if not (isinstance(features, Tensor) and features.ndim == 2 and len(features) == 2):
            shown = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
            raise InvalidArgumentError(
                f"The network {reference!r} gave {shown} for 2 observations. Give 2 rows of features."
            )
        self.size = features.shape[1]

    def forward(self, inputs: Sequence[Tensor]) -> Any:
        parts = [part.to(dtype) for part, dtype in zip(inputs, self._dtypes, strict=True)]
        self.module.train(torch.is_grad_enabled())
        features = self.module(dict(zip(self._keys, parts, strict=True)) if self._keys else parts[0])
        self.module.eval()  # so that between calls it is always the same, as a capture needs
        return features
