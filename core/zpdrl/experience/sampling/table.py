"""An index of a recording's steps in memory: everything but the frames' bytes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from zpdrl.experience.encoding.checks import records_of
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.experience_pb2 import Chunk

FRAME = np.dtype([("chunk", "<u8"), ("begin", "<u4"), ("end", "<u4"), ("dictionary", "<u8"), ("checksum", "<u4")])


class Column:
    """An array indexed by numbers that only grow, which can forget its start. Unwritten pages cost no memory."""

    def __init__(self, dtype: Any, first: int) -> None:
        self._array = np.zeros(0, dtype)
        self._base = self.first = first

    def reserve(self, stop: int) -> None:
        if stop > self._base + len(self._array):
            live = self._array[self.first - self._base :]
            self._array = np.zeros((stop - self.first) * 3 // 2 + 1024, live.dtype)
            self._array[: len(live)] = live
            self._base = self.first

    def span(self, start: int, stop: int) -> Array:
        self.reserve(stop)
        return self._array[start - self._base : stop - self._base]

    def forget(self, first: int) -> Array:
        """Returns the values that it lets go of."""
        forgotten = self._array[self.first - self._base : first - self._base]
        self.first = first
        return forgotten

    def take(self, ids: Array) -> Array:
        return self._array.take(ids - self._base)

    def put(self, ids: Array, values: Array) -> None:
        self._array[ids - self._base] = values


class StepTable:
    """A replay's table grows at its end and forgets its start. A teacher's is filled in as snapshots are selected."""

    def __init__(self, layout: Layout, first_step: int = 0, first_frame: int = 0) -> None:
        self.layout = layout
        self.records = Column(layout.step_dtype, first_step)
        self.frames = Column(FRAME, first_frame)
        self._frame_ends = Column(np.int64, first_step)
        self._forward = Column(np.uint16, first_step)
        self._loaded = Column(np.bool_, first_step)
        self._step_columns = (self.records, self._frame_ends, self._forward, self._loaded)
        self.stop = first_step

    @classmethod
    def of_teacher(cls, layout: Layout, steps: int, frames: int) -> "StepTable":
        """A table that never moves its arrays, so threads may read one part while another is added."""
        table = cls(layout)
        for column in table._step_columns:
            column.reserve(steps)
        table.frames.reserve(frames)
        table.stop = steps
        return table

    @staticmethod
    def bytes_for(layout: Layout, steps: int, frames: int) -> int:
        return steps * (layout.step_dtype.itemsize + 11) + frames * FRAME.itemsize

    def add(self, chunk: Chunk) -> None:
        records = records_of(self.layout, chunk)
        start, stop = chunk.start, chunk.start + chunk.count
        self.stop = max(self.stop, stop)
        # As raw bytes, because NumPy copies records field by field.
        self.records.span(start, stop).view(np.uint8)[:] = records.view(np.uint8)
        self._loaded.span(start, stop)[:] = True
        self._forward.reserve(stop)
        back = records["back"]
        previous = np.arange(start, stop) - back
        linked = (back > 0) & (previous >= self._forward.first)
        self._forward.put(previous[linked], back[linked])
        if self.layout.framed:
            self._frame_ends.span(start, stop)[:] = chunk.first_frame + np.cumsum(records["new_frames"], dtype=np.int64)
            sizes = np.frombuffer(chunk.frame_sizes, "<u4")
            frames = self.frames.span(chunk.first_frame, chunk.first_frame + len(sizes))
            ends = np.cumsum(sizes)
            frames["chunk"], frames["dictionary"] = start, chunk.dictionary_id
            frames["begin"], frames["end"] = ends - sizes, ends
            frames["checksum"] = np.frombuffer(chunk.frame_checksums, "<u4")

    def forget(self, first_sampled: int) -> None:
        """Lets go of what rows from `first_sampled` on cannot need."""
        first = first_sampled - self.layout.reach
        if first > self.records.first:
            if self.layout.framed:
                self.frames.first = int(self._frame_ends.span(first - 1, first)[0])
            for column in self._step_columns:
                column.first = first

    def needed(self, windows: Iterable[tuple[int, int]], n_step: int) -> list[tuple[int, int]]:
        """The ranges of steps, in order and apart, that the rows in these windows are made from."""
        ranges: list[tuple[int, int]] = []
        for start, stop in sorted(windows):
            start = max(start - self.layout.reach, self.records.first)
            stop = min(stop + (n_step - 1) * self.layout.gap, self.stop)
            if ranges and start <= ranges[-1][1]:
                start, stop = ranges[-1][0], max(stop, ranges.pop()[1])
            ranges.append((start, stop))
        return ranges

    def missing(self, ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        """The parts of these ranges that have not been added."""
        gaps = []
        for start, stop in ranges:
            edges = start + np.flatnonzero(np.diff(self._loaded.span(start, stop), prepend=True, append=True))
            gaps += list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
        return gaps

    def following(self, steps: Array) -> Array:
        """Each step's successor in its episode, or the step itself if it has none."""
        following: Array = steps + self._forward.take(steps)
        return following

    def frame_ids(self, steps: Array, distances: Array) -> Array:
        ids: Array = self._frame_ends.take(steps)[:, None] - 1 - distances
        return ids

    def incomplete(self, first: int, n_step: int) -> Array:
        """The steps from `first` on, in order, whose return is still waiting for steps to come."""
        if n_step == 1:
            return np.empty(0, np.int64)
        newest_first = self.records.span(max(self.stop - self.layout.gap, first), self.stop)[::-1]
        _, latest = np.unique(newest_first["lane"], return_index=True)
        waiting = [self.stop - 1 - latest[newest_first["flags"][latest] == 0]]
        for _ in range(n_step - 2):
            back = self.records.take(waiting[-1])["back"]
            earlier = (waiting[-1] - back)[back > 0]
            waiting.append(earlier[earlier >= first])
        return np.sort(np.concatenate(waiting))
