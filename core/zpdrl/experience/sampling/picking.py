"""How rows are picked within one source: a replay, or a teacher's selected snapshots."""

from typing import Protocol

import numpy as np

from zpdrl.experience.sampling.rows import Source
from zpdrl.experience.schema.array_spec import Array
from zpdrl.v1.resources_pb2 import Selection

NO_SNAPSHOT = -1


class Picker(Protocol):
    source: Source

    def pick(self, rng: np.random.Generator, count: int) -> tuple[Array, Array | int]:
        """The rows' first steps, and their snapshots' indices. A row counts as a teacher's if it has a snapshot."""


class StudentRows:
    """Picks uniformly among the complete rows of a replay."""

    def __init__(self, source: Source, first: int, n_step: int) -> None:
        self.source, self.first = source, first
        self.incomplete = source.table.incomplete(first, n_step)
        self.count = source.table.stop - first - len(self.incomplete)

    def pick(self, rng: np.random.Generator, count: int) -> tuple[Array, int]:
        ranks = self.first + rng.integers(self.count, size=count)
        steps: Array = ranks + np.searchsorted(self.incomplete - np.arange(len(self.incomplete)), ranks, side="right")
        return steps, NO_SNAPSHOT


class TeacherRows:
    """Picks a snapshot by its weight, and then a row uniformly within it."""

    def __init__(self, source: Source, selection: Selection) -> None:
        self.source = source
        self.indices, self.starts, self.stops = np.array([(s.index, s.start, s.stop) for s in selection.snapshots]).T
        self._cumulative = np.cumsum(selection.weights)[:-1]

    def pick(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        chosen = np.searchsorted(self._cumulative, rng.random(count), side="right")
        return self._pick_within(rng, chosen), self.indices[chosen]

    def _pick_within(self, rng: np.random.Generator, chosen: Array) -> Array:
        steps: Array = rng.integers(self.starts[chosen], self.stops[chosen])
        return steps
