"""Start-up times, and a registry that holds a teacher of the ZPD paper's size: 6M steps, 23 snapshots. Linux only.

The teacher is a real recording whose last chunks are repeated, with a new dictionary as often as a recorder makes one.
"""

import argparse
import itertools
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from measuring import channel, heap_mb, in_turns, ratio, row, scratch, serving, spread, table
from replay import sustained
from timing import duration

from zpdrl.client import Registry, connect
from zpdrl.experience.encoding.checks import frames_through
from zpdrl.experience.encoding.codec import dictionary_life
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1.registry_pb2_grpc import TeacherRegistryStub

WINDOW = 250_000
CENTRES = (400_000, *range(750_000, 5_750_001, WINDOW), 5_900_000)
STEPS = CENTRES[-1] + WINDOW // 2
seconds = partial(spread, digits=2)


def tile(address: str, workload: workloads.Workload) -> None:
    with connect(address) as registry, channel(address) as connection:
        stub, recorder = TeacherRegistryStub(connection), registry.recorder("paper", workload.env)
        workload.play(recorder, 0, workload.steps)
        recorder.close()
        chunks = [
            reply.chunk for reply in stub.ReadChunks(pb.ReadChunksRequest(recording="paper", stop=workload.steps))
        ]
        chunks = [chunk for chunk in chunks if chunk.dictionary_id == chunks[-1].dictionary_id]
        dictionary, dictionary_id = chunks[0].dictionary, chunks[0].dictionary_id
        steps, frames = workload.steps, frames_through(chunks[-1])
        for chunk in itertools.cycle(chunks):
            renewed = steps - dictionary_id >= dictionary_life(dictionary_id)
            dictionary_id = steps + 1 if renewed else dictionary_id
            chunk.start, chunk.first_frame = steps, frames
            chunk.dictionary_id, chunk.dictionary = dictionary_id, dictionary if renewed else b""
            stub.AppendSteps(pb.AppendStepsRequest(recording=recorder.id, offset=steps, chunk=chunk))
            steps, frames = steps + chunk.count, frames_through(chunk)
            if steps >= STEPS:
                break
        for score, centre in enumerate(CENTRES):
            window = {"start": centre - WINDOW // 2, "stop": centre + WINDOW // 2}
            stub.CutSnapshot(pb.CutSnapshotRequest(recording=recorder.id, score=score, **window))
        registry.finish("paper")


def command(*words: str) -> float:
    return duration(lambda: subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL))


def start_up(folder: Path) -> float:
    def serve() -> None:
        with serving(folder) as (address, _), connect(address) as registry:
            registry.select("paper", 0.0)

    return duration(serve)


def first_batch(registry: Registry, workload: workloads.Workload, replay: str) -> float:
    def take() -> None:
        with registry.lesson("paper", workload.env, replay=replay) as lesson:
            lesson.sample(32)

    return duration(take)


def sampling(registry: Registry, workload: workloads.Workload, replay: str, repeats: int) -> None:
    """With frames that stay compressed on both sides, as 1.75M selected steps would not fit decoded."""
    half, options = workload.steps // 2, {"replay": replay, "decoded_limit": 0}
    with workload.lesson(registry, **options) as small, registry.lesson("paper", workload.env, **options) as large:
        workload.play(large, half, workload.steps)
        contenders = {
            name: partial(sustained, each, partial(each.sample, 32), 32, 0.8)
            for name, each in (("large", large), ("small", small))
        }
        for measure in contenders.values():
            measure()
        rates = in_turns(contenders, repeats)
        row(
            f"Rows a second, {replay}",
            f"{spread(rates['large'])}, which is {ratio(*rates.values())} of a small teacher's",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="Seaquest-trained", choices=workloads.ATARI)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder in which the teacher is made once")
    options = parser.parse_args()
    workload, rounds = workloads.load(options.data), range(options.repeats)
    table("Start-up and size", "What", "Measured")
    row("`zpdrl --help`, s", seconds([command("-m", "zpdrl.cli", "--help") for _ in rounds]))
    row("`import zpdrl.client`, s", seconds([command("-c", "import zpdrl.client") for _ in rounds]))
    with scratch() as temporary:
        folder = options.keep or temporary
        if not (folder / "data.mdb").exists():
            with serving(folder) as (address, _):
                tile(address, workload)
        row("The store, MB", f"{(folder / 'data.mdb').stat().st_size / 1e6:,.0f}")
        row("From starting the registry to its first answer, s", seconds([start_up(folder) for _ in rounds]))
        with serving(folder) as (address, server), connect(address) as registry:
            times = [duration(partial(registry.select, "paper", float(n % 23))) for n in range(2000)]
            row("`SelectTeacher`, ms", "{:.2f}, 99th percentile {:.2f}".format(*1000 * np.percentile(times, [50, 99])))
            for replay in ("hosted", "local"):
                times = [first_batch(registry, workload, replay) for _ in range(3)]
                row(f"From opening a lesson to its first batch, {replay}, s", seconds(times))
                sampling(registry, workload, replay, options.repeats)
            row("The registry's heap after all that, MB", heap_mb(server.pid))


if __name__ == "__main__":
    main()
