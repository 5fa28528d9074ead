"""Reads a recording back as the steps that the agent took."""

from collections.abc import Iterator

import numpy as np

from zpdrl.client.queries.views import Steps
from zpdrl.client.replay.memory import SlidingChunks
from zpdrl.client.transport.rpc import Rpc
from zpdrl.experience.sampling.batch import Unpacker
from zpdrl.experience.sampling.rows import rows_a_part
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.registry_pb2 import ReadChunksRequest, ReadChunksResponse
from zpdrl.v1.resources_pb2 import Recording


def read_steps(rpc: Rpc, recording: Recording, start: int, stop: int) -> Iterator[Steps]:
    """In pieces of a few MB, with memory that does not grow with the recording."""
    layout = Layout(recording.environment)
    held = None
    fetched = max(start - layout.reach, 0)
    while start < stop:
        # Short calls, because the reader may take any time over each piece.
        request = ReadChunksRequest(recording=recording.id, start=fetched, stop=min(start + 4096, stop))
        for reply in rpc.collect(ReadChunksResponse, request):
            held = held or SlidingChunks(layout, reply.chunk)
            held.add(reply.chunk)
        if not held or held.table.stop == fetched:  # A resume has cut the recording back.
            return
        fetched, unpacker = held.table.stop, Unpacker(layout)
        for first in range(start, min(fetched, stop), rows_a_part(layout)):
            yield held.decode(unpacker, np.arange(first, min(first + rows_a_part(layout), fetched, stop)))
        start = fetched
        held.forget(start - 1)
