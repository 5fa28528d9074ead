"""Settings for a process that does nothing but serve."""

import gc
import math
import sys
import threading

from zpdrl.monitoring.address_space import address_space_left
from zpdrl.monitoring.allocator import keep_freed_memory, limit_arenas


def tune_interpreter() -> None:
    # A short call takes the interpreter's lock many times, and by default waits 5 ms for it each time under load.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    keep_freed_memory(16 << 20, largest_buffer=8 << 20)  # Small, as each of malloc's arenas may keep that much.
    if address_space_left() < math.inf:
        # By default each thread reserves 8 MB for its stack and, up to eight a core, 64 MB for an arena.
        threading.stack_size(1 << 20)
        limit_arenas(2)
