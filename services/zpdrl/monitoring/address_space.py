"""The limit that `ulimit -v` and batch schedulers set, which counts memory that is reserved and never used."""

import math
import resource
from pathlib import Path


def address_space_left() -> float:
    """Bytes that this process may still reserve; infinite if it has no limit."""
    limit, usage = resource.getrlimit(resource.RLIMIT_AS)[0], Path("/proc/self/statm")
    if limit == resource.RLIM_INFINITY:
        return math.inf
    used = int(usage.read_text().split()[0]) * resource.getpagesize() if usage.exists() else 0
    return max(limit - used, 0)
