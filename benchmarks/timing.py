"""The clocks of zpdrl and its peers alike. The peers' environments import this, so it needs no library."""

import time
from collections.abc import Callable


def rate(work: Callable[[], object], each: int, seconds: float) -> float:
    """Things a second, where one call of `work` does `each`."""
    start, done = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        work()
        done += each
    return done / elapsed


def duration(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
