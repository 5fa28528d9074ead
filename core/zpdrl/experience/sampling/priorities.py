"""Prioritized replay. Teacher and student rows have priorities apart, so the teacher's share stays exact."""

import numpy as np

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.sampling.blending import StudentRows, TeacherRows
from zpdrl.experience.sampling.rows import Source
from zpdrl.experience.schema.array_spec import Array
from zpdrl.v1.resources_pb2 import Selection

# Wide, because each level costs several NumPy calls.
_FANOUT, _WIDEST_TOP = 16, 4096
_SMALLEST_PRIORITY = 1e-6
# New priorities wait, so that batches can be drawn ahead, until they are this many or move this part of a side's sum.
_MOST_WAITING = 1024
_MOST_MOVED = 0.02


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []
        while not self._levels or size > _WIDEST_TOP:
            size = size // _FANOUT + 1
            self._levels.append(np.zeros((size, _FANOUT)))
        self.leaves = self._levels[0].reshape(-1)
        # The sum of each node of the highest level, and the sum before each.
        self._top, self._before = np.zeros(size), np.zeros(size + 1)
        self.total = 0.0

    def set(self, ids: Array, values: Array | float) -> None:
        self.leaves[ids] = values
        ids = np.sort(ids)
        for lower, upper in zip(self._levels, [*self._levels[1:], self._top], strict=True):
            ids = ids // _FANOUT
            ids = np.append(ids[:1], ids[1:][ids[1:] != ids[:-1]])
            upper.reshape(-1)[ids] = np.einsum("ij->i", lower.take(ids, axis=0))  # 3 times as fast as sum()
        self.total = float(self._top.cumsum(out=self._before[1:])[-1])

    def sum_before(self, ids: Array) -> Array:
        total = np.zeros(len(ids))
        for level in self._levels:
            ids, places = np.divmod(ids, _FANOUT)
            total += (level[ids] * (np.arange(_FANOUT) < places[:, None])).sum(axis=1)
        return total + self._before[ids]

    def find(self, masses: Array) -> Array:
        """The leaf at which the running sum passes each mass. Never one whose value is 0."""
        masses = np.minimum(masses, np.nextafter(self.total, 0))
        ids, each = self._before.searchsorted(masses, side="right") - 1, np.arange(len(masses))
        masses = masses - self._before[ids]
        for level in reversed(self._levels):
            sums = np.zeros((_FANOUT + 1, len(ids)))
            # With a node's children down the columns, every step runs over all the masses at once.
            for child, values in enumerate(level.take(ids, axis=0).T):
                np.add(sums[child], values, out=sums[child + 1])
            masses = np.minimum(masses, np.nextafter(sums[-1], 0))
            places = (sums[1:] <= masses).sum(axis=0)
            masses = masses - sums[places, each]
            ids = ids * _FANOUT + places
        return ids


