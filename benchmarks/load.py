"""One registry under many lessons at once: failures, the latency of short calls, and memory. Linux only.

Every lesson reports in a loop. The streaming ones also append Pong steps to a hosted replay and sample batches, and
the stalled ones open a stream and never read it. A process of its own times health checks and SelectTeacher.
"""

import argparse
import itertools
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import workloads
from grpc_health.v1 import health_pb2, health_pb2_grpc
from measuring import channel, heap_mb, scratch, serving

from zpdrl.client import connect
from zpdrl.v1 import registry_pb2, registry_pb2_grpc, teaching_pb2, teaching_pb2_grpc
from zpdrl.v1.experience_pb2 import Chunk, Episode
from zpdrl.v1.resources_pb2 import REPLAY_HOSTED, LessonSettings

CAPACITY = 4096


def learner(address: str, kind: str, chunk: Chunk, deadline: float, pause: float) -> int:
    """Returns the rows that it sampled. It speaks the protocol directly, so that 256 fit beside the registry."""
    with channel(address) as connection:
        registry, teaching = (
            registry_pb2_grpc.TeacherRegistryStub(connection),
            teaching_pb2_grpc.TeachingStub(connection),
        )
        environment = registry.GetRecording(registry_pb2.GetRecordingRequest(recording="pong")).recording.environment
        settings = LessonSettings(replay=REPLAY_HOSTED, capacity=CAPACITY, sync="adaptive:1000")
        opening = teaching_pb2.OpenLessonRequest(teacher="pong", environment=environment, settings=settings)
        lesson = teaching.OpenLesson(opening).lesson
        sampling = teaching_pb2.SampleBatchesRequest(lesson=lesson.id, batch_size=32, count=65_536, packed=True)
        stalled = teaching.SampleBatches(sampling) if kind == "stalled" else None
        sampling.count, rows = 64, 0
        for turn in itertools.count():
            offset = turn * chunk.count
            if kind == "streaming":
                append = registry_pb2.AppendStepsRequest(recording=lesson.replay_id, offset=offset, chunk=chunk)
                append.chunk.start, append.chunk.first_frame = offset, turn * len(chunk.frame_sizes) // 4
                registry.AppendSteps(append, timeout=60)
                for reply in teaching.SampleBatches(sampling, timeout=120):
                    sampling.known_dictionaries.extend(dictionary.key for dictionary in reply.dictionaries)
                    rows += 32 * len(reply.parts)
            episodes = [Episode(step=offset, score=-21 + turn % 2)]
            report = teaching_pb2.ReportRewardsRequest(lesson=lesson.id, offset=offset, episodes=episodes)
            report.rewards.extend([0.0] * chunk.count)
            teaching.ReportRewards(report, timeout=60)
            if time.time() > deadline:
                break
            time.sleep((pause if kind == "streaming" else max(pause, 1)) * np.random.uniform(0.5, 1.5))
        if stalled:
            assert stalled.cancel(), "A stalled stream had failed."
        return rows


def probe(address: str, deadline: float) -> dict[str, list[float]]:
    connection = channel(address)
    health, registry = health_pb2_grpc.HealthStub(connection), registry_pb2_grpc.TeacherRegistryStub(connection)
    calls = {
        "Health check": lambda: health.Check(health_pb2.HealthCheckRequest(), timeout=60),
        "SelectTeacher": lambda: registry.SelectTeacher(registry_pb2.SelectTeacherRequest(teacher="pong"), timeout=60),
    }
    times: dict[str, list[float]] = {name: [] for name in calls}
    while time.time() < deadline:
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - start))
        time.sleep(0.02)
    return times


def record(address: str) -> Chunk:
    """Records the teacher. Returns 256 more steps that borrow no frames, and so can be appended again and again."""
    pong = workloads.load("Pong")
    with connect(address) as registry, channel(address) as connection:
        with registry.recorder("pong", pong.env, snapshot_every=5000) as recorder:
            pong.play(recorder, 0, 20_000)
        recorder = registry.recorder("chunk", pong.env)
        pong.play(recorder, 20_000, 20_256)
        recorder.close()
        request = registry_pb2.ReadChunksRequest(recording="chunk", stop=256)
        return next(registry_pb2_grpc.TeacherRegistryStub(connection).ReadChunks(request)).chunk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--lessons", type=int, default=256)
    parser.add_argument("--streaming", type=int, default=64)
    parser.add_argument("--stalled", type=int, default=16)
    parser.add_argument("--pause", type=float, default=0, help="a streaming lesson's seconds between rounds")
    options = parser.parse_args()
    kinds = ["streaming"] * options.streaming + ["stalled"] * options.stalled
    kinds += ["reporting"] * (options.lessons - len(kinds))
    with (
        multiprocessing.get_context("spawn").Pool(1) as prober,
        scratch() as folder,
        serving(folder) as (address, server),
        ThreadPoolExecutor(len(kinds)) as threads,
    ):
        chunk, deadline = record(address), time.time() + options.seconds
        probing = prober.apply_async(probe, (address, deadline))
        learners = [threads.submit(learner, address, kind, chunk, deadline, options.pause) for kind in kinds]
        heap, disk = [], []
        for _ in range(10):
            time.sleep(options.seconds / 10)
            heap.append(heap_mb(server.pid))
            disk.append((folder / "data.mdb").stat().st_size >> 20)
        failures = [error for each in learners if (error := each.exception())]
        rows = sum(each.result() for each in learners if not each.exception())
        print(f"{len(kinds)} lessons, {len(failures)} failed, {rows / options.seconds:,.0f} rows/s in all")
        for name, times in probing.get().items():
            median, p99, most = np.percentile(times, [50, 99, 100])
            print(f"{name}: median {median:.1f} ms, 99th percentile {p99:.1f} ms, most {most:.0f} ms, of {len(times)}")
        print("Heap at each tenth of the run, MB:", *heap)
        print("Store file at each tenth, MB:", *disk)
        if failures:
            raise failures[0]


if __name__ == "__main__":
    main()
