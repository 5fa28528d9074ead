"""Sampling, recording and storage, beside Reverb, TorchRL and Stable-Baselines3 with the same frames.

python benchmarks/replay.py [hosted recording storage local] [--data Pong vectors]
"""

import argparse
import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import peers
import workloads
from measuring import heap_mb, in_turns, ratio, row, scratch, serving, spread, table
from timing import duration, rate
from workloads import ATARI, OTHERS, TRAINED, ZPD_GAMES

from zpdrl.client import Lesson, Registry, connect

BATCHES = (32, 512)
PRIORITIZED = ("Seaquest-trained", "vectors")
thousands = partial(spread, unit=1000)


def sustained(lesson: Lesson, take: Callable[[], object], batch: int, seconds: float) -> float:
    rate(take, batch, 0.2)  # uses up what was drawn while the others were timed
    rows = rate(take, batch, seconds)
    lesson.sample(1)  # ends the stream, so that the registry is idle in the others' turns
    return rows


def hosted(registry: Registry, reverb: peers.Reverb, options: argparse.Namespace) -> None:
    settings = "Reverb's chunk length, streams, rows in flight"
    table("Hosted batches, thousands of rows a second", "Data", "Batch", "zpdrl", "Reverb", "Ratio", settings)
    for name in options.data or (*ATARI, *OTHERS):
        workload = workloads.load(name)
        lengths = {str(length): length for length in ((2, 5, 10) if workload.depth > 1 else (1, 2, 10))}
        reverb.load(workload, lengths)
        with workload.lesson(registry, replay="hosted") as lesson:
            for batch in BATCHES:
                theirs, best = reverb.sampler(list(lengths), batch, options.seconds)
                ours = partial(sustained, lesson, partial(lesson.sample, batch), batch, options.seconds)
                rates = in_turns({"zpdrl": ours, "Reverb": theirs}, options.repeats).values()
                row(name, batch, *map(thousands, rates), ratio(*rates), best)


def recording(registry: Registry, reverb: peers.Reverb, options: argparse.Namespace) -> None:
    headers = ("Data", "zpdrl, 1 lane", "zpdrl, 8 lanes", "Reverb", "Ratios", "Reverb's chunk length")
    table("Recording, thousands of steps a second", *headers)

    def ours(record: Callable[[Registry, str, int], None], steps: int) -> float:
        seconds = duration(lambda: record(registry, "timed", steps))
        registry.delete("timed")
        return steps / seconds

    def theirs(length: int, steps: int) -> float:
        reverb("empty")
        return reverb("insert", "structured", length, steps)

    for name in options.data or (*ATARI[::3], *OTHERS):
        workload = workloads.load(name)
        steps = workload.steps
        reverb.load(workload, {})
        writers = {str(length): partial(theirs, length, steps) for length in (0, 5, 10)}
        contenders = {each.__name__: partial(ours, each, steps) for each in (workload.record, workload.record_lanes)}
        found = in_turns(contenders | writers, options.repeats)
        length = max(writers, key=lambda name: np.median(found[name]))
        rates, peer = [found[name] for name in contenders], found[length]
        ratios = ", ".join(ratio(each, peer) for each in rates)
        row(name, *map(thousands, (*rates, peer)), ratios, int(length) or "its structured writer's")


