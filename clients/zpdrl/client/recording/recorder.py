"""Records any agent as a teacher."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from zpdrl.client.environments.description import Description
from zpdrl.client.environments.observer import Info, Observer
from zpdrl.client.lifecycle import state
from zpdrl.client.lifecycle.endings import Run
from zpdrl.client.queries.views import Episode, Recording, Snapshot
from zpdrl.client.recording.weights import Weights, encode
from zpdrl.client.recording.writer import Writer
from zpdrl.client.transport.interrupts import uninterrupted
from zpdrl.client.transport.rpc import Rpc, build
from zpdrl.errors import FailedPreconditionError, ZpdrlError
from zpdrl.experience.encoding.packer import Step
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import resources_pb2

_PART_BYTES = 1 << 20


class Recorder(Run):
    """Made by `Registry.recorder`. A clean exit from its `with` block finishes the recording; an error does not."""

    def __init__(
        self,
        rpc: Rpc,
        name: str,
        recording: resources_pb2.Recording,
        description: Description,
        weights: Callable[[], Weights] | None,
        saved: state.Saved,
    ) -> None:
        # The name that the run knows it by, which its states keep through a rename.
        self.id, self.name = recording.id, name
        self._rpc, self._weights, self._every = rpc, weights, recording.snapshot_every
        self._observer = Observer(description)
        self._writer = Writer(rpc, recording, description.layout, saved.parts["unsent"])
        self._window_start = recording.snapshots[-1].stop if recording.snapshots else 0
        # The indices of the snapshots that are waiting for their weights.
        self._unweighted: list[int] = saved.header.get("unweighted", [])
        # Whether a window may have closed. It stays so through an outage, until a flush has the reply.
        self._flush_due = bool(self._writer.outbox.requests)
        self._staged = self._discard_on_close = recording.staged
        # A resumed run has steps to lose, so its weights are not refused.
        self._tried_weights = not weights or self.steps > 0
        # Whether a clean end of the connection's `with` block finishes it, as for a wrapper that was not closed.
        self.ends_with_connection = False
        self._begin(self._writer.epoch)

    @property
    def steps(self) -> int:
        """The steps recorded so far, over all copies of the environment."""
        return self._writer.steps

    @uninterrupted
    def observe(
        self, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any, info: Info = None
    ) -> list[Episode]:
        """Records what one call of `env.step` took and returned. Returns the episodes that ended."""
        self._make_room()
        return self._add(self._observer.observe(obs, action, reward, next_obs, terminated, truncated, info))

    @uninterrupted
    def append(self, steps: Iterable[tuple[Step, float | None]]) -> list[Episode]:
        """For importers: records steps that are in the stored layout already, each with a score if it ends a game."""
        self._make_room()
        return self._add(steps)

    def _make_room(self) -> None:
        self._check_open()
        if not self._tried_weights:
            self._try_weights()
        if self._writer.outbox.full:
            self.flush()

    def _add(self, steps: Iterable[tuple[Step, float | None]]) -> list[Episode]:
        writer, ended = self._writer, []
        for step, score in steps:
            if score is not None:
                ended.append(Episode(writer.steps, score))
            writer.add(step, score)
            # A window can close at its full length, or after that where an episode ends. Its weights are of then.
            overdue = writer.steps - self._window_start - self._every
            self._flush_due |= self._every > 0 and (overdue == 0 or (overdue > 0 and score is not None))
        if self._flush_due or self._unweighted:
            self.flush()
        elif writer.outbox.waiting:
            writer.send(self._note, wait=False)
        return ended

    def restart(self, lanes: Iterable[int] | None = None) -> None:
        """Says that the environment was reset. Needed only if its first observation may equal the last one."""
        self._observer.restart(lanes)

    @uninterrupted
    def flush(self) -> None:
        """Waits until every step so far is on the registry's disk."""
        self._writer.flush(self._note)
        self._flush_due = False
        while self._unweighted:
            self._save_weights(self._unweighted[0])
            del self._unweighted[0]

    def _note(self, snapshot: resources_pb2.Snapshot) -> None:
        self._window_start = snapshot.stop
        self._unweighted.append(snapshot.index)

    @uninterrupted
    def snapshot(self, start: int, stop: int, score: float | None = None, weights: Weights | None = None) -> Snapshot:
        """Cuts a snapshot by hand. Without a score, it gets the mean of the episodes that end in its window."""
        self._check_open()
        request = build(
            pb.CutSnapshotRequest, recording=self.id, epoch=self._writer.epoch, start=start, stop=stop, score=score
        )
        encoded = encode(weights)
        self.flush()
        snapshot = self._rpc.call(pb.CutSnapshotResponse, request).snapshot
        self._window_start = snapshot.stop
        self._put_weights(snapshot.index, encoded)
        return replace(Snapshot.of(snapshot), has_weights=bool(encoded) or self._save_weights(snapshot.index))

    @uninterrupted
    def state_dict(self) -> state.State:
        """What `Registry.recorder(..., resume=)` needs. Steps that the registry cannot take now are kept in it."""
        with suppress(*state.POSTPONED):
            self.flush()
        writer = self._writer
        header = {"id": self.id, "name": self.name, "epoch": writer.epoch, "steps": writer.acknowledged}
        return state.dump("recorder", header | {"unweighted": self._unweighted}, {"unsent": writer.unsent()})

    @uninterrupted
    def finish(self) -> Recording:
        """Makes the recording a teacher."""
        self.flush()
        writer = {"recording": self.id, "epoch": self._writer.epoch}
        cut_by_hand = not self._every and self._window_start
        if self._weights and self._window_start < self.steps and not cut_by_hand and not self._closed:
            last = self._rpc.call(pb.CutSnapshotResponse, build(pb.CutSnapshotRequest, **writer, remainder=True))
            self._save_weights(last.snapshot.index)
        request = build(pb.FinishRecordingRequest, **writer, if_running=resources_pb2.IF_RUNNING_FORCE)
        finished = self._rpc.call(pb.FinishRecordingResponse, request)
        self._end()
        return Recording.of(finished.recording)

    def close(self) -> None:
        """Saves the steps, and leaves the recording unfinished. A staged one is deleted instead."""
        if self._closed:
            return
        if self._discard_on_close:
            self._end()  # First, so that the registry refuses only if another writer has resumed it.
            self._rpc.call(pb.DeleteRecordingResponse, pb.DeleteRecordingRequest(recording=self.id))
        else:
            self.flush()
            self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if not kind and not self._closed:
                self.finish()
        finally:
            with suppress(ZpdrlError):  # The first error is the one to show.
                self.close()
            self._end()

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPreconditionError(f"The recorder of {self.name!r} is closed. Open another.")

    def _try_weights(self) -> None:
        """Before the first step, and not hours later at the first snapshot."""
        assert self._weights
        self._discard_on_close = True  # So that a refused recording does not keep its name from the corrected run.
        encode(self._weights())
        self._discard_on_close, self._tried_weights = self._staged, True

    def _save_weights(self, index: int) -> bool:
        """Gives a snapshot the agent's present weights. If they fail, that must not cost the run."""
        try:
            data = encode(self._weights()) if self._weights else b""
        except Exception as error:
            message = f"Snapshot {index} of {self.name!r} has no weights. {type(error).__name__}: {error}"
            with suppress(Warning):  # Where warnings are errors.
                warnings.warn(message, stacklevel=2)
            return False
        self._put_weights(index, data)
        return bool(data)

    def _put_weights(self, index: int, data: bytes) -> None:
        def parts() -> Iterator[pb.PutWeightsRequest]:
            yield pb.PutWeightsRequest(recording=self.id, epoch=self._writer.epoch, index=index, total_bytes=len(data))
            for start in range(0, len(data), _PART_BYTES):
                yield pb.PutWeightsRequest(data=data[start : start + _PART_BYTES])

        if data:
            self._rpc.upload(pb.PutWeightsResponse, parts)
