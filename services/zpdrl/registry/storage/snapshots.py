"""A recording's episodes and snapshots in the store."""

import math
import struct
from collections.abc import Iterable, Iterator

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.experience.encoding.checks import check_rewards, records_of
from zpdrl.experience.schema.layout import TERMINATED, Layout
from zpdrl.registry.storage import chunks
from zpdrl.registry.storage.catalogue import label
from zpdrl.registry.storage.store import END, Table, Transaction
from zpdrl.teaching.windows import MAX_SNAPSHOTS, full_windows, stands_alone
from zpdrl.v1.experience_pb2 import Episode
from zpdrl.v1.resources_pb2 import Recording, Snapshot

_SCORE = struct.Struct("<d")


def episodes(txn: Transaction, recording_id: str, start: int = 0, stop: int = END) -> Iterator[Episode]:
    for step, value in txn.scan(Table.EPISODES, recording_id, start, stop):
        yield Episode(step=step, score=_SCORE.unpack(value)[0])


def add_episodes(txn: Transaction, recording: Recording, ended: Iterable[Episode]) -> None:
    """Stores the episodes of the steps just added, and cuts the windows that are now full."""
    for episode in ended:
        txn.put(Table.EPISODES, recording.id, episode.step, _SCORE.pack(episode.score))
    if not recording.snapshot_every:
        return

    def first_end(start: int) -> int | None:
        return next((episode.step for episode in episodes(txn, recording.id, start)), None)

    for start, stop in full_windows(_covered(recording), recording.steps, recording.snapshot_every, first_end):
        # At the limit the last window takes all the rest, rather than the run failing.
        if len(recording.snapshots) >= MAX_SNAPSHOTS - 1:
            return
        recording.snapshots.append(_window(txn, recording, start, stop, None))


def cut_by_hand(txn: Transaction, recording: Recording, start: int, stop: int, score: float | None) -> Snapshot:
    if recording.snapshot_every:
        raise FailedPreconditionError(
            f"{label(recording)} cuts its own snapshots. Leave out snapshot_every to cut them by hand."
        )
    earliest = recording.snapshots[-1].start if recording.snapshots else 0
    if not earliest <= start < stop <= recording.steps:
        raise InvalidArgumentError(
            f"The window from step {start} to {stop} is empty, out of order or not recorded yet. "
            f"It must lie from {earliest}, the last snapshot's start, to {recording.steps}."
        )
    check_rewards([score or 0.0], "score")
    if score is None and not any(episodes(txn, recording.id, start, stop)):
        raise FailedPreconditionError(
            f"No episode of {label(recording)} ended from step {start} to {stop}, so a snapshot there has no score. "
            "Give it one, or choose a longer window."
        )
    snapshot = _window(txn, recording, start, stop, score)
    last = recording.snapshots[-1] if recording.snapshots else None
    if last and (last.start, last.stop, last.score) == (start, stop, snapshot.score):
        return last
    if len(recording.snapshots) == MAX_SNAPSHOTS:
        raise FailedPreconditionError(f"{label(recording)} has {MAX_SNAPSHOTS} snapshots, the limit. Finish it.")
    recording.snapshots.append(snapshot)
    return snapshot


def cut_remainder(txn: Transaction, recording: Recording) -> Snapshot:
    """Puts the steps after the last window into a snapshot, unless snapshots were cut by hand. Returns the last."""
    start, snapshots = _covered(recording), recording.snapshots
    if not recording.steps:
        raise FailedPreconditionError(f"{label(recording)} has no steps, so it cannot teach. Record some first.")
    if not snapshots:
        snapshots.append(_window(txn, recording, 0, recording.steps, None))
    elif recording.snapshot_every and start < recording.steps:
        ended = sum(1 for _ in episodes(txn, recording.id, start))
        if stands_alone(recording.steps - start, ended, recording.snapshot_every) and len(snapshots) < MAX_SNAPSHOTS:
            snapshots.append(_window(txn, recording, start, recording.steps, None))
        else:
            last, longer = snapshots[-1], _window(txn, recording, snapshots[-1].start, recording.steps, None)
            last.stop, last.score, last.episodes = longer.stop, longer.score, longer.episodes
    return snapshots[-1]


def cut_back(txn: Transaction, recording: Recording) -> None:
    """Forgets what came after the recording's present length."""
    txn.drop(Table.EPISODES, recording.id, recording.steps)
    snapshots = recording.snapshots
    while snapshots and max(snapshots[-1].cut_step, snapshots[-1].stop) > recording.steps:
        snapshots.pop()
    txn.drop(Table.WEIGHTS, recording.id, len(snapshots))
    add_episodes(txn, recording, [])


def at(recording: Recording, index: int) -> Snapshot:
    if index >= len(recording.snapshots):
        raise NotFoundError(f"{label(recording)} has no snapshot {index}. It has {len(recording.snapshots)}, from 0.")
    return recording.snapshots[index]


def _covered(recording: Recording) -> int:
    return recording.snapshots[-1].stop if recording.snapshots else 0


def _window(txn: Transaction, recording: Recording, start: int, stop: int, score: float | None) -> Snapshot:
    scores = [episode.score for episode in episodes(txn, recording.id, start, stop)]
    if score is None:
        score = math.fsum(scores) / len(scores) if scores else _unfinished_score(txn, recording)
    return Snapshot(
        index=len(recording.snapshots),
        start=start,
        stop=stop,
        score=score,
        episodes=len(scores),
        cut_step=recording.steps,
    )


def _unfinished_score(txn: Transaction, recording: Recording) -> float:
    """For a recording in which no episode ended: the mean sum of rewards of those that it began."""
    layout, total, begun = Layout(recording.environment), 0.0, 0
    # Where a lane's last step ended a life, its next one goes on with the same game.
    lost_life: set[int] = set()
    for chunk in chunks.headers(txn, recording.id, 0):
        records = records_of(layout, chunk)
        total += float(records["reward"].sum())
        for step in records[(records["back"] == 0) | (records["flags"] != 0)]:
            lane = int(step["lane"])
            begun += not step["back"] and lane not in lost_life
            (lost_life.add if step["flags"] & TERMINATED else lost_life.discard)(lane)
    return total / max(begun, 1)
