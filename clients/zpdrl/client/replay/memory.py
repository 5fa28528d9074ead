"""Recordings held in the learner's memory, with their frames still compressed."""

import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from zpdrl.client.lifecycle import state
from zpdrl.client.queries.views import Steps
from zpdrl.client.transport.outbox import split
from zpdrl.client.transport.rpc import Rpc
from zpdrl.errors import ResourceExhaustedError
from zpdrl.experience.encoding.checks import frames_through
from zpdrl.experience.encoding.packer import Packer
from zpdrl.experience.sampling.batch import Unpacker
from zpdrl.experience.sampling.rows import Source, dictionaries, n_step_rows, pack
from zpdrl.experience.sampling.table import StepTable
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import TERMINATED, TRUNCATED, Layout
from zpdrl.experience.schema.rewards import has_rewards
from zpdrl.monitoring.address_space import address_space_left
from zpdrl.v1.experience_pb2 import Chunk, PackedRows
from zpdrl.v1.registry_pb2 import ReadChunksRequest, ReadChunksResponse
from zpdrl.v1.resources_pb2 import Recording, Selection

_FEW_STEPS = 1000


class _Header(NamedTuple):
    start: int
    stop: int
    dictionary_id: int
    serialized: bytes


class HeldChunks:
    def __init__(self, table: StepTable) -> None:
        self.table = table
        self.frames: dict[int, bytes] = {}
        self.dictionaries: dict[int, bytes] = {}
        self.source = Source(table, self.frames.__getitem__, self.dictionaries.__getitem__)

    def add(self, chunk: Chunk) -> None:
        self._hold(chunk, chunk.frames, chunk.dictionary)

    def decode(self, unpacker: Unpacker, steps: Array) -> Steps:
        """Some steps as they were taken: no more than `rows_a_part`."""
        rows, frame_ids = n_step_rows(self.table, steps, gamma=1.0, n_step=1)
        rows["key"] = steps
        parts, keys = pack(self.table.layout, rows, frame_ids, {0: self.source}, [0, len(rows)])
        unpacker.learn(dictionaries({0: self.source}, keys, unpacker.decompressors))
        batch, records = unpacker.unpack([parts[0].into(PackedRows())]), self.table.records.take(steps)
        return Steps(
            step=steps,
            lane=records["lane"].astype(np.int64),
            obs=batch.obs,
            action=batch.action,
            reward=records["reward"].copy(),
            next_obs=batch.next_obs,
            terminated=records["flags"] & TERMINATED > 0,
            truncated=records["flags"] & TRUNCATED > 0,
            first=records["back"] == 0,
        )

    def _hold(self, chunk: Chunk, frames: bytes, dictionary: bytes) -> None:
        self.frames[chunk.start] = frames
        if dictionary:
            self.dictionaries[chunk.dictionary_id] = dictionary
        self.table.add(chunk)


class SlidingChunks(HeldChunks):
    """Consecutive chunks, of which the oldest are let go."""

    def __init__(self, layout: Layout, first: Chunk) -> None:
        super().__init__(StepTable(layout, first.start, first.first_frame))
        self._headers: deque[_Header] = deque()

    def add(self, chunk: Chunk) -> None:
        frames, dictionary = chunk.frames, chunk.dictionary
        chunk.ClearField("frames")
        chunk.ClearField("dictionary")
        self._keep(chunk, chunk.SerializeToString(), frames, dictionary)

    def _keep(self, chunk: Chunk, header: bytes, frames: bytes, dictionary: bytes) -> None:
        self._hold(chunk, frames, dictionary)
        self._headers.append(_Header(chunk.start, self.table.stop, chunk.dictionary_id, header))

    def forget(self, first_sampled: int) -> None:
        self.table.forget(first_sampled)
        while self._headers and self._headers[0].stop <= first_sampled - self.table.layout.reach:
            oldest = self._headers.popleft()
            del self.frames[oldest.start]
            if self._headers[0].dictionary_id != oldest.dictionary_id:
                self.dictionaries.pop(oldest.dictionary_id, None)

    def pieces(self) -> list[bytes]:
        """Each chunk's header, frames and dictionary in turn: the very bytes that are held, and no copies."""
        unsent, pieces = dict(self.dictionaries), []
        for header in self._headers:
            pieces += [header.serialized, self.frames[header.start], unsent.pop(header.dictionary_id, b"")]
        return pieces

    @classmethod
    def of_pieces(cls, layout: Layout, pieces: list[bytes]) -> Self:
        """Holds these very bytes."""
        held = cls(layout, Chunk.FromString(pieces[0] if pieces else b""))
        for header, frames, dictionary in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
            held._keep(Chunk.FromString(header), header, frames, dictionary)
        return held

    @property
    def frames_so_far(self) -> int:
        return frames_through(Chunk.FromString(self._headers[-1].serialized)) if self._headers else 0


