"""Draws blended batches. The learner runs this for local replay, and the registry for hosted."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.sampling.rows import Source, n_step_rows, pack, rows_a_part
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout
from zpdrl.teaching.blend import teacher_rows
from zpdrl.v1.experience_pb2 import Dictionary
from zpdrl.v1.resources_pb2 import LessonSettings, Selection
from zpdrl.v1.teaching_pb2 import Cursor, SampleBatchesResponse

MAX_BATCH_ROWS = 65_536
_MAX_BATCH_BYTES = 512 << 20
_BLOCK_ROWS = 4096
_BLOCK_BYTES = 32 << 20
# Stored bytes are copied several times on their way, which is fast while they stay in the processor's cache.
_BLOCK_STORED_BYTES = _MESSAGE_BYTES = 2 << 20
_PART_OVERHEAD_BYTES = 48


class StudentRows:
    """Picks uniformly among the complete rows of a replay."""

    def __init__(self, source: Source, first: int, n_step: int) -> None:
        self.source, self.first = source, first
        self.incomplete = source.table.incomplete(first, n_step)
        self.count = source.table.stop - first - len(self.incomplete)

    def pick(self, rng: np.random.Generator, count: int) -> Array:
        ranks = self.first + rng.integers(self.count, size=count)
        steps: Array = ranks + np.searchsorted(self.incomplete - np.arange(len(self.incomplete)), ranks, side="right")
        return steps


class TeacherRows:
    """Picks a snapshot by its weight, and then a row uniformly within it."""

    def __init__(self, source: Source, selection: Selection) -> None:
        self.source = source
        self.indices, self.starts, self.stops = np.array([(s.index, s.start, s.stop) for s in selection.snapshots]).T
        self._cumulative = np.cumsum(selection.weights)[:-1]

    def pick(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Steps, and the index of each one's snapshot."""
        chosen = np.searchsorted(self._cumulative, rng.random(count), side="right")
        return self._pick_within(rng, chosen), self.indices[chosen]

    def _pick_within(self, rng: np.random.Generator, chosen: Array) -> Array:
        steps: Array = rng.integers(self.starts[chosen], self.stops[chosen])
        return steps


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
    """The rows of consecutive batches, and the cursor after each. `sources` is the student's and the teacher's."""

    layout: Layout
    batch_size: int
    rows: Array
    frame_ids: Array
    cursors: list[Cursor]
    sources: list[Source | None]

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


@dataclass(frozen=True)
class Blender:
    layout: Layout
    settings: LessonSettings
    share: float
    teacher: TeacherRows | None
    student: StudentRows | None

    def draw(self, batch_size: int, count: int, cursor: Cursor) -> Draw:
        """The `count` batches after `cursor`."""
        teacher_counts, cursors = self._split(batch_size, count, cursor)
        is_teacher = (np.arange(batch_size) < np.array(teacher_counts)[:, None]).ravel()
        rows, frame_ids = self._pick(np.random.default_rng([self.settings.seed, cursor.batches]), is_teacher)
        sources = [side.source if side else None for side in (self.student, self.teacher)]
        return Draw(self.layout, batch_size, rows, frame_ids, cursors, sources)

    def _split(self, batch_size: int, count: int, cursor: Cursor) -> tuple[list[int], list[Cursor]]:
        """The teacher's rows in each batch, and the cursor after it."""
        share = self.share if self.student and self.student.count else 1.0
        if share and not self.teacher:
            raise FailedPreconditionError(
                "There is nothing to sample: the lesson has no teacher, and the student has no complete row. "
                f"Take at least n_step ({self.settings.n_step}) steps first."
            )
        counts, cursors, carry = [], [], cursor.carry
        for number in range(cursor.batches + 1, cursor.batches + count + 1):
            rows, carry = teacher_rows(share, batch_size, carry)
            counts.append(rows)
            cursors.append(Cursor(batches=number, carry=carry))
        return counts, cursors

    def _pick(self, rng: np.random.Generator, is_teacher: Array) -> tuple[Array, Array]:
        layout, taught = self.layout, int(is_teacher.sum())
        picks: list[tuple[Array, Source, Array, Array, Array | int]] = []
        if self.teacher and taught:
            steps, snapshots = self.teacher.pick(rng, taught)
            picks.append((is_teacher, self.teacher.source, steps, -1 - steps, snapshots))
        if self.student and taught < len(is_teacher):
            steps = self.student.pick(rng, len(is_teacher) - taught)
            picks.append((~is_teacher, self.student.source, steps, steps, -1))

        opaque = np.empty(len(is_teacher), f"V{layout.row_dtype.itemsize}")
        frame_ids = np.empty((len(is_teacher), 2, layout.depth), np.int64)
        for places, source, steps, keys, snapshot in picks:
            rows, frame_ids[places] = n_step_rows(source.table, steps, self.settings.gamma, self.settings.n_step)
            rows["key"], rows["snapshot"] = keys, snapshot
            opaque[places] = rows.view(opaque.dtype)
        return opaque.view(layout.row_dtype), frame_ids


def dictionaries(sources: Sequence[Source | None], keys: set[int], known: Container[int]) -> list[Dictionary]:
    return [
        Dictionary(key=key, data=source.dictionary(key >> 1) if key >> 1 else b"")
        for key in sorted(keys)
        if key not in known and (source := sources[key & 1])
    ]
