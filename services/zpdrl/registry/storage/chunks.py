"""A recording's chunks in the store: adding them, freeing old ones, and cutting back."""

from collections.abc import Iterator

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import check_chunk, frames_through
from zpdrl.experience.schema.layout import Layout
from zpdrl.registry.storage.store import END, Table, Transaction
from zpdrl.v1.experience_pb2 import Chunk
from zpdrl.v1.resources_pb2 import Recording


def headers(txn: Transaction, recording_id: str, start: int, stop: int = END) -> Iterator[Chunk]:
    """The chunks that hold any of a range of steps, without their frames and dictionaries."""
    first = txn.floor(Table.CHUNKS, recording_id, start) or 0
    for _, value in txn.scan(Table.CHUNKS, recording_id, first, stop):
        chunk = Chunk.FromString(bytes(value))
        if chunk.start + chunk.count > start:
            yield chunk


def holding(txn: Transaction, recording_id: str, step: int) -> Chunk | None:
    return next(headers(txn, recording_id, step, step + 1), None) if step >= 0 else None


def fill(txn: Transaction, recording_id: str, chunk: Chunk, with_dictionary: bool) -> None:
    """Gives a header its frames again."""
    if chunk.frame_sizes:
        chunk.frames = bytes(txn.require(Table.FRAMES, recording_id, chunk.start))
    if chunk.dictionary_id and with_dictionary:
        chunk.dictionary = bytes(txn.require(Table.DICTIONARIES, recording_id, chunk.dictionary_id))


def check(txn: Transaction, recording: Recording, layout: Layout, chunk: Chunk) -> None:
    """Refuses a client's chunk unless it is sound and follows on from the recording."""
    dictionary = chunk.dictionary
    if dictionary:
        usable = chunk.dictionary_id == chunk.start + 1
    elif chunk.dictionary_id:
        previous = holding(txn, recording.id, chunk.start - 1)
        usable = previous is not None and previous.dictionary_id == chunk.dictionary_id
        dictionary = bytes(txn.require(Table.DICTIONARIES, recording.id, chunk.dictionary_id)) if usable else b""
    else:
        usable = True
    if not usable or (chunk.start, chunk.first_frame) != (recording.steps, recording.frames):
        raise InvalidArgumentError(
            f"The chunk does not follow on. It must start at step {recording.steps} and frame {recording.frames}, "
            "with its own dictionary, the last chunk's, or none."
        )
    oldest = next(headers(txn, recording.id, chunk.start - layout.reach), chunk)
    check_chunk(layout, chunk, dictionary, oldest.first_frame)


def add(txn: Transaction, recording: Recording, chunk: Chunk) -> None:
    """Stores the chunk, and leaves its header in `chunk`. Frames lie apart so that an index loads without them."""
    frames, dictionary = chunk.frames, chunk.dictionary
    chunk.ClearField("frames")
    chunk.ClearField("dictionary")
    header = chunk.SerializeToString()
    txn.put(Table.CHUNKS, recording.id, chunk.start, header)
    if frames:
        txn.put(Table.FRAMES, recording.id, chunk.start, frames)
    if dictionary:
        txn.put(Table.DICTIONARIES, recording.id, chunk.dictionary_id, dictionary)
    recording.steps += chunk.count
    recording.frames = frames_through(chunk)
    recording.stored_bytes += len(header) + len(frames) + len(dictionary)


def free_old(txn: Transaction, recording: Recording, layout: Layout) -> None:
    """Frees what a hosted replay needs neither now nor if it is resumed from its last checkpoint."""
    span, checkpoint = recording.capacity + layout.reach, recording.checkpoint_step
    recording.first_step = max(recording.first_step, recording.steps - recording.capacity)
    for start, needed in ((0, checkpoint - span), (checkpoint, recording.steps - span)):
        if needed > start and (kept := holding(txn, recording.id, needed)):
            _drop(txn, recording, start, kept)


def cut_back(txn: Transaction, recording: Recording, layout: Layout, steps: int) -> None:
    last = holding(txn, recording.id, steps - 1)
    if last and last.start + last.count != steps:
        raise InvalidArgumentError(f"No append ended at step {steps}. Resume from a count that one acknowledged.")
    _drop(txn, recording, steps, None)
    recording.steps = steps
    if last or not steps:
        recording.frames = frames_through(last) if last else 0
    if recording.capacity:
        # A checkpoint older than the last one may have lost the start of its replay.
        oldest = last
        while oldest and (earlier := holding(txn, recording.id, oldest.start - 1)):
            oldest = earlier
        _drop(txn, recording, 0, oldest)
        intact = oldest.start + (layout.reach if oldest.first_frame else 0) if oldest else steps
        recording.first_step = min(max(intact, steps - recording.capacity), steps)
        recording.checkpoint_step = steps


def _drop(txn: Transaction, recording: Recording, start: int, kept: Chunk | None) -> None:
    """Deletes the chunks from `start` up to `kept`, or to the end, with the dictionaries that only they use."""
    stop = kept.start if kept else END
    freed = txn.drop(Table.CHUNKS, recording.id, start, stop) + txn.drop(Table.FRAMES, recording.id, start, stop)
    freed += txn.drop(Table.DICTIONARIES, recording.id, start + 1, kept.dictionary_id or stop + 1 if kept else END)
    txn.drop(Table.RECEIPTS, recording.id, start, stop)
    recording.stored_bytes -= freed
