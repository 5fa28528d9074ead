"""The service as a client in any language meets it."""

import math

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from zpdrl.registry.api import handlers
from zpdrl.registry.storage import catalogue
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import teaching_pb2 as teaching
from zpdrl.v1.experience_pb2 import Environment, Episode, Field, Steps, Tensor
from zpdrl.v1.resources_pb2 import REPLAY_HOSTED, LessonSettings

ATARI = Environment(
    observation=[Field(dtype="uint8", shape=[4, 84, 84])], action=[Field(dtype="int64", low=[0], high=[5])]
)


def stacks(numbers):
    frames = (np.asarray(numbers)[:, None] + np.arange(4)).astype(np.uint8)
    return np.broadcast_to(frames[:, :, None, None], (len(frames), 4, 84, 84)).tobytes()


def append(recording, offset, count, episodes=(), epoch=0, **changes):
    """Step n pays n and shows frames n to n + 3."""
    numbers = np.arange(offset, offset + count)
    fields = {
        "obs": [Tensor(data=stacks(numbers))],
        "action": [Tensor(data=(numbers % 6).tobytes())],
        "reward": numbers,
        "next_obs": [Tensor(data=stacks(numbers + 1))],
        "terminated": [False] * count,
        "truncated": [False] * count,
    }
    steps = Steps(**fields | changes)
    return pb.AppendStepsRequest(recording=recording, epoch=epoch, offset=offset, steps=steps, episodes=episodes)


def open_lesson(teacher="pong", environment=ATARI, **settings):
    settings = LessonSettings(replay=REPLAY_HOSTED, **settings)
    return teaching.OpenLessonRequest(teacher=teacher, environment=environment, settings=settings, name="student")


@pytest.fixture
def lesson(stock):
    """With a teacher "pong" of 100 steps, and an unfinished recording "open" of 10."""
    for name, count in (("pong", 100), ("open", 10)):
        stock.CreateRecording(pb.CreateRecordingRequest(name=name, environment=ATARI))
        stock.AppendSteps(append(name, 0, count, [Episode(step=count - 1, score=5)]))
    stock.FinishRecording(pb.FinishRecordingRequest(recording="pong"))
    return stock.OpenLesson(open_lesson(sync="adaptive:4", n_step=2, gamma=0.5, capacity=50)).lesson


def contents(stock):
    return b"".join(part.data for part in stock.BackupStore(pb.BackupStoreRequest()))


def test_512_raw_atari_rows_reach_a_stock_client_in_parts(stock, lesson):
    for offset in range(0, 30, 3):
        stock.AppendSteps(append(lesson.replay_id, offset, 3))
    request = teaching.SampleBatchesRequest(lesson=lesson.id, batch_size=512, count=2)
    parts = [part for reply in stock.SampleBatches(request) for part in reply.parts]
    rows_so_far = np.cumsum([len(part.rows.key) for part in parts])
    assert [n for n, part in zip(rows_so_far, parts, strict=True) if part.HasField("end")] == [512, 1024]
    assert sum(sum(part.rows.is_teacher) for part in parts) == 512
    for rows in (part.rows for part in parts):
        steps = np.maximum(rows.key, -1 - np.array(rows.key))
        length = np.where(steps == 99, 1, 2)
        assert (rows.obs[0].data, rows.next_obs[0].data) == (stacks(steps), stacks(steps + length))
        assert rows.action[0].data == (steps % 6).tobytes()
        assert list(rows.reward) == list(steps + (length - 1) * 0.5 * (steps + 1))
        assert list(rows.discount) == list(0.5**length)
    assert stock.GetRecording(pb.GetRecordingRequest(recording=lesson.replay_id)).recording.frames == 34


def test_a_client_with_no_cursor_gets_new_batches_and_an_exact_share(stock, lesson):
    rare = stock.OpenLesson(open_lesson(share=1 / 16)).lesson
    stock.AppendSteps(append(rare.replay_id, 0, 50))
    request = teaching.SampleBatchesRequest(lesson=rare.id, batch_size=4, count=1)
    batches = [next(stock.SampleBatches(request)).parts[0].rows for _ in range(8)]
    assert [sum(rows.is_teacher) for rows in batches] == [0, 0, 0, 1] * 2
    assert len({tuple(rows.key) for rows in batches}) == 8


