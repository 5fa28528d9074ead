"""Requests that are small on the wire and huge once decoded, against a registry whose heap is capped."""

import shutil

import grpc
import pytest
import zstandard

from tests.counting import Counting, record_ladder
from tests.serving import Served
from zpdrl.client import connect
from zpdrl.client.environments.description import describe
from zpdrl.experience.encoding.codec import checksums
from zpdrl.experience.encoding.packer import Packer, Step
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import teaching_pb2 as teaching
from zpdrl.v1.experience_pb2 import Environment, Field, Steps


def zeros(size):
    """A zstd frame of a few kB that says, truly, that it holds `size` bytes."""
    stream = zstandard.ZstdCompressor(level=1).compressobj(size)
    return b"".join(stream.compress(bytes(1 << 20)) for _ in range(size >> 20)) + stream.flush()


def requests(lesson_id):
    packer = Packer(describe(Counting()).layout)
    packer.add(Step(0, [bytes(1024)], bytes(8), 0.0, [bytes(1024)], False, False))
    good, bomb = packer.flush(), zeros(2 << 30)

    def append(**changes):
        request = pb.AppendStepsRequest(recording="open", chunk=good)
        for name, value in changes.items():
            setattr(request.chunk, name, value)
        return request.SerializeToString()

    def create(**fields):
        environment = Environment(observation=[Field(dtype="uint8", **fields)], action=[Field(dtype="uint8")])
        return pb.CreateRecordingRequest(name="new", environment=environment).SerializeToString()

    one_frame = {"frame_sizes": len(bomb).to_bytes(4, "little") * 2, "frame_checksums": checksums([bomb] * 2).tobytes()}
    lanes = Steps(reward=[0], terminated=[0], truncated=[0], lane=[0] * 15_000_000)
    sampling = teaching.SampleBatchesRequest(lesson=lesson_id, batch_size=2**32 - 1, count=2**32 - 1)
    for data in (
        append(records=bomb),
        append(records=bomb, count=2**32 - 1),
        append(frames=bomb * 2, **one_frame),
        append(dictionary=bytes(8 << 20), dictionary_id=1),
        append() + b"\x32\x00" * 8_000_000,  # Empty episodes.
        pb.AppendStepsRequest(recording="open", steps=lanes).SerializeToString(),
        bytes(17 << 20),
        b"\xff" * (15 << 20),
        b"\x7b" * 1_000_000,  # Nested groups.
    ):
        yield "TeacherRegistry/AppendSteps", data
    yield "TeacherRegistry/CreateRecording", create(shape=[2**32 - 1] * 300_000)
    yield "TeacherRegistry/CreateRecording", create(path=[""] * 1_000_000)
    yield "TeacherRegistry/CreateRecording", b"\x12\xc0\x84\x3d" + b"\x1a\x00" * 500_000  # Empty fields.
    yield "TeacherRegistry/PutWeights", pb.PutWeightsRequest(recording="open", total_bytes=2**50).SerializeToString()
    yield (
        "TeacherRegistry/SelectTeacher",
        pb.SelectTeacherRequest(teacher="ladder", strategy="z" * 10**6).SerializeToString(),
    )
    yield "Teaching/ReportRewards", b"\x2a\x00" * 7_000_000
    yield "Teaching/SampleBatches", sampling.SerializeToString()


@pytest.mark.skipif(not shutil.which("prlimit"), reason="needs prlimit")
def test_each_is_refused_within_its_deadline_and_the_registry_keeps_serving(tmp_path):
    with (
        Served(tmp_path / "store", prefix=["prlimit", f"--data={1280 << 20}"]) as served,
        connect(served.address) as registry,
        grpc.insecure_channel(served.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        record_ladder(registry, "ladder", [0, 1])
        registry.recorder("open", Counting())
        lesson = registry.lesson("ladder", Counting(), replay="hosted")
        for number, (path, data) in enumerate(requests(lesson.id)):
            with pytest.raises(grpc.RpcError) as refusal:
                list(channel.unary_stream(f"/zpdrl.v1.{path}")(data, timeout=10))
            assert refusal.value.code().name in ("INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"), (number, refusal.value)
        assert (len(lesson.sample(8)), len(registry.teachers()), registry.teacher("open").steps) == (8, 2, 0)
