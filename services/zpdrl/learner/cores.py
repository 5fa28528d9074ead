"""The processor cores at hand. Apart from `machine`, so that asking does not load torch."""

import os


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