class ReplayBuffer:
    """A student's last `capacity` steps."""

    def __init__(self, layout: Layout, capacity: int, saved: Mapping[str, bytes]) -> None:
        self._capacity = capacity
        if saved["replay"]:  # A state of format 1 has whole chunks in one part.
            first, *rest = split(Chunk, saved["replay"])
            self.held = SlidingChunks(layout, first)
            for chunk in (first, *rest):
                self.held.add(chunk)
        else:
            self.held = SlidingChunks.of_pieces(layout, state.from_parts("replay", saved))
        self.packer = Packer(layout, self.held.table.stop, self.held.frames_so_far)

    @property
    def first(self) -> int:
        return max(self.held.table.stop - self._capacity, 0)

    def seal(self) -> None:
        """Makes the pending steps available to sample."""
        if self.packer.pending:
            self.held.add(self.packer.flush())

    def forget(self) -> None:
        self.held.forget(self.first)

    @property
    def frames_when_full(self) -> float:
        """At the present frames a step, which is about 1 unless episodes are short or stacks do not continue."""
        return (
            self._capacity * self.packer.frames / max(self.packer.steps, 1)
            if self.packer.steps > _FEW_STEPS
            else self._capacity
        )

    def save(self) -> dict[str, bytes]:
        self.seal()
        return state.as_parts("replay", self.held.pieces())


class TeacherCache:
    """The selected snapshots of a teacher. Each is fetched once, unless the cache outgrows its limit."""

    def __init__(self, rpc: Rpc, teacher: Recording, n_step: int, memory_limit: float | None) -> None:
        self._rpc, self._teacher, self._n_step = rpc, teacher, n_step
        self._limit = memory_limit or min(memory_bytes(), address_space_left()) // 2
        self._layout = Layout(teacher.environment)
        index_bytes = StepTable.bytes_for(self._layout, teacher.steps, teacher.frames)
        self._bytes_a_step = (index_bytes + teacher.stored_bytes) / teacher.steps
        self.selected_frames, self.has_rewards = 0.0, has_rewards(teacher.environment.preprocessing)
        self._empty()

    def _empty(self) -> None:
        self.held = HeldChunks(StepTable.of_teacher(self._layout, self._teacher.steps, self._teacher.frames))
        self._cached_bytes = 0.0

    def _size(self, ranges: list[tuple[int, int]]) -> float:
        return sum(stop - start for start, stop in ranges) * self._bytes_a_step

    def fetch(self, selection: Selection) -> None:
        needed = self.held.table.needed([(each.start, each.stop) for each in selection.snapshots], self._n_step)
        if self._size(needed) > self._limit:
            raise ResourceExhaustedError(
                f"The selected snapshots of {self._teacher.name!r} take {self._size(needed) / 1e6:,.1f} MB, and this "
                f"learner may use {self._limit / 1e6:,.1f} MB for them. Use hosted replay, or the SDK's memory_limit."
            )
        if self._cached_bytes + self._size(self.held.table.missing(needed)) > self._limit:
            self._empty()
        self._rpc.retrying(lambda: self._read(self.held.table.missing(needed)), local=True)
        self.selected_frames = sum(stop - start for start, stop in needed) * self._teacher.frames / self._teacher.steps

    def _read(self, ranges: list[tuple[int, int]]) -> None:
        for start, stop in ranges:
            request = ReadChunksRequest(recording=self._teacher.id, start=start, stop=stop)
            for reply in self._rpc.stream(ReadChunksResponse, request):
                self.held.add(reply.chunk)
                self._cached_bytes += reply.chunk.count * self._bytes_a_step


def decoded_bytes(limit: float | None) -> int:
    """By default a quarter of the memory, divided by the cores, so that a learner on every core is still safe."""
    if limit is None:
        limit = memory_bytes() // (4 * (os.cpu_count() or 1))
    # It is reserved at once, and twice over while it is renewed. The kernel refuses more than there is.
    return int(min(limit, 0.9 * memory_bytes(), address_space_left() / 4))


def memory_bytes() -> int:
    """The machine's memory, or its container's if that is less."""
    physical, limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else "max"
    return min(physical, int(text)) if text.isdigit() else physical
