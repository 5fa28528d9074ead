"""Batches that were drawn ahead, and are decoded as they are used."""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from zpdrl.experience.sampling.batch import Batch, Columns, Unpacker
from zpdrl.experience.sampling.decoded import Gathered
from zpdrl.experience.sampling.draws import check_batch_size
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.experience_pb2 import Dictionary
from zpdrl.v1.teaching_pb2 import BatchPart, Cursor, SampleBatchesResponse

Replies = Generator[SampleBatchesResponse | Gathered, None, None]
# From a batch size, the most batches wanted, a cursor and the unpacker with its dictionaries, to at least one batch.
Drawing = Callable[[int, int, Cursor, Unpacker], Replies]

_MOST_BATCHES = 4096
_MOST_DICTIONARIES = 512


class Prefetcher:
    """Asks for about as many batches as were used before the last `drop`, so that few are wasted."""

    def __init__(self, layout: Layout, draw: Drawing, cursor: Cursor) -> None:
        self._layout, self._draw, self._cursor = layout, draw, cursor
        self.unpacker = Unpacker(layout)
        self._parts: deque[BatchPart] = deque()
        self._gathered: Gathered | None = None
        self._replies: Replies | None = None
        self._columns: Columns | None = None
        self._batch_size = self._used = self._expected = self._row = 0

    def take(self, batch_size: int) -> Batch:
        if batch_size != self._batch_size or not batch_size:
            check_batch_size(self._layout, batch_size)
            self.drop()
            self._batch_size = int(batch_size)
        try:
            self._draw_if_empty()
            if self._gathered:
                batch, self._cursor = self._gathered.take()
                self._used += 1
                return batch
            parts = [self._next_part()]
            while not parts[-1].HasField("end"):
                parts.append(self._next_part())
        except BaseException:
            self.drop()  # Half a batch must not lead the next one.
            raise
        self._cursor = parts[-1].end
        self._used += 1
        if self._layout.framed:
            return self.unpacker.unpack([part.packed for part in parts])
        return self._next_without_frames(parts)

    def _next_without_frames(self, parts: list[BatchPart]) -> Batch:
        """Small rows cost more in NumPy's calls than in its work, so all that have arrived are unpacked together."""
        if not self._columns or self._row + self._batch_size > len(self._columns.key):
            records = b"".join(part.packed.records for part in (*parts, *self._parts))
            rows = np.frombuffer(records, self._layout.row_dtype)
            self._columns, self._row = Columns(self._layout, rows, self.unpacker.teacher_weights), 0
        self._row += self._batch_size
        return self.unpacker.without_frames(self._columns, slice(self._row - self._batch_size, self._row))[0]

    def drop(self) -> None:
        """Discards what was drawn ahead, because the selection, the share or the replay has moved on."""
        if self._replies:
            self._replies.close()
        self._replies = self._gathered = self._columns = None
        self._parts.clear()
        self._expected, self._used = self._used or self._expected, 0

    def _next_part(self) -> BatchPart:
        self._draw_if_empty()
        return self._parts.popleft()

    def _draw_if_empty(self) -> None:
        while not self._parts and not self._gathered:
            reply = next(self._replies, None) if self._replies else None
            if isinstance(reply, Gathered):
                self._gathered = reply
            elif reply:
                self.unpacker.learn(reply.dictionaries)
                self._parts.extend(reply.parts)
            else:
                if len(self.unpacker.decompressors) > _MOST_DICTIONARIES:
                    self.unpacker.decompressors.clear()
                # What is left of the expected number, or, once past it, as many again as it was passed by.
                count = min(abs(self._expected - self._used) + 1, _MOST_BATCHES)
                self._replies = self._draw(self._batch_size, count, self._cursor, self.unpacker)

    def save(self) -> tuple[list[Any], bytes]:
        """Everything that decides the batches to come. The parts of a stream that have not arrived are drawn anew."""
        counts = [self._cursor.batches, self._cursor.carry, self._batch_size, self._used, self._expected]
        counts += self._cursor.further_carries
        if self._gathered:
            # Messages that are joined parse as one.
            return counts, b"".join(reply.SerializeToString() for reply in self._gathered.packed())
        parts = list(self._parts)
        while parts and not parts[-1].HasField("end"):
            parts.pop()
        known = self.unpacker.decompressors if parts else {}
        dictionaries = [Dictionary(key=key, data=each.dictionary) for key, each in known.items()]
        return counts, SampleBatchesResponse(parts=parts, dictionaries=dictionaries).SerializeToString()

    def restore(self, counts: list[Any], saved: bytes) -> None:
        batches, carry, self._batch_size, self._used, self._expected, *further = counts
        self._cursor = Cursor(batches=batches, carry=carry, further_carries=further)
        reply = SampleBatchesResponse.FromString(saved)
        self.unpacker.learn(reply.dictionaries)
        self._parts.extend(reply.parts)