class Priorities:
    """A row that has not been given a priority has the highest so far. The student's tree is a ring."""

    def __init__(self, capacity: int, teacher_steps: int, exponent: float) -> None:
        self.capacity, self._exponent = capacity, exponent
        self.student, self.teacher = SumTree(capacity), SumTree(teacher_steps)
        self._teacher_steps = teacher_steps
        self.highest = 1.0
        self.student_stop = 0
        self.waiting = np.empty(0, np.int64)
        self._new_keys, self._new_values, self._moved = np.empty(0, np.int64), np.empty(0), np.zeros(2)

    def admit_student(self, rows: StudentRows) -> None:
        """Takes in the rows that have become complete since the last call."""
        stop = rows.source.table.stop
        new = np.append(self.waiting[self.waiting >= rows.first], np.arange(max(self.student_stop, rows.first), stop))
        self.student.set(new % self.capacity, np.where(np.isin(new, rows.incomplete), 0.0, self.highest))
        self.student_stop, self.waiting = stop, rows.incomplete

    def admit_teacher(self, selection: Selection) -> None:
        for window in selection.snapshots:
            unseen = np.flatnonzero(self.teacher.leaves[window.start : window.stop] == 0)
            self.teacher.set(window.start + unseen, self.highest)

    def arrays(self) -> dict[str, Array]:
        new = {"new_keys": self._new_keys, "new_values": self._new_values, "moved": self._moved}
        return {
            "student": self.student.leaves,
            "teacher": self.teacher.leaves,
            "waiting": self.waiting,
            "highest": np.array([self.highest]),
            "student_stop": np.array([self.student_stop]),
        } | (new if len(self._new_keys) else {})

    def restore(self, arrays: dict[str, Array]) -> None:
        for tree, leaves in ((self.student, arrays["student"]), (self.teacher, arrays["teacher"])):
            tree.set(np.flatnonzero(leaves), leaves[leaves != 0])
        self.waiting = arrays["waiting"]
        if "moved" in arrays:
            self._new_keys, self._new_values = arrays["new_keys"], arrays["new_values"]
            self._moved = arrays["moved"].copy()
        self.highest, self.student_stop = arrays["highest"].item(), arrays["student_stop"].item()

    def update(self, keys: Array, values: Array, teacher_sum: float) -> bool:
        """Keeps new priorities for `settle`, and says whether that is due. `teacher_sum` is of the selected rows."""
        if keys.shape != values.shape or keys.ndim != 1 or keys.dtype.kind != "i":
            raise InvalidArgumentError(
                f"Got {keys.dtype} keys of shape {keys.shape} and priorities of shape {values.shape}. "
                "Pass batch.key, and one priority for each key."
            )
        if not len(keys):
            return False
        if not (values.min() >= 0 and values.max() < np.inf):
            raise InvalidArgumentError("A priority is NaN, infinite or negative. Pass absolute TD errors or losses.")
        if keys.min() < -self._teacher_steps or keys.max() >= self.student_stop:
            raise InvalidArgumentError("A key is not from this lesson's batches. Pass batch.key.")
        values, taught = np.maximum(values, _SMALLEST_PRIORITY) ** self._exponent, keys < 0
        old = np.where(taught, self.teacher.leaves.take(~keys, mode="clip"), self.student.leaves[keys % self.capacity])
        self._moved += np.bincount(taught, np.abs(values - old), 2)
        self._new_keys = np.concatenate((self._new_keys, keys))
        self._new_values = np.concatenate((self._new_values, values))
        own, teachers = self._moved.tolist()
        moved = own > _MOST_MOVED * self.student.total or teachers > _MOST_MOVED * teacher_sum
        return moved or len(self._new_keys) >= _MOST_WAITING

    def settle(self) -> None:
        """Puts the new priorities into effect."""
        keys, values = self._new_keys, self._new_values
        self._new_keys, self._new_values, self._moved = keys[:0], values[:0], np.zeros(2)
        self.highest = float(values.max(initial=self.highest))
        # A row may have left the replay since it was sampled, and its place may be another's by now.
        own = keys >= max(self.student_stop - self.capacity, 0)
        self.student.set(keys[own] % self.capacity, values[own])
        self.teacher.set(-1 - keys[keys < 0], values[keys < 0])

    def student_odds(self, steps: Array) -> Array:
        """How much likelier each row would be without priorities, times a constant."""
        odds: Array = 1 / self.student.leaves[steps % self.capacity]
        return odds


class PrioritizedStudentRows(StudentRows):
    def __init__(self, source: Source, first: int, n_step: int, priorities: Priorities) -> None:
        super().__init__(source, first, n_step)
        self._priorities = priorities
        priorities.admit_student(self)

    def pick(self, rng: np.random.Generator, count: int) -> Array:
        tree = self._priorities.student
        steps: Array = self.first + (tree.find(rng.random(count) * tree.total) - self.first) % self._priorities.capacity
        return steps


class PrioritizedTeacherRows(TeacherRows):
    """Priorities act within a snapshot, so the selection's weights hold too."""

    def __init__(self, source: Source, selection: Selection, priorities: Priorities) -> None:
        super().__init__(source, selection)
        self._tree = priorities.teacher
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
