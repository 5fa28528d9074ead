"""Settings for a process that does nothing but serve."""

import gc
import sys

from zpdrl.monitoring.allocator import keep_freed_memory


def tune_interpreter() -> None:
    # A short call takes the interpreter's lock many times, and by default waits 5 ms for it each time under load.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    keep_freed_memory(16 << 20, largest_buffer=8 << 20)  # Small, as each of malloc's arenas may keep that much.
