"""Values that change linearly over a run."""

from dataclasses import dataclass
from itertools import pairwise

from zpdrl.errors import InvalidArgumentError


@dataclass(frozen=True)
class Schedule:
    """Straight lines through (step, value) points, and flat outside them."""

    points: tuple[tuple[float, float], ...]

    @classmethod
    def parse(cls, name: str, text: str, steps: int) -> "Schedule":
        """Read a constant, or points such as `0:1,5000:0.1,50%:0.01`, where a percentage is of `steps`."""
        problem = InvalidArgumentError(
            f"{name} must be a number from 0 to 1, or STEP:VALUE points in order, as in 0:1,10%:0.05. It is {text!r}."
        )
        points = []
        try:
            for point in text.split(","):
                when, _, value = point.strip().rpartition(":")
                step = float(when[:-1]) * steps / 100 if when.endswith("%") else float(when or 0)
                points.append((step, float(value)))
        except ValueError:
            raise problem from None
        if not all(0 <= value <= 1 for _, value in points) or not all(a < b for (a, _), (b, _) in pairwise(points)):
            raise problem
        return cls(tuple(points))

    def __call__(self, step: int) -> float:
        if step >= self.points[-1][0]:
            return self.points[-1][1]
        for (start, first), (stop, last) in pairwise(self.points):
            if step < stop:
                return first + (last - first) * max(step - start, 0) / (stop - start)
        return self.points[-1][1]
