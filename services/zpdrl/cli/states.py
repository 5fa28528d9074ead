"""What `zpdrl teachers` and `zpdrl lessons` share: times as people read them, and whether a run is alive."""

import time
from typing import Annotated

import typer

ForceOption = Annotated[bool, typer.Option("--force", help="Even if that harms a run that is alive.")]
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(seconds))


def minute(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))


def ago(seconds: float) -> str:
    passed = max(time.time() - seconds, 0)
    unit, length = next(((unit, length) for unit, length in _UNITS if passed >= 2 * length), ("s", 1))
    return f"{passed // length:.0f} {unit} ago"


def run_state(running: bool, finished: bool) -> str:
    return "finished" if finished else "running" if running else "stopped"
