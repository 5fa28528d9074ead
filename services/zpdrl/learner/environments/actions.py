"""Numbers the actions of a space from 0, as a Q-network's outputs are."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from zpdrl.errors import InvalidArgumentError

_MOST_COMBINATIONS = 4096


class NumberedActions:
    """A space of several whole numbers has one action for each combination of them."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        low: Any
        if isinstance(space, spaces.Discrete):
            low, counts = space.start, [int(space.n)]
        elif isinstance(space, spaces.MultiDiscrete):
            low, counts = space.start, space.nvec.ravel().tolist()
        elif isinstance(space, spaces.MultiBinary):
            low, counts = 0, [2] * math.prod(space.shape)
        elif isinstance(space, spaces.Box) and space.dtype.kind != "f":
            low, counts = space.low, [int(b) - int(a) + 1 for a, b in zip(space.low.flat, space.high.flat, strict=True)]
        else:
            counts = []
        self.count, self._counts = math.prod(counts), counts
        if not counts or (self.count > _MOST_COMBINATIONS and not isinstance(space, spaces.Discrete)):
            raise InvalidArgumentError(
                f"The actions are {space}. Q-learning needs a Discrete space, or whole numbers with at most "
                f"{_MOST_COMBINATIONS:,} combinations. To record or teach another kind of agent, use the SDK."
            )
        self._low = np.asarray(low, np.int64)
        combinations = np.indices(counts).reshape(len(counts), -1).T.reshape(self.count, *space.shape or ())
        self.table = (combinations + self._low).astype(space.dtype)
        self._are_numbers = self.table.ndim == 1 and self.table.dtype == np.int64 and not self._low

    def at(self, numbers: list[int]) -> NDArray[Any]:
        return self.table.take(numbers, axis=0)

    def numbers(self, actions: NDArray[Any]) -> NDArray[np.int64]:
        if self._are_numbers:
            return actions
        return np.asarray(np.ravel_multi_index(tuple((actions - self._low).reshape(len(actions), -1).T), self._counts))
