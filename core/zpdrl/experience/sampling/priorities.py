"""Prioritized replay. Each source's rows have priorities apart, so every source's share stays exact."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.sampling.batch import Batch
from zpdrl.experience.sampling.keys import sources_of, steps_in, steps_of
from zpdrl.experience.sampling.picking import NO_SNAPSHOT, StudentRows, TeacherRows
from zpdrl.experience.sampling.rows import Source
from zpdrl.experience.sampling.sum_tree import SumTree, leaves_for
from zpdrl.experience.schema.array_spec import Array
from zpdrl.v1.resources_pb2 import Selection

_SMALLEST_PRIORITY = 1e-6
# New priorities wait, so that batches can be drawn ahead, until they are this many or move this part of a source's sum.
_MOST_WAITING = 1024
_MOST_MOVED = 0.02
_NAMES_IN_0_1_0 = {"student": "leaves0", "teacher": "leaves1", "waiting": "incomplete0", "student_stop": "stop0"}

# From rows' steps and snapshots, to how much likelier each would be without priorities, times a constant.
Odds = Callable[[Array, Array], Array]


class Priorities:
    """A row that has not been given a priority has the highest so far.

    `sizes` has each source's most steps, by its number. Its tree is a ring of that size, which a replay goes round.
    The rows of the `uniform` sources take no priorities, and stay equally likely.
    """

    def __init__(self, sizes: Sequence[int], exponent: float, uniform: Sequence[int] = ()) -> None:
        self.sizes, self._exponent, self._uniform = np.array(sizes), exponent, uniform
        borders = np.cumsum([0, *map(leaves_for, sizes)])
        # All trees' leaves lie in one array, so that a batch's are read at once, however many sources it has.
        self._leaves, self._first_leaves = np.zeros(borders[-1]), borders[:-1]
        self.trees = list(map(SumTree, sizes, np.split(self._leaves, borders[1:-1])))
        self._highest = 1.0
        # For each source, the step up to which rows were admitted, and those of them that were incomplete.
        self._stops, self._incomplete = np.zeros(len(sizes), np.int64), [np.empty(0, np.int64) for _ in sizes]
        self._clear_waiting()

    def _clear_waiting(self) -> None:
        # Keys and values. The empty pair gives them their types.
        self._waiting, self._waiting_rows = [(np.empty(0, np.int64), np.empty(0))], 0
        self._moved = np.zeros(len(self.trees))

    def admit_replay(self, source: int, rows: StudentRows) -> None:
        """Takes in the rows that have become complete since the last call."""
        stop, earlier = rows.source.table.stop, self._incomplete[source]
        new = np.append(earlier[earlier >= rows.first], np.arange(max(self._stops[source], rows.first), stop))
        self.trees[source].set(new % self.sizes[source], np.where(np.isin(new, rows.incomplete), 0.0, self._highest))
        self._stops[source], self._incomplete[source] = stop, rows.incomplete

    def admit_snapshots(self, source: int, selection: Selection) -> None:
        """Takes in the rows that are selected for the first time."""
        tree, self._stops[source] = self.trees[source], self.sizes[source]
        for window in selection.snapshots:
            tree.set(window.start + np.flatnonzero(tree.leaves[window.start : window.stop] == 0), self._highest)

    def arrays(self) -> dict[str, Array]:
        """All that `restore` needs."""
        arrays = {"highest": np.array([self._highest])}
        for source, tree in enumerate(self.trees):
            arrays[f"leaves{source}"], arrays[f"incomplete{source}"] = tree.leaves, self._incomplete[source]
            arrays[f"stop{source}"] = self._stops[[source]]
        keys, values = self._all_waiting()
        return arrays | ({"new_keys": keys, "new_values": values, "moved": self._moved} if len(keys) else {})

    def restore(self, saved: Mapping[str, Array]) -> None:
        arrays = {_NAMES_IN_0_1_0.get(name, name): array for name, array in saved.items()}
        self._highest = arrays["highest"].item()
        for source, tree in enumerate(self.trees):
            leaves = arrays[f"leaves{source}"]
            tree.set(np.flatnonzero(leaves), leaves[leaves != 0])
            if f"stop{source}" in arrays:
                self._stops[source], self._incomplete[source] = (
                    arrays[f"stop{source}"].item(),
                    arrays[f"incomplete{source}"],
                )
        if "moved" in arrays:
            self._waiting, self._waiting_rows = [(arrays["new_keys"], arrays["new_values"])], len(arrays["new_keys"])
            self._moved = arrays["moved"][: len(self.trees)].copy()

    def update(self, keys: Array, values: Array, totals: Sequence[float]) -> bool:
        """Keeps new priorities for `settle`, and says whether that is due.

        `totals` has, for each source, the summed priorities of the rows that it draws from.
        """
        if keys.shape != values.shape or keys.ndim != 1 or keys.dtype.kind != "i":
            raise InvalidArgumentError(
                f"Got {keys.dtype} keys of shape {keys.shape} and priorities of shape {values.shape}. "
                "Pass batch.key, and one priority for each key."
            )
        if not len(keys):
            return False
        if not (values.min() >= 0 and values.max() < np.inf):
            raise InvalidArgumentError("A priority is NaN, infinite or negative. Pass absolute TD errors or losses.")
        keys = keys.astype(np.int64)  # A copy, as the batch is the caller's to change.
        sources, steps = sources_of(keys), steps_of(keys)
        # As unsigned, a negative source is too large as well.
        if sources.view(np.uint64).max() >= len(self.trees) or np.count_nonzero(steps >= self._stops[sources]):
            raise InvalidArgumentError("A key is not from this lesson's batches. Pass batch.key.")
        if self._uniform:
            kept = ~np.isin(sources, self._uniform)
            keys, values, sources, steps = keys[kept], values[kept], sources[kept], steps[kept]
        values = np.maximum(values, _SMALLEST_PRIORITY) ** self._exponent
        old = self._leaves[self._first_leaves[sources] + steps % self.sizes[sources]]
        self._moved += np.bincount(sources, np.abs(values - old), len(self.trees))
        self._waiting.append((keys, values))
        self._waiting_rows += len(keys)
        moved = zip(self._moved.tolist(), totals, strict=True)
        return self._waiting_rows >= _MOST_WAITING or any(mass > _MOST_MOVED * total for mass, total in moved)

    def settle(self) -> None:
        """Puts the new priorities into effect."""
        keys, values = self._all_waiting()
        self._clear_waiting()
        self._highest = float(values.max(initial=self._highest))
        sources, steps = sources_of(keys), steps_of(keys)
        for source, (tree, size) in enumerate(zip(self.trees, self.sizes, strict=True)):
            # A row may have left a replay since it was sampled, and its place may be another's by now.
            own = (sources == source) & (steps >= self._stops[source] - size)
            tree.set(steps[own] % size, values[own])

    def _all_waiting(self) -> tuple[Array, Array]:
        keys, values = zip(*self._waiting, strict=True)
        return np.concatenate(keys), np.concatenate(values)

    def replay_odds(self, source: int) -> Odds:
        leaves, size = self.trees[source].leaves, int(self.sizes[source])
        return lambda steps, _: 1 / leaves[steps % size]


class PrioritizedStudentRows(StudentRows):
    """`number` is the source's."""

    def __init__(self, source: Source, first: int, n_step: int, priorities: Priorities, number: int) -> None:
        super().__init__(source, first, n_step)
        self._tree, self._size = priorities.trees[number], priorities.sizes[number]
        priorities.admit_replay(number, self)

    def pick(self, rng: np.random.Generator, count: int) -> tuple[Array, int]:
        places = self._tree.find(rng.random(count) * self._tree.total)
        return self.first + (places - self.first) % self._size, NO_SNAPSHOT


