"""Records any agent as a teacher."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
import safetensors.numpy

from zpdrl.client import state
from zpdrl.client.environments import Description
from zpdrl.client.interrupts import uninterrupted
from zpdrl.client.observer import Info, Observer
from zpdrl.client.rpc import Rpc, build
from zpdrl.client.views import Episode, Recording, Snapshot
from zpdrl.client.writer import Writer
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, ZpdrlError
from zpdrl.experience.packer import Step
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1 import resources_pb2

Weights = Mapping[str, Any]
_PART_BYTES = 1 << 20


class Recorder:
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
        self._staged, self._closed = recording.staged, False
        self._tried_weights = False
        # Whether a clean end of the connection's `with` block finishes it, as for a wrapper that was not closed.
        self.ends_with_connection = False

    @property
    def steps(self) -> int:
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
        if not self._tried_weights:  # Now, and not hours later at the first snapshot.
            self._encode(None)
            self._tried_weights = True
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
            self._put_weights(self._unweighted[0], self._encode(None))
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
        encoded = self._encode(weights)
        self.flush()
        snapshot = self._rpc.call(pb.CutSnapshotResponse, request).snapshot
        self._window_start = snapshot.stop
        self._put_weights(snapshot.index, encoded)
        snapshot.weights_bytes = len(encoded)
        return Snapshot.of(snapshot)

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
            self._put_weights(last.snapshot.index, self._encode(None))
        finished = self._rpc.call(pb.FinishRecordingResponse, build(pb.FinishRecordingRequest, **writer))
        self._staged, self._closed = False, True
        return Recording.of(finished.recording)

    def close(self) -> None:
        """Saves the steps, and leaves the recording unfinished. A staged one is deleted instead."""
        if self._staged:
            self._rpc.call(pb.DeleteRecordingResponse, pb.DeleteRecordingRequest(recording=self.id))
        elif not self._closed:
            self.flush()
        self._staged, self._closed = False, True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if not kind and not self._closed:
                self.finish()
        finally:
            with suppress(ZpdrlError):  # The first error is the one to show.
                self.close()
            self._closed = True

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPreconditionError(f"The recorder of {self.name!r} is closed. Open another.")

    def _encode(self, weights: Weights | None) -> bytes:
        """The given weights, or else the agent's present ones, as a safetensors file."""
        found = self._weights() if weights is None and self._weights else weights
        if found is None:
            return b""
        try:
            tensors = {name: t.detach().cpu().numpy() if hasattr(t, "detach") else t for name, t in found.items()}
            return safetensors.numpy.save({name: np.asarray(t, order="C") for name, t in tensors.items()})
        except (AttributeError, TypeError, safetensors.SafetensorError) as error:
            raise InvalidArgumentError(
                f"The weights cannot be saved ({error}). Pass arrays or tensors by name, as a state_dict has them."
            ) from None

    def _put_weights(self, index: int, data: bytes) -> None:
        def parts() -> Iterator[pb.PutWeightsRequest]:
            yield pb.PutWeightsRequest(recording=self.id, epoch=self._writer.epoch, index=index, total_bytes=len(data))
            for start in range(0, len(data), _PART_BYTES):
                yield pb.PutWeightsRequest(data=data[start : start + _PART_BYTES])

        if data:
            self._rpc.upload(pb.PutWeightsResponse, parts)