def test_a_retry_counts_once_and_gets_the_same_reply(stock, lesson):
    calls = [
        (
            stock.CreateRecording,
            pb.CreateRecordingRequest(name="new", environment=ATARI, snapshot_every=5, id="a" * 32),
        ),
        (stock.AppendSteps, append("new", 0, 7, [Episode(step=3, score=1)])),
        (stock.CutSnapshot, pb.CutSnapshotRequest(recording="open", start=0, stop=10)),
        (stock.OpenLesson, teaching.OpenLessonRequest(environment=ATARI, id="b" * 32)),
        (stock.ReportRewards, teaching.ReportRewardsRequest(lesson=lesson.id, rewards=[1] * 5)),
        (stock.FinishRecording, pb.FinishRecordingRequest(recording="new")),
    ]
    for call, request in calls:
        reply, after = call(request), contents(stock)
        assert call(request) == reply
        assert contents(stock) == after or call is stock.CutSnapshot
    assert len(stock.GetRecording(pb.GetRecordingRequest(recording="open")).recording.snapshots) == 1


def report(**fields):
    return teaching.ReportRewardsRequest(**{"lesson": "student", "rewards": [1.0], **fields})


def create(**fields):
    return pb.CreateRecordingRequest(name="new", environment=Environment(action=ATARI.action, **fields))


def sample(**fields):
    return teaching.SampleBatchesRequest(**{"lesson": "student", "batch_size": 1, "count": 1, **fields})


BAD_CALLS = [
    (pb.SelectTeacherRequest(teacher="pang"), "NOT_FOUND", "Did you mean 'pong'"),
    (pb.SelectTeacherRequest(teacher="x" * 100_000), "NOT_FOUND", "no teacher"),
    (pb.SelectTeacherRequest(teacher="open"), "FAILED_PRECONDITION", "unfinished"),
    (pb.SelectTeacherRequest(teacher="pong", strategy="ahed:5"), "INVALID_ARGUMENT", "Did you mean 'ahead:5'"),
    (pb.SelectTeacherRequest(teacher="pong", reward=math.nan), "INVALID_ARGUMENT", "nan"),
    (pb.CreateRecordingRequest(name="pong", environment=ATARI), "ALREADY_EXISTS", "'pong' exists"),
    (create(), "INVALID_ARGUMENT", "0 obs fields"),
    (create(observation=[Field(dtype="object")]), "INVALID_ARGUMENT", "dtype 'object'"),
    (create(observation=[Field(dtype="uint8", shape=[2**31] * 9)]), "INVALID_ARGUMENT", "4 MiB"),
    (create(observation=ATARI.observation, lanes=10**6), "INVALID_ARGUMENT", "at most 4096"),
    (append("open", 10, 2, obs=[Tensor(data=b"short")]), "INVALID_ARGUMENT", "wrong shape"),
    (append("open", 10, 2, reward=[0, math.nan]), "INVALID_ARGUMENT", "reward is NaN"),
    (append("open", 10, 1, action=[Tensor(data=np.int64(6).tobytes())]), "INVALID_ARGUMENT", "outside the action"),
    (append("open", 10, 2, terminated=[True]), "INVALID_ARGUMENT", "1 in terminated"),
    (append("open", 10, 1, lane=[1]), "INVALID_ARGUMENT", "lane 1"),
    (append("open", 10, 2, [Episode(step=1)]), "INVALID_ARGUMENT", "from step 10 to 11"),
    (append("open", 0, 9), "ABORTED", "has 10 steps"),
    (append("open", 11, 1), "ABORTED", "has 10 steps"),
    (append("open", 10, 1, epoch=1), "ABORTED", "epoch 0"),
    (append("open", 10, 400), "RESOURCE_EXHAUSTED", "larger than max"),
    (append("pong", 100, 1), "FAILED_PRECONDITION", "never changes"),
    (pb.ResumeRecordingRequest(recording="open", steps=4), "INVALID_ARGUMENT", "No append ended at step 4"),
    (pb.DeleteRecordingRequest(recording="pong"), "FAILED_PRECONDITION", "open lessons"),
    (open_lesson(environment=create(observation=[Field(dtype="uint8")]).environment), "FAILED_PRECONDITION", "84, 84"),
    (open_lesson(n_step=1000), "INVALID_ARGUMENT", "n_step is 1000"),
    (report(lesson="nobody"), "NOT_FOUND", "no lesson 'nobody'"),
    (report(rewards=[1, math.inf]), "INVALID_ARGUMENT", "reward is inf"),
    (report(rewards=[0] * 70_000), "INVALID_ARGUMENT", "65,536"),
    (report(rewards=[0] * 700_000), "RESOURCE_EXHAUSTED", "at most 2 MiB"),
    (report(episodes=[Episode(score=math.nan)]), "INVALID_ARGUMENT", "score is NaN"),
    (report(offset=3), "ABORTED", "has 0 steps"),
    (teaching.SetSelectionRequest(lesson="student", weights=[1]), "FAILED_PRECONDITION", "manual"),
    (sample(batch_size=0), "INVALID_ARGUMENT", "batch size is 0"),
    (sample(batch_size=60_000), "INVALID_ARGUMENT", "batch size is 60000"),
    (sample(count=0), "INVALID_ARGUMENT", "count is 0"),
    (sample(cursor=teaching.Cursor(carry=math.nan)), "INVALID_ARGUMENT", "cursor"),
]


