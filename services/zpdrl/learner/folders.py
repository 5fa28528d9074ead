"""Choosing a run's folder, and keeping other runs out of it."""

import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path

from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.checkpoint import write_atomically
from zpdrl.learner.runs import CHECKPOINT, METRICS, SETTINGS, read_settings
from zpdrl.learner.settings import Settings


def default_folder(settings: Settings, resume: bool, root: Path = Path("runs")) -> Path:
    """An unused folder named after the run or, to resume, the latest one with these settings."""
    game = re.sub(r"\W+", "-", settings.env.rpartition(":")[2].removeprefix("ALE/")).lower()
    name = f"{game}-{settings.preset or settings.agent}{'-taught' if settings.teacher else ''}-seed{settings.seed}"
    if not resume:
        return unused(root / name)
    runs = sorted(root.glob(f"{name}*/{SETTINGS}"), key=os.path.getmtime, reverse=True)
    return next(
        (run.parent for run in runs if not settings.differences(read_settings(run.parent))), unused(root / name)
    )


def unused(path: Path) -> Path:
    """`path`, or else the first of path-2, path-3 and so on that does not exist."""
    candidates = (path.with_name(f"{path.name}-{number}") if number > 1 else path for number in count(1))
    return next(candidate for candidate in candidates if not candidate.exists())


@contextmanager
def claim(folder: Path, settings: Settings, resume: bool) -> Iterator[None]:
    """Hold `folder` for one run. If that fails before its first checkpoint, nothing of it stays behind."""
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InvalidArgumentError(f"Can't use {folder} as a run's folder: {error.strerror}.") from error
    try:
        _take(folder, lock, settings, resume)
        try:
            yield
        except BaseException:
            if not (folder / CHECKPOINT).exists() and not (folder / METRICS).exists():
                _clear(folder, created)
            raise
    finally:
        os.close(lock)


def _take(folder: Path, lock: int, settings: Settings, resume: bool) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FailedPreconditionError(f"Another process is training in {folder}. Stop it, or use --out.") from None
    if not (folder / SETTINGS).exists():
        if any(path.suffix != ".partial" for path in folder.iterdir()):
            raise AlreadyExistsError(f"{folder} is not empty and holds no run. Choose another --out.")
        write_atomically(folder / SETTINGS, json.dumps(asdict(settings), indent=2).encode() + b"\n")
    elif not resume:
        raise AlreadyExistsError(f"{folder} holds a run already. Continue it with --resume, or choose another --out.")
    elif changed := read_settings(folder).differences(settings):
        listing = "; ".join(f"{key} was {old!r} and is now {new!r}" for key, (old, new) in changed.items())
        raise FailedPreconditionError(f"{folder} holds a run with other settings: {listing}. Choose another --out.")


def _clear(folder: Path, created: list[Path]) -> None:
    (folder / SETTINGS).unlink()
    for path in created:
        with suppress(OSError):  # another run has moved in beside this one
            path.rmdir()
