"""Batches that were drawn ahead, and are decoded as they are used."""

from collections import deque
from collections.abc import Callable, Collection, Generator
from typing import Any

from zpdrl.experience.batch import Batch, Unpacker
from zpdrl.experience.layout import Layout
from zpdrl.experience.sampling import check_batch_size
from zpdrl.v1.experience_pb2 import Dictionary
from zpdrl.v1.teaching_pb2 import BatchPart, Cursor, SampleBatchesResponse

Replies = Generator[SampleBatchesResponse, None, None]
# From a batch size, the most batches wanted, a cursor and the known dictionaries, to at least one batch.
Draw = Callable[[int, int, Cursor, Collection[int]], Replies]

_MOST_BATCHES = 4096
_MOST_DICTIONARIES = 512


class Prefetcher:
    """Asks for about as many batches as were used before the last `drop`, so that few are wasted."""

    def __init__(self, layout: Layout, draw: Draw, cursor: Cursor) -> None:
        self._layout, self._draw, self._cursor = layout, draw, cursor
        self._unpacker = Unpacker(layout)
        self._parts: deque[BatchPart] = deque()
        self._replies: Replies | None = None
        self._batch_size = self._used = self._expected = 0

    def take(self, batch_size: int) -> Batch:
        if batch_size != self._batch_size or not batch_size:
            check_batch_size(self._layout, batch_size)
            self.drop()
            self._batch_size = int(batch_size)
        try:
            parts = [self._next_part()]
            while not parts[-1].HasField("end"):
                parts.append(self._next_part())
        except BaseException:
            self.drop()  # Half a batch must not lead the next one.
            raise
        self._cursor = parts[-1].end
        self._used += 1
        return self._unpacker.unpack([part.packed for part in parts])

    def drop(self) -> None:
        """Discards what was drawn ahead, because the selection, the share or the replay has moved on."""
        if self._replies:
            self._replies.close()
        self._replies = None
        self._parts.clear()
        self._expected, self._used = self._used or self._expected, 0

    def _next_part(self) -> BatchPart:
        while not self._parts:
            if reply := next(self._replies, None) if self._replies else None:
                self._unpacker.learn(reply.dictionaries)
                self._parts.extend(reply.parts)
                continue
            known = self._unpacker.decompressors
            if len(known) > _MOST_DICTIONARIES:
                known.clear()
            # What is left of the expected number, or, once past it, as many again as it was passed by.
            count = min(abs(self._expected - self._used) + 1, _MOST_BATCHES)
            self._replies = self._draw(self._batch_size, count, self._cursor, known)
        return self._parts.popleft()

    def save(self) -> tuple[list[Any], bytes]:
        """Everything that decides the batches to come. The parts of a stream that have not arrived are drawn anew."""
        parts = list(self._parts)
        while parts and not parts[-1].HasField("end"):
            parts.pop()
        known = self._unpacker.decompressors if parts else {}
        dictionaries = [Dictionary(key=key, data=each.dictionary) for key, each in known.items()]
        counts = [self._cursor.batches, self._cursor.carry, self._batch_size, self._used, self._expected]
        return counts, SampleBatchesResponse(parts=parts, dictionaries=dictionaries).SerializeToString()

    def restore(self, counts: list[Any], saved: bytes) -> None:
        batches, carry, self._batch_size, self._used, self._expected = counts
        self._cursor = Cursor(batches=batches, carry=carry)
        reply = SampleBatchesResponse.FromString(saved)
        self._unpacker.learn(reply.dictionaries)
        self._parts.extend(reply.parts)
