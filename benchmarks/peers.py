"""Other replay systems, each at the best of the settings that are tried."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from measuring import Child, ask, process, scratch
from workloads import Workload

Measure = Callable[[], float]


class Remote:
    """A peer in a process of its own, which answers each call with a number."""

    def __init__(self, client: Child) -> None:
        self._client = client

    def __call__(self, *words: object) -> float:
        return float(ask(self._client, *words)[0])


class Reverb(Remote):
    server_pid = 0

    def load(self, workload: Workload, lengths: dict[str, int]) -> None:
        """Fills each table, with its chunk length."""
        self("empty")
        self("load", workload.file, workload.depth)
        for table, length in lengths.items():
            self("insert", table, length, len(workload.frames))

    def sampler(self, tables: list[str], batch: int, seconds: float) -> tuple[Measure, str]:
        """The best table first, and then the best number of streams and of rows in flight."""
        many = max(8 * batch, 1024)
        options = [(table, 1, many) for table in tables]
        rates = {option: self("sample", *option, batch, 400) for option in options}
        table = max(rates, key=rates.__getitem__)[0]
        options = [(table, 2, many), (table, 1, 2 * batch), (table, 2, 2 * batch)]
        rates |= {option: self("sample", *option, batch, 400) for option in options}
        best = max(rates, key=rates.__getitem__)
        return partial(self, "sample", *best, batch, round(1000 * seconds)), ", ".join(map(str, best))


@contextmanager
def reverb() -> Iterator[Reverb]:
    command = ".venv-reverb/bin/python", Path(__file__).with_name("reverb_peer.py")
    with (
        scratch() as folder,
        process(*command, "serve", folder) as server,
        process(*command, "use", ask(server)[0]) as client,
    ):
        peer = Reverb(client)
        peer.server_pid = server.pid
        yield peer


class Buffers(Remote):
    def sampler(self, kind: str, batch: int, seconds: float) -> Measure:
        """The best of its ways to take a batch, with one thread of PyTorch's or all."""
        options = itertools.product(range(int(self("prepare", kind, batch))), {1, os.cpu_count() or 1})
        best = max(options, key=lambda option: self("sample", kind, *option, batch, 200))
        return partial(self, "sample", kind, *best, batch, round(1000 * seconds))


@contextmanager
def buffers() -> Iterator[Buffers]:
    # Or malloc gives each large batch back to the kernel, which costs these buffers most of their time.
    keeping = "MALLOC_TRIM_THRESHOLD_=1073741824", "MALLOC_MMAP_THRESHOLD_=33554432"
    with process("env", *keeping, ".venv-buffers/bin/python", Path(__file__).with_name("buffers_peer.py")) as client:
        yield Buffers(client)