class PrioritizedTeacherRows(TeacherRows):
    """Priorities act within a snapshot, so the selection's weights hold too."""

    def __init__(self, source: Source, selection: Selection, priorities: Priorities, number: int) -> None:
        super().__init__(source, selection)
        self._tree = priorities.trees[number]
        self._before, through = np.split(self._tree.sum_before(np.append(self.starts, self.stops)), 2)
        self._sums = through - self._before
        self._means = self._sums / (self.stops - self.starts)
        self.total = float(self._sums.sum())

    def _pick_within(self, rng: np.random.Generator, chosen: Array) -> Array:
        steps = self._tree.find(self._before[chosen] + rng.random(len(chosen)) * self._sums[chosen])
        return np.clip(steps, self.starts[chosen], self.stops[chosen] - 1)

    def odds(self, steps: Array, snapshots: Array) -> Array:
        """How much likelier each row would be without priorities."""
        odds: Array = self._means[self.indices.searchsorted(snapshots)] / self._tree.leaves[steps]
        return odds


def importance_weights(odds: Array, beta: float) -> Array:
    """The weights that undo the bias of priorities to the degree `beta`, scaled so that the largest is 1."""
    weights: Array = (odds / odds.max(initial=0.0)) ** beta
    return weights


def weigh(batch: Batch, odds: Mapping[int, Odds], beta: float) -> None:
    """Fills in a batch's importance weights. `odds` has those of each source, in the order of the batch's rows."""
    sources, start = batch.source, 0
    for source, odds_of in odds.items():
        rows = slice(start, start + int(np.count_nonzero(sources == source)))
        batch.weight[rows] *= importance_weights(odds_of(steps_in(source, batch.key[rows]), batch.snapshot[rows]), beta)
        start = rows.stop
