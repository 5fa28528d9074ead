"""Batches that are gathered straight from memory, for a learner whose frames fit there decoded."""

import numpy as np

from zpdrl.experience.sampling.batch import Batch, Columns, Unpacker
from zpdrl.experience.sampling.draws import Draw
from zpdrl.experience.sampling.keys import sources_of
from zpdrl.experience.sampling.rows import dictionaries, read_frames, run_starts
from zpdrl.experience.sampling.table import Column
from zpdrl.experience.schema.array_spec import Array
from zpdrl.v1.teaching_pb2 import Cursor, SampleBatchesResponse


class DecodedFrames:
    """Keeps each frame of a layout's one framed field from its first use until the replay forgets it."""

    def __init__(self, frame_size: int, room: int) -> None:
        self.room, self._frame_size = room, frame_size
        self._empty()

    def _empty(self) -> None:
        # New memory, as batches that were drawn ahead still need the old. Place 0 means that a frame has none.
        self.frames = np.empty((self.room + 1, self._frame_size), np.uint8)
        self._places: dict[int, Column] = {}
        self._free, self._unused = np.empty(0, np.int64), 1

    def places(self, draw: Draw, unpacker: Unpacker) -> Array:
        """Where in `frames` each frame of the drawn rows is. `room` must hold at least these."""
        places = np.empty(draw.frame_ids.shape, np.int64)
        owners = sources_of(draw.rows["key"])
        for number, source in draw.sources.items():
            if (own := owners == number).any():
                ids = draw.frame_ids[own]
                known = self._known(number, source.table.frames.first, int(ids.max()) + 1)
                if not (found := known.take(ids)).all():
                    new = np.unique(ids[found == 0])
                    if len(new) > len(self._free) + len(self.frames) - self._unused:
                        self._empty()  # It is full of snapshots that are no longer selected.
                        return self.places(draw, unpacker)
                    known.put(new, self._decode(draw, number, new, unpacker))
                    found = known.take(ids)
                places[own] = found
        return places

    def _known(self, number: int, first: int, stop: int) -> Column:
        """The place of each of one source's frames, after freeing those before `first`."""
        known = self._places.setdefault(number, Column(np.int32, first))
        if first > known.first:
            forgotten = known.forget(first)
            self._free = np.append(self._free, forgotten[forgotten > 0])
        known.reserve(stop)
        return known

    def _decode(self, draw: Draw, number: int, ids: Array, unpacker: Unpacker) -> Array:
        pieces, keys, _ = read_frames(draw.sources, np.full(len(ids), number), ids)
        unpacker.learn(dictionaries(draw.sources, set(keys.tolist()), unpacker.decompressors))
        decoded, starts = unpacker.scratch(len(ids), self._frame_size), run_starts(keys).tolist()
        for start, stop in zip(starts, [*starts[1:], len(ids)], strict=True):
            unpacker.decompressors[keys[start]].fill(b"".join(pieces[start:stop]), decoded[start:stop])
        reused, self._free = self._free[: len(ids)], self._free[len(ids) :]
        places = np.append(reused, self._unused + np.arange(len(ids) - len(reused)))
        self._unused += len(ids) - len(reused)
        self.frames[places] = decoded
        return places


class Gathered:
    """The batches of a draw that are still to be taken."""

    def __init__(self, draw: Draw, decoded: DecodedFrames | None, unpacker: Unpacker) -> None:
        self._draw, self._unpacker, self._taken = draw, unpacker, 0
        self._columns = Columns(draw.layout, draw.rows, unpacker.teacher_weights)
        self._places = decoded.places(draw, unpacker) if decoded else draw.frame_ids
        self._frames = decoded.frames if decoded else np.empty(0)

    def __len__(self) -> int:
        return len(self._draw.cursors) - self._taken

    def take(self) -> tuple[Batch, Cursor]:
        layout, size = self._draw.layout, self._draw.batch_size
        span = slice(self._taken * size, (self._taken + 1) * size)
        batch, obs, next_obs = self._unpacker.without_frames(self._columns, span)
        for i in layout.framed:
            layout.obs[i].stack(self._frames, self._places[span, 0], obs[i])
            layout.obs[i].stack(self._frames, self._places[span, 1], next_obs[i])
        self._taken += 1
        return batch, self._draw.cursors[self._taken - 1]

    def packed(self) -> list[SampleBatchesResponse]:
        return self._draw.packed(known=(), skip=self._taken)
