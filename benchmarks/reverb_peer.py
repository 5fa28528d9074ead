"""Reverb's side of hosted.py. It runs in Reverb's own environment.

`serve` prints a port and serves. `sample PORT FRAMES` fills one table per chunk length, and then answers each line
"CHUNK_LENGTH STREAMS IN_FLIGHT BATCH SECONDS" with the rows a second that it sampled.
"""

import sys
import time

import numpy as np
import reverb
import tensorflow as tf

CHUNK_LENGTHS = (2, 5, 10)


def serve() -> None:
    tables = [
        reverb.Table(
            str(length), reverb.selectors.Uniform(), reverb.selectors.Fifo(), 10**6, reverb.rate_limiters.MinSize(1)
        )
        for length in CHUNK_LENGTHS
    ]
    server = reverb.Server(tables)
    print(server.port, flush=True)
    sys.stdin.read()


def fill(client: reverb.Client, frames: np.ndarray, length: int) -> None:
    """A row is five frames, each stored once. Reverb is not asked to split them into obs and next_obs."""
    with client.trajectory_writer(num_keep_alive_refs=max(length, 5)) as writer:
        for column in ("frame", "action", "reward", "discount"):
            writer.configure((column,), num_keep_alive_refs=max(length, 5), max_chunk_length=length)
        for step, frame in enumerate(frames):
            writer.append({"frame": frame, "action": np.int64(0), "reward": np.float32(0), "discount": np.float32(1)})
            if step >= 4:
                row = {column: history[-1] for column, history in writer.history.items()}
                writer.create_item(str(length), 1.0, row | {"frame": writer.history["frame"][-5:]})
            if step % 1000 == 999:
                writer.flush()


def rate(address: str, length: int, streams: int, in_flight: int, batch: int, seconds: float) -> float:
    dtypes = {"frame": tf.uint8, "action": tf.int64, "reward": tf.float32, "discount": tf.float32}
    shapes = {name: tf.TensorShape([5, 84, 84] if name == "frame" else []) for name in dtypes}

    def stream(_: tf.Tensor) -> tf.data.Dataset:
        return reverb.TrajectoryDataset(address, str(length), dtypes, shapes, in_flight).batch(batch)

    dataset = tf.data.Dataset.range(streams).interleave(
        stream, streams, num_parallel_calls=streams, deterministic=False
    )
    batches = iter(dataset.map(lambda sample: sample.data).prefetch(4))
    for _ in range(20):
        next(batches)
    start, rows = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        rows += len(np.asarray(memoryview(next(batches)["frame"])))
    return rows / (time.perf_counter() - start)


def sample(port: str, frames_file: str) -> None:
    address = f"127.0.0.1:{port}"
    for length in CHUNK_LENGTHS:
        fill(reverb.Client(address), np.load(frames_file), length)
    print(*CHUNK_LENGTHS, flush=True)
    for line in sys.stdin:
        *settings, seconds = line.split()
        print(rate(address, *map(int, settings), float(seconds)), flush=True)


if __name__ == "__main__":
    {"serve": serve, "sample": sample}[sys.argv[1]](*sys.argv[2:])
