"""Memory for batches, used again once the learner has let go of it."""

import math
import weakref

import numpy as np

from zpdrl.experience.schema.array_spec import Array

# Below this, malloc keeps freed memory by itself.
_SMALLEST_BYTES = 128 << 10
_MOST_BLOCKS = 12
_MOST_BYTES = 256 << 20


class Pool:
    """For arrays of one size. The kernel takes longer to hand over fresh pages than zstd takes to fill them."""

    def __init__(self) -> None:
        self._blocks: list[tuple[bytearray, weakref.ref[Array]]] = []

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if not _SMALLEST_BYTES <= size <= _MOST_BYTES // 4:
            return np.empty(shape, dtype)
        if self._blocks and len(self._blocks[0][0]) != size:
            self._blocks.clear()
        free = (i for i, (_, user) in enumerate(self._blocks) if user() is None)
        index = next(free, None)
        block = bytearray(size) if index is None else self._blocks.pop(index)[0]
        # Every view of `owner`, and every tensor made from one, keeps it alive.
        owner = np.frombuffer(block, dtype)
        self._blocks.insert(0, (block, weakref.ref(owner)))
        del self._blocks[min(_MOST_BLOCKS, _MOST_BYTES // size) :]
        return owner.reshape(shape)
