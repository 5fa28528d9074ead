"""Appends steps to a recording in the registry."""

from collections.abc import Callable

from zpdrl.client.transport.outbox import Outbox, join
from zpdrl.client.transport.rpc import Rpc
from zpdrl.experience.encoding.checks import frames_through
from zpdrl.experience.encoding.packer import Packer, Step
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.experience_pb2 import Episode
from zpdrl.v1.registry_pb2 import AppendStepsRequest, AppendStepsResponse
from zpdrl.v1.resources_pb2 import Recording, Snapshot


class Writer:
    """`flush` waits for the registry, so a stalled one blocks the writer and memory stays bounded."""

    def __init__(self, rpc: Rpc, recording: Recording, layout: Layout, unsent: bytes = b"") -> None:
        self.id, self.epoch = recording.id, len(recording.cuts)
        self.outbox = Outbox(rpc, AppendStepsRequest, AppendStepsResponse, self.epoch, unsent)
        self.acknowledged = recording.steps
        chunks = [request.chunk for request in self.outbox.requests]
        steps = recording.steps + sum(chunk.count for chunk in chunks)
        self._packer = Packer(layout, steps, frames_through(chunks[-1]) if chunks else recording.frames)
        self._episodes: list[Episode] = []

    @property
    def steps(self) -> int:
        return self._packer.steps

    def add(self, step: Step, score: float | None = None) -> None:
        if score is not None:
            self._episodes.append(Episode(step=self._packer.steps, score=score))
        self._packer.add(step)
        if self._packer.full:
            self._seal()

    def flush(self, on_snapshot: Callable[[Snapshot], None] = lambda _: None) -> None:
        """Puts every step on the registry's disk, and passes on the snapshots that they complete."""
        # The backlog first, so that failing again and again does not cut the pending steps into tiny chunks.
        while self.outbox.requests or self._packer.pending:
            if not self.outbox.requests:
                self._seal()
            self.send(on_snapshot, wait=True)

    def send(self, on_snapshot: Callable[[Snapshot], None], wait: bool) -> None:
        """Sends the full chunks. Without `wait`, the registry stores the last while the next is being filled."""
        for reply in self.outbox.send(wait):
            self.acknowledged = reply.steps
            for snapshot in reply.snapshots:
                on_snapshot(snapshot)

    def unsent(self) -> bytes:
        self._seal()
        return join(self.outbox.requests)

    def _seal(self) -> None:
        if self._packer.pending:
            chunk, episodes, self._episodes = self._packer.flush(), self._episodes, []
            self.outbox.requests.append(
                AppendStepsRequest(
                    recording=self.id, epoch=self.epoch, offset=chunk.start, chunk=chunk, episodes=episodes
                )
            )
