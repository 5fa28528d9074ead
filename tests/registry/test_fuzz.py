"""Seeded fuzzing of what zpdrl decodes itself: chunks, requests and backups."""

import io
import random

import grpc
import pytest
import zstandard

from tests.counting import Counting, Player, record_ladder, stacked
from zpdrl.client.environments.description import describe
from zpdrl.errors import ZpdrlError
from zpdrl.experience.encoding.packer import Packer, Step
from zpdrl.folder import backup_file
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import teaching_pb2 as teaching
from zpdrl.v1.resources_pb2 import REPLAY_HOSTED, LessonSettings


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 3])):
        at = rng.randrange(len(data) + 1)
        new = rng.choice([rng.randbytes(1), rng.randbytes(1), b"\xff", b"\0", b"", rng.randbytes(4)])
        data[at : at + 1] = new
    return bytes(data)


def attempt(call):
    """Whether the call was accepted. A refusal must be one that the registry meant."""
    try:
        call()
    except grpc.RpcError as error:
        assert error.code().name not in ("INTERNAL", "UNKNOWN", "UNAVAILABLE", "DEADLINE_EXCEEDED"), error
        return False
    return True


def test_a_mutated_chunk_is_refused_or_can_be_sampled(stock, registry):
    env, rng, accepted = stacked(Counting([3, 9])), random.Random(0), 0
    layout = describe(env).layout
    packer, (obs, _) = Packer(layout), env.reset()
    for _ in range(3):
        next_obs = env.step(0)[0]
        packer.add(Step(0, [obs.tobytes()], bytes(8), 1.0, [next_obs.tobytes()], False, False))
        obs = next_obs
    good = packer.flush()
    opening = teaching.OpenLessonRequest(
        environment=layout.environment, settings=LessonSettings(replay=REPLAY_HOSTED, n_step=2)
    )
    lesson = stock.OpenLesson(opening).lesson
    for _ in range(400):
        request = pb.AppendStepsRequest(recording=lesson.replay_id, chunk=good)
        field = rng.choice(["records", "records", "records", "frame_sizes", "frames", "dictionary"])
        if field == "records":
            request.chunk.records = zstandard.compress(mutate(rng, zstandard.decompress(good.records)))
        else:
            setattr(request.chunk, field, mutate(rng, getattr(good, field)))
        if attempt(lambda request=request: stock.AppendSteps(request)):
            accepted += 1
            sampling = teaching.SampleBatchesRequest(lesson=lesson.id, batch_size=16, count=1)
            attempt(lambda sampling=sampling: list(stock.SampleBatches(sampling)))
            lesson = stock.OpenLesson(opening).lesson
    assert 0 < accepted < 200
    assert not any(finding.problem for finding in registry.verify())


def test_mutated_requests_never_break_the_registry(stock, registry):
    record_ladder(registry, "ladder", [0, 1])
    env, rng = Counting(), random.Random(0)
    student = registry.lesson("ladder", env, replay="hosted")
    Player(env).play(student, 300)
    checkpoint = teaching.Checkpoint.FromString(student.state_dict()["checkpoint"])
    environment = describe(env).layout.environment
    settings = LessonSettings(strategy="ahead:1", sync="adaptive:5", gamma=0.5, capacity=99, n_step=2)
    seeds = {
        "TeacherRegistry/CreateRecording": pb.CreateRecordingRequest(name="new", environment=environment, staged=True),
        "TeacherRegistry/SelectTeacher": pb.SelectTeacherRequest(teacher="ladder", reward=1, strategy="random", seed=1),
        "TeacherRegistry/ReadChunks": pb.ReadChunksRequest(recording="ladder", start=1, stop=30),
        "Teaching/OpenLesson": teaching.OpenLessonRequest(teacher="ladder", environment=environment, settings=settings),
        "Teaching/ReportRewards": teaching.ReportRewardsRequest(lesson=student.id[:8], offset=250, rewards=[1, 2]),
        "Teaching/SampleBatches": teaching.SampleBatchesRequest(
            lesson=student.id[:8], batch_size=2, count=1, cursor=teaching.Cursor(batches=1, carry=0.5)
        ),
        "Teaching/ResumeLesson": teaching.ResumeLessonRequest(checkpoint=checkpoint),
    }
    accepted = 0
    for _ in range(1500):
        path, seed = rng.choice(list(seeds.items()))
        call = stock.channel.unary_stream(f"/zpdrl.v1.{path}")(mutate(rng, seed.SerializeToString()), timeout=10)
        accepted += attempt(lambda call=call: next(call, None))
        call.cancel()
    assert 50 < accepted < 1000
    assert not any(finding.problem for finding in registry.verify())


def test_every_change_to_a_backup_is_noticed(registry, tmp_path):
    record_ladder(registry, "ladder", [0, 1])
    good, rng = registry.backup(tmp_path / "good").read_bytes(), random.Random(0)
    assert len(list(backup_file.read(io.BytesIO(good)))) > 10
    for bad in {mutate(rng, good) for _ in range(1000)} - {good} | {good[:n] for n in range(0, len(good), 37)}:
        with pytest.raises(ZpdrlError):
            list(backup_file.read(io.BytesIO(bad)))
