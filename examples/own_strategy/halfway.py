"""A selection strategy of one's own. It runs in the learner's process; the registry sees only its answer."""

from collections.abc import Sequence


def halfway(scores: Sequence[float], student: float) -> int:
    """The snapshot nearest to halfway between the student and the best one."""
    aim = (student + max(scores)) / 2
    return min(range(len(scores)), key=lambda index: abs(scores[index] - aim))
