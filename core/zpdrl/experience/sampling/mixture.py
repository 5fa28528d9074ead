"""Draws batches from any number of weighted sources: in the learner for local replay, in the registry for hosted."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from zpdrl.experience.sampling.draws import Draw
from zpdrl.experience.sampling.keys import row_keys
from zpdrl.experience.sampling.picking import Picker
from zpdrl.experience.sampling.rows import n_step_rows
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout
from zpdrl.teaching.blend import teacher_rows
from zpdrl.v1.resources_pb2 import LessonSettings
from zpdrl.v1.teaching_pb2 import Cursor


class Component(NamedTuple):
    """A source, by the number that its rows' keys have. It needs no picker while its weight is 0."""

    source: int
    weight: float
    picker: Picker | None


@dataclass(frozen=True)
class Mixture:
    """A batch has each component's rows in turn, in proportion to the weights, of which at least one is above 0."""

    layout: Layout
    settings: LessonSettings
    components: Sequence[Component]

    def draw(self, batch_size: int, count: int, cursor: Cursor) -> Draw:
        """The `count` batches after `cursor`."""
        counts, cursors = self._apportion(batch_size, count, cursor)
        owners = np.repeat(np.tile(np.arange(len(counts)), count), np.array(counts).T.ravel())
        rows, frame_ids = self._pick(np.random.default_rng([self.settings.seed, cursor.batches]), owners)
        sources = {each.source: each.picker.source for each in self.components if each.picker}
        return Draw(self.layout, batch_size, rows, frame_ids, cursors, sources)

    def _apportion(self, batch_size: int, count: int, cursor: Cursor) -> tuple[list[list[int]], list[Cursor]]:
        """Each component's rows in each batch, and the cursor after each batch.

        Each takes its share of the rows that those before it have left, and carries its rounding over to the next
        batch. The last takes the rest.
        """
        weights, left = [each.weight for each in self.components], [batch_size] * count
        cursors = [Cursor(batches=cursor.batches + number) for number in range(1, count + 1)]
        counts, carries = [], chain([cursor.carry], cursor.further_carries, repeat(0.0))
        for place, (weight, carry) in enumerate(zip(weights[:-1], carries, strict=False)):
            share, own = weight and weight / sum(weights[place:]), []
            for batch, after in enumerate(cursors):
                rows, carry = teacher_rows(share, left[batch], carry)
                own.append(rows)
                left[batch] -= rows
                if place:
                    after.further_carries.append(carry)
                else:
                    after.carry = carry
            counts.append(own)
        return [*counts, left], cursors

    def _pick(self, rng: np.random.Generator, owners: Array) -> tuple[Array, Array]:
        """A row of each of these components, and the numbers of its frames."""
        layout, settings = self.layout, self.settings
        opaque = np.empty(len(owners), f"V{layout.row_dtype.itemsize}")
        frame_ids = np.empty((len(owners), 2, layout.depth), np.int64)
        for place, (source, _, picker) in enumerate(self.components):
            if count := np.count_nonzero(own := owners == place):
                assert picker
                steps, snapshots = picker.pick(rng, int(count))
                rows, frame_ids[own] = n_step_rows(picker.source.table, steps, settings.gamma, settings.n_step)
                rows["key"], rows["snapshot"] = row_keys(source, steps), snapshots
                opaque[own] = rows.view(opaque.dtype)
        return opaque.view(layout.row_dtype), frame_ids
