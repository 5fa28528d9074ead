"""Keeps a student's steps in the registry, which blends its batches."""

from collections.abc import Mapping

from zpdrl.client.lesson.prefetch import Replies
from zpdrl.client.recording.writer import Writer
from zpdrl.client.transport.rpc import Rpc
from zpdrl.errors import FailedPreconditionError
from zpdrl.experience.encoding.packer import Step
from zpdrl.experience.sampling.batch import Batch, Unpacker
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.registry_pb2 import GetRecordingRequest, GetRecordingResponse
from zpdrl.v1.resources_pb2 import Lesson
from zpdrl.v1.teaching_pb2 import Cursor, SampleBatchesRequest, SampleBatchesResponse


class HostedReplay:
    prioritized = False

    def __init__(self, rpc: Rpc, lesson: Lesson, layout: Layout, saved: Mapping[str, bytes]) -> None:
        self._rpc, self._lesson_id = rpc, lesson.id
        replay = rpc.call(GetRecordingResponse, GetRecordingRequest(recording=lesson.replay_id)).recording
        self._writer = Writer(rpc, replay, layout, saved["unsent"])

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

    def save(self) -> dict[str, bytes]:
        return {"unsent": self._writer.unsent()}
