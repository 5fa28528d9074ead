"""Keeps a student's steps in the registry, which blends its batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from zpdrl.client.lesson.prefetch import Replies
from zpdrl.client.lifecycle import state
from zpdrl.client.queries.views import Steps
from zpdrl.client.recording.writer import Writer
from zpdrl.client.replay.memory import SlidingChunks
from zpdrl.client.transport.rpc import Rpc
from zpdrl.errors import FailedPreconditionError
from zpdrl.experience.encoding.packer import Step
from zpdrl.experience.sampling.batch import Batch, Unpacker
from zpdrl.experience.sampling.rows import rows_a_part
from zpdrl.experience.schema.array_spec import Array, ArraySpec
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.registry_pb2 import GetRecordingRequest, GetRecordingResponse, ReadChunksRequest, ReadChunksResponse
from zpdrl.v1.resources_pb2 import Lesson, Recording
from zpdrl.v1.teaching_pb2 import Cursor, SampleBatchesRequest, SampleBatchesResponse


class HostedReplay:
    prioritized = False

    def __init__(self, rpc: Rpc, lesson: Lesson, layout: Layout, saved: state.Saved) -> None:
        self._rpc, self._lesson_id, self._replay_id, self._layout = rpc, lesson.id, lesson.replay_id, layout
        self._writer = Writer(rpc, self._recording(rpc), layout, saved.parts["unsent"])
        if "replay_start" in saved.header:
            self._refill(SlidingChunks.of_pieces(layout, state.from_parts("replay", saved.parts)))

    @property
    def hosted_steps(self) -> int:
        return self._writer.acknowledged

    @property
    def backlog(self) -> int:
        return len(self._writer.outbox.requests)

    def add(self, step: Step) -> None:
        self._writer.add(step)

    def draw(self, teacher_only: bool, batch_size: int, count: int, cursor: Cursor, unpacker: Unpacker) -> Replies:
        self.flush()
        request = SampleBatchesRequest(
            lesson=self._lesson_id,
            batch_size=batch_size,
            count=count,
            packed=True,
            known_dictionaries=list(unpacker.decompressors),
            cursor=cursor,
            teacher_only=teacher_only,
        )
        yield from self._rpc.stream(SampleBatchesResponse, request)

    def weigh(self, batch: Batch, beta: float) -> None:
        """Hosted rows are drawn uniformly, so their weights stay 1."""

    def update_priorities(self, keys: Array, values: Array) -> bool:
        raise FailedPreconditionError('Priorities need the replay in the learner. Open the lesson with replay="local".')

    def settle(self) -> None:
        """Nothing here waits on the batches that were drawn ahead."""

    def flush(self) -> None:
        self._writer.flush()

    def save(self, final: bool) -> state.Saved:
        """A final state has the replay's steps themselves, as the registry will free them."""
        if not final:
            return state.Saved({}, {"unsent": self._writer.unsent()})
        with self._rpc.reopened() as rpc:
            start, pieces = rpc.retrying(lambda: self._fetch(rpc))
        return state.Saved({"replay_start": start}, state.as_parts("replay", pieces))

    def _recording(self, rpc: Rpc) -> Recording:
        return rpc.call(GetRecordingResponse, GetRecordingRequest(recording=self._replay_id)).recording

    def _fetch(self, rpc: Rpc) -> tuple[int, list[bytes]]:
        """The step at which a successor's replay starts, and the chunks that the steps from there on are made from."""
        replay, held = self._recording(rpc), None
        start = max(replay.first_step - self._layout.reach, 0) if replay.first_step < replay.steps else replay.steps
        for reply in rpc.stream(
            ReadChunksResponse, ReadChunksRequest(recording=replay.id, start=start, stop=replay.steps)
        ):
            held = held or SlidingChunks(self._layout, reply.chunk)
            held.add(reply.chunk)
        return replay.first_step, held.pieces() if held else []

    def _refill(self, held: SlidingChunks) -> None:
        """Appends an earlier lesson's steps. They are packed anew, since the first lean on frames that come before."""
        layout, unpacker = self._layout, Unpacker(self._layout)
        for first in range(self._writer.steps, held.table.stop, rows_a_part(layout)):
            steps = held.decode(unpacker, np.arange(first, min(first + rows_a_part(layout), held.table.stop)))
            for step in _one_by_one(layout, steps):
                self._writer.add(step)
            self._writer.send(lambda _: None, wait=False)
        self.flush()


def _one_by_one(layout: Layout, steps: Steps) -> Iterator[Step]:
    def values(specs: list[ArraySpec], arrays: Any) -> Iterator[list[bytes]]:
        return ([value.tobytes() for value in row] for row in zip(*(spec.of(arrays) for spec in specs), strict=True))

    obs, next_obs = values(layout.obs, steps.obs), values(layout.obs, steps.next_obs)
    actions = map(b"".join, values(layout.action, steps.action))
    flags = steps.terminated.tolist(), steps.truncated.tolist(), steps.first.tolist()
    return map(Step, steps.lane.tolist(), obs, actions, steps.reward.tolist(), next_obs, *flags)