def storage(_: Registry, __: peers.Reverb, options: argparse.Namespace) -> None:
    """In a new store and a new server, which have no freed space to reuse."""
    table("Bytes a step", "Data", "zpdrl's store file", "Reverb's memory, chunk length 10", "Reverb / zpdrl")

    def add(name: str) -> np.ndarray:
        workload = workloads.load(name)
        before = held()
        workload.record(registry, name, workload.steps)
        reverb("load", workload.file, workload.depth)
        reverb("insert", 10, 10, workload.steps)
        return show(name, (held() - before) / workload.steps)

    def held() -> np.ndarray:
        return np.array([(folder / "data.mdb").stat().st_size, heap_mb(reverb.server_pid) << 20])

    def show(name: str, sizes: np.ndarray) -> np.ndarray:
        row(name, *(f"{size:,.0f}" for size in sizes), f"{sizes[1] / sizes[0]:.1f}")
        return sizes

    with scratch() as folder, connect(folder) as registry, peers.reverb() as reverb:
        names = options.data or ZPD_GAMES
        sizes = [add(name) for name in names]
        show("mean of those", np.mean(sizes, axis=0))
        if not options.data:
            names, sizes = (*names, *TRAINED), sizes + [add(name) for name in TRAINED]
        chunks = reverb("chunk_bytes") / sum(workloads.load(name).steps for name in names)
        show("mean of all, and Reverb's chunks alone", np.array([np.mean(sizes, axis=0)[0], chunks]))


def local(registry: Registry, reverb: peers.Reverb, options: argparse.Namespace) -> None:
    names = ("zpdrl", "zpdrl, frames not kept", "TorchRL", "SB3")
    table("Local batches, thousands of rows a second", "Data", "Batch", *names, "To TorchRL", "To SB3")
    seconds, prioritized_rows = options.seconds / 2, []
    with peers.buffers() as buffers:
        for name in options.data or (*ATARI[1::2], *OTHERS):
            workload = workloads.load(name)
            buffers("load", workload.file, workload.depth)
            with workload.lesson(registry) as kept, workload.lesson(registry, decoded_limit=0) as compressed:
                for _ in range(300):  # decodes each frame for the first time
                    kept.sample(512)
                for batch in BATCHES:
                    ours = [
                        partial(sustained, each, partial(each.sample, batch), batch, seconds)
                        for each in (kept, compressed)
                    ]
                    theirs = [buffers.sampler(kind, batch, seconds) for kind in ("blend", "sb3")]
                    rates = in_turns(dict(zip(names, ours + theirs, strict=True)), options.repeats)
                    row(
                        name,
                        batch,
                        *map(thousands, rates.values()),
                        *(ratio(rates["zpdrl"], rates[peer]) for peer in names[2:]),
                    )
                if name in PRIORITIZED:
                    reverb.load(workload, {"prioritized": 5 if workload.depth > 1 else 2})
                    prioritized_rows += [
                        (name, *prioritized(kept, buffers, reverb, batch, options)) for batch in BATCHES
                    ]
    headers = ("Data", "Batch", "zpdrl", "TorchRL", "Reverb", "To the faster")
    table("Prioritized sampling and updating, thousands of rows a second", *headers)
    for cells in prioritized_rows:
        row(*cells)


def prioritized(
    lesson: Lesson, buffers: peers.Buffers, reverb: peers.Reverb, batch: int, options: argparse.Namespace
) -> list[object]:
    priorities = itertools.cycle(np.random.default_rng(0).exponential(size=(64, batch)))

    def take() -> None:
        lesson.update_priorities(lesson.sample(batch).key, next(priorities))

    contenders = {
        "zpdrl": partial(sustained, lesson, take, batch, options.seconds),
        "TorchRL": buffers.sampler("prioritized", batch, options.seconds),
        "Reverb": reverb.sampler(["prioritized"], batch, options.seconds)[0],
    }
    ours, *theirs = in_turns(contenders, options.repeats).values()
    return [batch, *map(thousands, (ours, *theirs)), ratio(ours, max(theirs, key=np.median))]


def main() -> None:
    sections = {each.__name__: each for each in (hosted, recording, storage, local)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--data", nargs="+", choices=[*ZPD_GAMES, *TRAINED, *OTHERS])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.6)
    options = parser.parse_args()
    with scratch() as folder, serving(folder) as (address, _), connect(address) as registry, peers.reverb() as reverb:
        for name in options.sections:
            sections[name](registry, reverb, options)


if __name__ == "__main__":
    main()
