"""Refuses steps that would store, or later serve, something wrong."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np
import zstandard

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.codec import FrameDecompressor, checksums
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import TERMINATED, TRUNCATED, Layout
from zpdrl.v1.experience_pb2 import Chunk, Episode

MAX_STEPS_A_CALL = 65_536
MAX_RAW_BYTES = 256 << 20
_MAX_RECORD_BYTES = 16 << 20
_MAX_DICTIONARY_BYTES = 1 << 20
# Batches hold rewards as float32.
_LARGEST_REWARD = float(np.finfo(np.float32).max)


def check_rewards(rewards: Iterable[float], what: str = "reward") -> None:
    for reward in rewards:
        if not -_LARGEST_REWARD <= reward <= _LARGEST_REWARD:
            kind = "NaN" if math.isnan(reward) else reward
            raise InvalidArgumentError(
                f"A {what} is {kind}. It must be a finite float32; check the environment and its wrappers."
            )


def check_step_count(count: int) -> None:
    if not 0 < count <= MAX_STEPS_A_CALL:
        raise InvalidArgumentError(f"The call has {count} steps. Send from 1 to {MAX_STEPS_A_CALL:,} at a time.")


def check_episodes(episodes: Sequence[Episode], start: int, stop: int) -> None:
    earliest = start
    for episode in episodes:
        if not earliest <= episode.step < stop:
            raise InvalidArgumentError(
                f"An episode ends at step {episode.step}, but must end from step {earliest} to {stop - 1}. "
                "Send each episode with its last step, in order, and count steps from the start of the run."
            )
        check_rewards([episode.score], "score")
        earliest = episode.step + 1


def check_lanes(layout: Layout, lanes: Array) -> None:
    if lanes.max() >= layout.lanes:
        raise InvalidArgumentError(
            f"A step is in lane {lanes.max()}, but the environment has {layout.lanes}. Count lanes from 0."
        )


def frames_through(chunk: Chunk) -> int:
    """How many frames a recording has at the end of this chunk."""
    return chunk.first_frame + len(chunk.frame_sizes) // 4


def records_of(layout: Layout, chunk: Chunk) -> Array:
    """The chunk's step records."""
    packed = chunk.records
    try:
        if zstandard.frame_content_size(packed) == chunk.count * layout.step_dtype.itemsize:
            return np.frombuffer(zstandard.decompress(packed), layout.step_dtype)
    except zstandard.ZstdError:
        pass
    raise _malformed(f"its records are not {chunk.count} of {layout.step_dtype.itemsize} bytes")


def check_chunk(layout: Layout, chunk: Chunk, dictionary: bytes, oldest_frame: int) -> None:
    """Checks a client's chunk in full. It may borrow frames from `oldest_frame` on."""
    check_step_count(chunk.count)
    if chunk.count * layout.row_bytes > MAX_RAW_BYTES or chunk.count * layout.step_dtype.itemsize > _MAX_RECORD_BYTES:
        raise _malformed("it decompresses to more than 256 MiB, or its records to more than 16 MiB")
    if len(dictionary) > _MAX_DICTIONARY_BYTES:
        raise _malformed("its dictionary is larger than 1 MiB")
    records = records_of(layout, chunk)
    check_rewards([records["reward"].min(), records["reward"].max()])
    check_lanes(layout, records["lane"])
    for i, spec in enumerate(layout.action):
        spec.check_action(records[f"action{i}"])
    if records["flags"].max() > TERMINATED | TRUNCATED:
        raise _malformed("a step has unknown flags")
    if (records["back"] > np.minimum(layout.gap, chunk.start + np.arange(chunk.count))).any():
        raise _malformed("a step continues one that is too far back")

    frame_ends = np.cumsum(records["new_frames"], dtype=np.int64)
    frames, packed_sizes = chunk.frames, chunk.frame_sizes
    if len(packed_sizes) != 4 * frame_ends[-1] or np.frombuffer(packed_sizes, "<u4").sum() != len(frames):
        raise _malformed("its steps, frame sizes and frames do not add up")
    ids = frame_ends[:, None, None] - 1 - records["frames"]
    if ids.size and ids.min() + chunk.first_frame < oldest_frame:
        raise _malformed("a step uses a frame that is too far back")
    wanted = np.broadcast_to(np.array([spec.frame_size for spec in layout.obs])[layout.frame_fields], ids.shape)
    decoded_sizes = np.zeros(frame_ends[-1], np.int64)
    decoded_sizes[ids[ids >= 0]] = wanted[ids >= 0]
    if not decoded_sizes.all():
        raise _malformed("a frame is used by no step")
    pieces = [frames[a:b] for a, b in pairwise(accumulate(np.frombuffer(packed_sizes, "<u4").tolist(), initial=0))]
    if checksums(pieces).tobytes() != chunk.frame_checksums:
        raise _malformed("a frame fails its checksum")
    if pieces and not FrameDecompressor(dictionary).has_sizes(pieces, decoded_sizes.tolist()):
        raise _malformed("a frame does not decode to its field's size")


def _malformed(cause: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"The chunk is malformed: {cause}. Pack it with the SDK, or send plain tensors.")
