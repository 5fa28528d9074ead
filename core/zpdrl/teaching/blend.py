"""How much of a batch is the teacher's."""

from dataclasses import dataclass

# Ten carries of 0.1 sum to just under 1 in floating point.
_ROUNDING = 1e-9


def teacher_rows(share: float, batch_size: int, carry: float) -> tuple[int, float]:
    """The teacher's rows in the next batch, and the fraction of a row to carry over to the one after."""
    owed = share * batch_size + carry
    rows = min(int(owed + _ROUNDING), batch_size)
    return rows, max(owed - rows, 0.0)


@dataclass(frozen=True)
class Annealing:
    """The share falls linearly to its floor while the student is as good as the best snapshot."""

    share: float
    floor: float
    steps: int
    recovers: bool

    def advance(self, annealed: int, falling: bool, elapsed: int) -> int:
        """Steps of annealing done after `elapsed` more, which undo it unless the share is falling."""
        return min(annealed + elapsed, self.steps) if falling else max(annealed - elapsed, 0)

    def is_falling(self, was_falling: bool, reached_best: bool) -> bool:
        return reached_best or (was_falling and not self.recovers)

    def share_at(self, annealed: int) -> float:
        done = annealed / self.steps
        return (1 - done) * self.share + done * min(self.floor, self.share)
