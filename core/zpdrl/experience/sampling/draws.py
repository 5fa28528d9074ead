"""The rows of batches that are drawn at once, how many those may be, and their packing as messages."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.sampling.rows import Sources, dictionaries, pack, rows_a_part
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.teaching_pb2 import Cursor, SampleBatchesResponse

MAX_BATCH_ROWS = 65_536
_MAX_BATCH_BYTES = 512 << 20
_BLOCK_ROWS = 4096
_BLOCK_BYTES = 32 << 20
# Stored bytes are copied several times on their way, which is fast while they stay in the processor's cache.
_BLOCK_STORED_BYTES = _MESSAGE_BYTES = 2 << 20
_PART_OVERHEAD_BYTES = 48


def check_batch_size(layout: Layout, batch_size: int) -> None:
    most = min(MAX_BATCH_ROWS, _MAX_BATCH_BYTES // layout.row_bytes)
    if not isinstance(batch_size, int | np.integer) or not 0 < batch_size <= most:
        raise InvalidArgumentError(f"The batch size is {batch_size!r}. Use a whole number from 1 to {most:,}.")


def batches_a_block(layout: Layout, batch_size: int, stored_row_bytes: float = 1) -> int:
    """How many batches to draw at once: enough to spread the cost of a draw, and few enough to hold."""
    rows = min(_BLOCK_ROWS, _BLOCK_BYTES // layout.row_bytes, int(_BLOCK_STORED_BYTES / stored_row_bytes))
    return max(rows // batch_size, 1)


@dataclass(frozen=True)
class Draw:
    """The rows of consecutive batches, and the cursor after each."""

    layout: Layout
    batch_size: int
    rows: Array
    frame_ids: Array
    cursors: list[Cursor]
    sources: Sources

    def packed(self, known: Container[int], skip: int = 0) -> list[SampleBatchesResponse]:
        """All batches but the first `skip`, after the dictionaries that they need and that are not `known`.

        Each message fits a stock client's limit, unless one row does not.
        """
        size, cursors = self.batch_size, self.cursors[skip:]
        rows, frame_ids = self.rows[skip * size :], self.frame_ids[skip * size :]
        cuts = range(0, size, rows_a_part(self.layout))
        borders = [batch * size + cut for batch in range(len(cursors)) for cut in cuts] + [len(rows)]
        packed, keys = pack(self.layout, rows, frame_ids, self.sources, borders)
        replies = [SampleBatchesResponse(dictionaries=[each]) for each in dictionaries(self.sources, keys, known)]
        room = 0
        for part, stop in zip(packed, borders[1:], strict=True):
            if part.size > room:
                replies.append(SampleBatchesResponse())
                room = _MESSAGE_BYTES
            room -= part.size + _PART_OVERHEAD_BYTES
            part.into(replies[-1].parts.add(end=None if stop % size else cursors[stop // size - 1]).packed)
        return replies
