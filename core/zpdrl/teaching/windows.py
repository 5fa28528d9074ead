"""Where snapshots begin and end."""

import math
from collections.abc import Callable, Iterator

MAX_SNAPSHOTS = 4096


def full_windows(
    start: int, steps: int, every: int, first_end: Callable[[int], int | None]
) -> Iterator[tuple[int, int]]:
    """Consecutive windows of `every` steps from `start`, longer where no episode ended, that fit in `steps`.

    `first_end` gives the last step of the first episode that ends at or after a step.
    """
    while start + every <= steps and (end := first_end(start)) is not None:
        stop = max(start + every, end + 1)
        yield start, stop
        start = stop


def stands_alone(remainder: int, episodes: int, every: int) -> bool:
    """Whether the steps after the last full window make a snapshot, rather than lengthening that window.

    A sliver with one lucky episode would otherwise become the best snapshot, with next to nothing to sample.
    """
    return episodes > 0 and remainder * 10 >= every


def window_for(steps: int) -> int:
    """The default length of a window, which gives a run about as many snapshots as the ZPD paper's 23."""
    return max(math.ceil(steps / 24), 1)
