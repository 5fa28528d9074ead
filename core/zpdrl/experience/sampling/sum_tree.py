"""A tree of sums, which finds many leaves by their running sum at once."""

import numpy as np

from zpdrl.experience.schema.array_spec import Array

# Wide, because each level costs several NumPy calls.
_FANOUT, _WIDEST_TOP = 16, 4096


def leaves_for(size: int) -> int:
    """How many leaves a tree of this size has."""
    return (size // _FANOUT + 1) * _FANOUT


class SumTree:
    """`leaves` is memory of zeros for it to use, `leaves_for(size)` long."""

    def __init__(self, size: int, leaves: Array | None = None) -> None:
        self.leaves = np.zeros(leaves_for(size)) if leaves is None else leaves
        self._levels = [self.leaves.reshape(-1, _FANOUT)]
        size = len(self._levels[0])
        while size > _WIDEST_TOP:
            size = size // _FANOUT + 1
            self._levels.append(np.zeros((size, _FANOUT)))
        # The sum of each node of the highest level, and the sum before each.
        self._top, self._before = np.zeros(size), np.zeros(size + 1)
        self.total = 0.0

    def set(self, ids: Array, values: Array | float) -> None:
        self.leaves[ids] = values
        ids = np.sort(ids)
        for lower, upper in zip(self._levels, [*self._levels[1:], self._top], strict=True):
            ids = ids // _FANOUT
            ids = np.append(ids[:1], ids[1:][ids[1:] != ids[:-1]])
            upper.reshape(-1)[ids] = np.einsum("ij->i", lower.take(ids, axis=0))  # 3 times as fast as sum()
        self.total = float(self._top.cumsum(out=self._before[1:])[-1])

    def sum_before(self, ids: Array) -> Array:
        total = np.zeros(len(ids))
        for level in self._levels:
            ids, places = np.divmod(ids, _FANOUT)
            total += (level[ids] * (np.arange(_FANOUT) < places[:, None])).sum(axis=1)
        return total + self._before[ids]

    def find(self, masses: Array) -> Array:
        """The leaf at which the running sum passes each mass. Never one whose value is 0."""
        masses = np.minimum(masses, np.nextafter(self.total, 0))
        ids, each = self._before.searchsorted(masses, side="right") - 1, np.arange(len(masses))
        masses = masses - self._before[ids]
        for level in reversed(self._levels):
            sums = np.zeros((_FANOUT + 1, len(ids)))
            # With a node's children down the columns, every step runs over all the masses at once.
            for child, values in enumerate(level.take(ids, axis=0).T):
                np.add(sums[child], values, out=sums[child + 1])
            masses = np.minimum(masses, np.nextafter(sums[-1], 0))
            places = (sums[1:] <= masses).sum(axis=0)
            masses = masses - sums[places, each]
            ids = ids * _FANOUT + places
        return ids
