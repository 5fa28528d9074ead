"""Turns steps into chunks, storing each frame once."""

import struct
from typing import NamedTuple

import numpy as np
import zstandard

from zpdrl.experience.encoding.checks import MAX_RAW_BYTES
from zpdrl.experience.encoding.codec import FrameCompressor, checksums
from zpdrl.experience.schema.array_spec import ArraySpec
from zpdrl.experience.schema.layout import STEP_HEAD, TERMINATED, TRUNCATED, Layout
from zpdrl.v1.experience_pb2 import Chunk

_CHUNK_STEPS = 1024
_CHUNK_STORED_BYTES = 2 << 20
_FURTHEST_FRAME = 0xFFFF


class Step(NamedTuple):
    """One transition, copied out of the environment's arrays: the bytes of each field."""

    lane: int
    obs: list[bytes]
    action: bytes
    reward: float
    next_obs: list[bytes]
    terminated: bool
    truncated: bool
    # Known to start an episode, even if it looks like the continuation of the lane's last step.
    first: bool = False


class _Stack(NamedTuple):
    frames: bytes
    ids: list[int]


class _Tail(NamedTuple):
    """A lane's last step."""

    number: int
    next_obs: list[bytes]
    stacks: list[_Stack]
    done: bool


class Packer:
    def __init__(self, layout: Layout, steps: int = 0, frames: int = 0) -> None:
        self._layout = layout
        self.steps, self.frames = steps, frames
        self._tails: dict[int, _Tail] = {}
        self._records: list[bytes] = []
        self._frames: list[bytes] = []
        self._stored_bytes = 0
        self._compressor = FrameCompressor(max(spec.frame_size for spec in layout.obs))
        self._compress_records = zstandard.ZstdCompressor(level=1).compress
        self._pack_distances = struct.Struct(f"<{2 * layout.depth}H").pack
        self._dictionary_id, self._new_dictionary = 0, b""
        self._chunk_steps = min(_CHUNK_STEPS, MAX_RAW_BYTES // layout.row_bytes)

    @property
    def pending(self) -> int:
        return len(self._records)

    @property
    def full(self) -> bool:
        # A new dictionary can begin only with a chunk.
        large = len(self._records) >= self._chunk_steps or self._stored_bytes >= _CHUNK_STORED_BYTES
        return large or self._compressor.is_due

    def add(self, step: Step) -> None:
        layout = self._layout
        lane, obs, action, reward, next_obs, terminated, truncated, first = step
        tail = self._tails.get(lane)
        if tail and (self.steps - tail.number > layout.gap or tail.next_obs != obs):
            tail = None
        back = self.steps - tail.number if tail and not tail.done and not first else 0
        frames_before, distances = self.frames, b""
        stacks: list[_Stack] = []
        if layout.framed:
            stacks, distances = self._store_frames(obs, next_obs, tail)
            inline = [side[i] for side in (obs, next_obs) for i in layout.inline]
        else:
            inline = obs + next_obs
        flags = TERMINATED * terminated + TRUNCATED * truncated
        head = STEP_HEAD.pack(lane, back, self.frames - frames_before, flags, reward)
        self._records.append(b"".join((head, action, *inline, distances)))
        self._stored_bytes += layout.step_dtype.itemsize
        self._tails[lane] = _Tail(self.steps, next_obs, stacks, flags != 0)
        self.steps += 1

    def _store_frames(self, obs: list[bytes], next_obs: list[bytes], tail: _Tail | None) -> tuple[list[_Stack], bytes]:
        """Stores the frames that are new. Returns the stacks of next_obs, and the step's distances to its frames."""
        layout = self._layout
        oldest = self.frames + 2 * layout.depth - _FURTHEST_FRAME
        obs_ids, next_ids, stacks = [], [], []
        for n, i in enumerate(layout.framed):
            spec = layout.obs[i]
            if tail and min(tail.stacks[n].ids) >= oldest:
                before = tail.stacks[n]
            else:
                before = self._store_whole(spec, spec.frames_first(obs[i]))
            frames = spec.frames_first(next_obs[i])
            if frames.startswith(memoryview(before.frames)[spec.frame_size :]):
                after = _Stack(frames, [*before.ids[1:], self._store(frames[-spec.frame_size :])])
            else:
                after = self._store_whole(spec, frames)
            obs_ids += before.ids
            next_ids += after.ids
            stacks.append(after)
        newest = self.frames - 1
        return stacks, self._pack_distances(*[newest - frame for frame in obs_ids + next_ids])

    def _store_whole(self, spec: ArraySpec, frames: bytes) -> _Stack:
        ids: list[int] = []
        previous = None
        for start in range(0, spec.size, spec.frame_size):
            frame = frames[start : start + spec.frame_size]
            # An episode's first stack is padded with repeats.
            ids.append(ids[-1] if frame == previous else self._store(frame))
            previous = frame
        return _Stack(frames, ids)

    def _store(self, frame: bytes) -> int:
        self._frames.append(self._compressor.compress(frame))
        self._stored_bytes += len(self._frames[-1])
        self.frames += 1
        return self.frames - 1

    def flush(self) -> Chunk:
        """The pending steps as a chunk."""
        chunk = Chunk(
            start=self.steps - len(self._records),
            count=len(self._records),
            first_frame=self.frames - len(self._frames),
            records=self._compress_records(b"".join(self._records)),
            frame_sizes=np.fromiter(map(len, self._frames), "<u4").tobytes(),
            frame_checksums=checksums(self._frames).tobytes(),
            frames=b"".join(self._frames),
            dictionary_id=self._dictionary_id,
            dictionary=self._new_dictionary,
        )
        self._records, self._frames, self._stored_bytes = [], [], 0
        self._new_dictionary = self._compressor.retrain()
        if self._new_dictionary:
            self._dictionary_id = self.steps + 1
        return chunk
