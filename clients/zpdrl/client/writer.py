"""Appends steps to a recording in the registry."""

from collections import deque

from zpdrl.client.rpc import Rpc
from zpdrl.experience.layout import Layout
from zpdrl.experience.packer import Packer
from zpdrl.v1.experience_pb2 import Episode
from zpdrl.v1.registry_pb2 import AppendStepsRequest, AppendStepsResponse
from zpdrl.v1.resources_pb2 import Recording, Snapshot


class Writer:
    """`flush` waits for the registry, so a stalled one blocks the writer and memory stays bounded."""

    def __init__(self, rpc: Rpc, recording: Recording, layout: Layout) -> None:
        self._rpc = rpc
        self.id, self.epoch = recording.id, len(recording.cuts)
        self.packer = Packer(layout, recording.steps, recording.frames)
        self.episodes: list[Episode] = []
        # Kept until they are acknowledged, so that a flush after a failed one loses nothing.
        self.unsent: deque[AppendStepsRequest] = deque()

    def seal(self) -> None:
        """Makes a chunk of the pending steps, to be sent by the next flush."""
        if self.packer.pending:
            chunk = self.packer.flush()
            self.unsent.append(
                AppendStepsRequest(
                    recording=self.id, epoch=self.epoch, offset=chunk.start, chunk=chunk, episodes=self.episodes
                )
            )
            self.episodes = []

    def flush(self) -> list[Snapshot]:
        """Puts every step on the registry's disk. Returns the snapshots that they completed."""
        self.seal()
        completed: list[Snapshot] = []
        while self.unsent:
            completed += self._rpc.call(AppendStepsResponse, self.unsent[0]).snapshots
            self.unsent.popleft()
        return completed
