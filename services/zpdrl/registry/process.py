"""Settings for a process that does nothing but serve."""

import gc
import sys


def tune_interpreter() -> None:
    # A short call takes the interpreter's lock many times, and by default waits 5 ms for it each time under load.
    sys.setswitchinterval(0.0005)
    gc.freeze()
