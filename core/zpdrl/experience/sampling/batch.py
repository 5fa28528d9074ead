"""Batches, decoded from packed rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from zpdrl.experience.encoding.codec import FrameDecompressor
from zpdrl.experience.sampling.keys import sources_of, steps_of
from zpdrl.experience.sampling.pool import Pool
from zpdrl.experience.sampling.rows import RUN
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout, nest
from zpdrl.v1.experience_pb2 import Dictionary, PackedRows


@dataclass(slots=True)
class Batch:
    """Rows to learn from, the teacher's first. The TD target is `reward + discount * value(next_obs)`.

    Observations and actions have the environment's own layout and dtype: arrays, or dicts of arrays. `imitation` is
    the weight of each row's imitation loss, which is 0 on the student's. `weight` is that of its TD loss, which is
    0 on the rows of a teacher that has no rewards.
    """

    obs: Any
    action: Any
    reward: Array
    next_obs: Any
    discount: Array
    is_teacher: Array
    snapshot: Array
    key: Array
    weight: Array
    imitation: Array

    def __len__(self) -> int:
        return len(self.key)

    @property
    def source(self) -> Array:
        """The number of each row's source: 0 for the student's replay, and 1 for the teacher."""
        return sources_of(self.key)

    @property
    def step(self) -> Array:
        """The number of each row's first step in its source."""
        return steps_of(self.key)


class TeacherWeights(NamedTuple):
    """Those of a teacher row's two losses."""

    td: float = 1.0
    imitation: float = 1.0


class Columns:
    """Rows' fields, each copied out as one array. A field with frames has none."""

    def __init__(self, layout: Layout, rows: Array, teacher_weights: TeacherWeights) -> None:
        self.obs = {i: rows[f"obs{i}"].copy() for i in layout.inline}
        self.next_obs = {i: rows[f"next_obs{i}"].copy() for i in layout.inline}
        self.action = [rows[f"action{i}"].copy() for i in range(len(layout.action))]
        self.reward, self.discount = rows["reward"].copy(), rows["discount"].copy()
        self.snapshot, self.key = rows["snapshot"].copy(), rows["key"].copy()
        self.is_teacher = self.snapshot >= 0
        self.weight, self.imitation = _by_side(teacher_weights).take(self.is_teacher.view(np.uint8), axis=1)


@lru_cache(maxsize=64)
def _by_side(teacher: TeacherWeights) -> Array:
    """Each loss's weight on the student's rows and on the teacher's. Looking them up is the fastest way."""
    return np.array([[1, teacher.td], [0, teacher.imitation]], np.float32)


class Unpacker:
    def __init__(self, layout: Layout) -> None:
        self._layout, self.teacher_weights = layout, TeacherWeights()
        self.decompressors: dict[int, FrameDecompressor] = {}
        self._scratch = np.empty(0, np.uint8)
        self._pools = [Pool() for _ in layout.obs]

    def learn(self, dictionaries: Iterable[Dictionary]) -> None:
        self.decompressors.update({entry.key: FrameDecompressor(entry.data) for entry in dictionaries})

    def unpack(self, parts: Sequence[PackedRows]) -> Batch:
        records = [part.records for part in parts]
        rows = np.frombuffer(b"".join(records), self._layout.row_dtype)
        batch, obs, next_obs = self.without_frames(Columns(self._layout, rows, self.teacher_weights), slice(None))
        if self._layout.framed:
            start = 0
            for part, packed in zip(parts, records, strict=True):
                span = slice(start, start + len(packed) // rows.itemsize)
                self._fill(part, rows["frames"][span], [out[span] for out in obs], [out[span] for out in next_obs])
                start = span.stop
        return batch

    def without_frames(self, columns: Columns, span: slice) -> tuple[Batch, list[Array], list[Array]]:
        """A batch, and its fields of obs and of next_obs, of which those with frames are still to be filled."""
        layout, key = self._layout, columns.key[span]
        obs: list[Array] = []
        next_obs: list[Array] = []
        for i, spec in enumerate(layout.obs):
            shape = (len(key), *spec.shape)
            obs.append(self._pools[i].empty(shape, spec.dtype) if spec.depth else columns.obs[i][span])
            next_obs.append(self._pools[i].empty(shape, spec.dtype) if spec.depth else columns.next_obs[i][span])
        batch = Batch(
            nest(layout.obs, obs),
            nest(layout.action, [spec[span] for spec in columns.action]),
            columns.reward[span],
            nest(layout.obs, next_obs),
            columns.discount[span],
            columns.is_teacher[span],
            columns.snapshot[span],
            key,
            columns.weight[span],
            columns.imitation[span],
        )
        return batch, obs, next_obs

    def _fill(self, part: PackedRows, slots: Array, obs: list[Array], next_obs: list[Array]) -> None:
        runs = np.frombuffer(part.runs, RUN).tolist()
        data = memoryview(part.frames)
        read = column = 0
        for i in self._layout.framed:
            spec = self._layout.obs[i]
            own = [run for run in runs if run[0] == i]
            frames = self.scratch(sum(run[2] for run in own), spec.frame_size)
            filled = 0
            for _, key, count, size in own:
                self.decompressors[key].fill(data[read : read + size], frames[filled : filled + count])
                read, filled = read + size, filled + count
            spec.stack(frames, slots[:, 0, column : column + spec.depth], obs[i])
            spec.stack(frames, slots[:, 1, column : column + spec.depth], next_obs[i])
            column += spec.depth

    def scratch(self, count: int, frame_size: int) -> Array:
        # Reused, because fresh pages cost more than the decoding does.
        if len(self._scratch) < count * frame_size:
            self._scratch = np.empty(2 * count * frame_size, np.uint8)
        return self._scratch[: count * frame_size].reshape(count, frame_size)
