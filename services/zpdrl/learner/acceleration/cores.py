"""The processor cores at hand. Apart from `machine`, so that asking does not load torch."""

import os

from zpdrl.learner.settings import Settings


def local_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_for(settings: Settings) -> int:
    """A small network is fastest on one thread."""
    return settings.threads or (min(local_cores(), 8) if settings.identity.family in ("pixels", "atari") else 1)
