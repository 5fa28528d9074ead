"""Reverb's side of the benchmarks. It runs in Reverb's own environment.

`serve FOLDER` prints a port and serves. `use PORT` answers each line, a call of Peer's, with a number.
"""

import sys
import time
from pathlib import Path

import numpy as np
import reverb
import tensorflow as tf
from answering import answer
from reverb import structured_writer
from timing import rate

TABLES = ("1", "2", "5", "10", "structured", "prioritized")


def serve(folder: str) -> None:
    samplers = {name: reverb.selectors.Uniform() for name in TABLES} | {
        "prioritized": reverb.selectors.Prioritized(0.5)
    }
    tables = [
        reverb.Table(name, sampler, reverb.selectors.Fifo(), 10**6, reverb.rate_limiters.MinSize(1))
        for name, sampler in samplers.items()
    ]
    server = reverb.Server(tables, checkpointer=reverb.checkpointers.DefaultCheckpointer(folder))
    print(server.port, flush=True)
    sys.stdin.read()


class Peer:
    """A row is the frames of obs and next_obs, each stored once. Reverb is not asked to split them."""

    def __init__(self, port: str) -> None:
        self.address = f"127.0.0.1:{port}"
        self.client = reverb.Client(self.address)

    def empty(self) -> int:
        for table in TABLES:
            self.client.reset(table)
        return 0

    def load(self, file: str, depth: int) -> int:
        self.frames, self.span = np.load(file), depth + 1
        self.rest = (np.int64(0), np.float32(0), np.float32(1))
        return len(self.frames)

    def insert(self, table: object, length: int, steps: int) -> float:
        """Steps a second. A chunk length of 0 stands for the structured writer, which chooses its own."""
        start = time.perf_counter()
        (self._insert_chunks if length else self._insert_structured)(str(table), length, self.frames[:steps])
        return steps / (time.perf_counter() - start)

    def _insert_chunks(self, table: str, length: int, frames: np.ndarray) -> None:
        with self.client.trajectory_writer(num_keep_alive_refs=max(length, self.span)) as writer:
            for column in range(4):
                writer.configure((column,), num_keep_alive_refs=max(length, self.span), max_chunk_length=length)
            for step, frame in enumerate(frames, 1):
                writer.append((frame, *self.rest))
                if step >= self.span:
                    pictures, *others = writer.history
                    writer.create_item(table, 1.0, (pictures[-self.span :], *(column[-1] for column in others)))

    def _insert_structured(self, table: str, _: int, frames: np.ndarray) -> None:
        pictures, *others = structured_writer.create_reference_step((None,) * 4)
        pattern = (pictures[-self.span :], *(column[-1] for column in others))
        writer = self.client.structured_writer([structured_writer.create_config(pattern, table)])
        for frame in frames:
            writer.append((frame, *self.rest))
        writer.flush()

    def chunk_bytes(self) -> int:
        """Of the chunks as they are held in memory, without the items that point to them."""
        (file,) = Path(self.client.checkpoint()).glob("chunks*")
        size = sum(len(record.numpy()) for record in tf.data.TFRecordDataset(str(file), "ZLIB"))
        file.unlink()
        return size

    def sample(self, table: object, streams: int, in_flight: int, batch: int, milliseconds: int) -> float:
        """Rows a second. Those of the prioritized table are given new priorities."""
        dtypes = tuple(tf.as_dtype(value.dtype) for value in (self.frames, *self.rest))
        shapes = (tf.TensorShape([self.span, *self.frames.shape[1:]]), *[tf.TensorShape([])] * 3)

        def stream(_: tf.Tensor) -> tf.data.Dataset:
            return reverb.TrajectoryDataset(self.address, str(table), dtypes, shapes, in_flight).batch(batch)

        rows = tf.data.Dataset.range(streams).interleave(
            stream, streams, num_parallel_calls=streams, deterministic=False
        )
        batches = iter(rows.map(lambda sample: (sample.info.key, sample.data)).prefetch(4))
        priorities = np.random.default_rng(0).exponential(size=batch).tolist()

        def take() -> None:
            keys, data = next(batches)
            np.asarray(memoryview(data[0]))
            if table == "prioritized":
                self.client.mutate_priorities(table, dict(zip(keys.numpy().tolist(), priorities)))  # noqa: B905

        for _ in range(4 + 1024 // batch):
            take()
        return rate(take, batch, milliseconds / 1000)


if __name__ == "__main__":
    {"serve": serve, "use": lambda port: answer(Peer(port))}[sys.argv[1]](*sys.argv[2:])