def test_bad_input_gets_its_status_and_cause_and_changes_nothing(stock, lesson):
    before = contents(stock)
    for request, status, message in BAD_CALLS:
        with pytest.raises(grpc.RpcError) as refusal:
            list(getattr(stock, type(request).__name__.removesuffix("Request"))(request))
        assert (refusal.value.code().name, message in refusal.value.details()) == (status, True), refusal.value
    assert contents(stock) == before


def test_weights_that_are_cut_short_are_not_stored(stock, lesson):
    stock.CutSnapshot(pb.CutSnapshotRequest(recording="open", remainder=True))
    with pytest.raises(grpc.RpcError, match="do not add up"):
        stock.PutWeights(iter([pb.PutWeightsRequest(recording="open", total_bytes=5, data=b"half")]))
    with pytest.raises(grpc.RpcError, match="has no weights"):
        list(stock.GetWeights(pb.GetWeightsRequest(recording="open")))


def test_a_hosted_replay_stays_within_its_capacity_on_disk(stock, lesson):
    sizes = []
    for offset in range(0, 3000, 20):
        stock.AppendSteps(append(lesson.replay_id, offset, 20))
        sizes.append(stock.GetRecording(pb.GetRecordingRequest(recording=lesson.replay_id)).recording.stored_bytes)
    # The capacity, the steps whose frames it may borrow, and a dictionary or two.
    assert max(sizes) < sizes[5] * 1.5 + 2 * (110 << 10)  # two dictionaries
    assert not any(finding.problem for finding in stock.VerifyStore(pb.VerifyStoreRequest()))
    with pytest.raises(grpc.RpcError, match="no longer holds step 2800"):
        list(stock.ReadChunks(pb.ReadChunksRequest(recording=lesson.replay_id, start=2800, stop=3000)))


def test_a_silent_lesson_stops_holding_its_teacher_and_a_silent_import_is_swept(stock, lesson, monkeypatch):
    staged = stock.CreateRecording(pb.CreateRecordingRequest(name="half", environment=ATARI, staged=True)).recording
    monkeypatch.setattr(catalogue, "SILENCE_SECONDS", 0)
    stock.DeleteRecording(pb.DeleteRecordingRequest(recording="pong"))
    stock.CreateRecording(pb.CreateRecordingRequest(name="next", environment=ATARI))
    with pytest.raises(grpc.RpcError, match="no teacher or recording"):
        stock.GetRecording(pb.GetRecordingRequest(recording=staged.id))
    with pytest.raises(grpc.RpcError, match="was deleted"):
        stock.ReportRewards(report())


def test_streams_past_the_limit_are_refused_while_short_calls_go_on(request, monkeypatch):
    monkeypatch.setattr(handlers, "MAX_STREAMS", 3)
    request.getfixturevalue("lesson")
    stock = request.getfixturevalue("stock")
    stalled = [stock.SampleBatches(sample(batch_size=32, count=60_000)) for _ in range(3)]
    assert all(next(stream).parts for stream in stalled)
    with pytest.raises(grpc.RpcError, match="3 streams open"):
        next(stock.SampleBatches(sample()))
    assert stock.SelectTeacher(pb.SelectTeacherRequest(teacher="pong")).selection.weights == [1]


def test_health_and_reflection(stock):
    health = health_pb2_grpc.HealthStub(stock.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    services = ProtoReflectionDescriptorDatabase(stock.channel).get_services()
    assert {"zpdrl.v1.TeacherRegistry", "zpdrl.v1.Teaching"} <= set(services)
