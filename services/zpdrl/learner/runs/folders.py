"""Choosing a run's folder, and keeping other runs out of it."""

import atexit
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.runs.ownership import OWNERS_DRAFTS, FolderOwner
from zpdrl.learner.runs.reading import CHECKPOINT, METRICS, SETTINGS, STRATEGY, read_settings
from zpdrl.learner.settings import Settings
from zpdrl.learner.settings.resolving import SIZED_BY_STEPS
from zpdrl.learner.settings.run import EVALUATION
from zpdrl.learner.settings.stored import as_stored
from zpdrl.learner.settings.strategies import strategy_digest


def default_folder(settings: Settings, resume: bool, root: Path = Path("runs")) -> Path:
    """An unused folder named after the run or, to resume, the latest one with these settings."""
    path = root / _name(settings)
    if not resume or not (runs := _runs_named(path)):
        return unused(path)
    # With no match it is the latest, which `claim` then refuses with the differences, rather than starting anew.
    return next((run for run in runs if not _obstacles(read_settings(run), settings)), runs[0])


def can_resume(settings: Settings, root: Path = Path("runs")) -> bool:
    """Whether `default_folder` would find a run that these settings continue."""
    return any(not _obstacles(read_settings(run), settings) for run in _runs_named(root / _name(settings)))


def _name(settings: Settings) -> str:
    source, _, own_name = settings.env.rpartition(":")
    game = Path(source).stem if source.endswith(".py") else own_name.removeprefix("ALE/")
    words = f"{game} {settings.preset or settings.agent.rpartition(':')[2]}{' taught' if settings.teacher else ''}"
    return re.sub(r"\W+", "-", f"{words} seed{settings.seed}").lower()


def _runs_named(path: Path) -> list[Path]:
    """Those in `path`, path-2, path-3 and so on, the latest first."""
    found = sorted(path.parent.glob(f"{path.name}*/{SETTINGS}"), key=os.path.getmtime, reverse=True)
    return [each.parent for each in found if re.fullmatch(r"(-\d+)?", each.parent.name.removeprefix(path.name))]


def unused(path: Path) -> Path:
    """Make the first of `path`, path-2, path-3 and so on that does not exist. If it stays empty, it goes at exit."""
    parents = [parent.absolute() for parent in path.parents if not parent.exists()]
    try:
        folder = next(candidate for candidate in map(Path, numbered(str(path))) if _make(candidate))
    except OSError as error:
        raise _unusable(path, error) from error
    atexit.register(_remove_empty, [folder.absolute(), *parents])
    return folder


def numbered(name: str) -> Iterator[str]:
    return (f"{name}-{number}" if number > 1 else name for number in count(1))


def how_to_resume(folder: Path) -> str:
    return f"the same registry and: zpdrl train --resume --out {shlex.quote(str(folder))}"


@contextmanager
def claim(folder: Path, settings: Settings, resume: bool) -> Iterator[tuple[FolderOwner, Settings]]:
    """Hold `folder` for one run. If that fails before its first checkpoint, nothing of it stays behind.

    With `resume`, any other process that is running the run loses it. Yields the settings to go on with, too.
    """
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    strategy = strategy_digest(settings.strategy) if settings.teacher else None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _require_vacant_or_same(folder, settings, strategy, resume)  # first, so that a mistaken command stops nobody
        owner = FolderOwner(folder, take_over=resume)
    except OSError as error:
        raise _unusable(folder, error) from error
    try:
        with owner:
            _require_vacant_or_same(folder, settings, strategy, resume)  # again, now that nobody else can change it
            if (folder / SETTINGS).exists():
                settings = _continuing(read_settings(folder), settings)
            else:
                write_settings(owner, settings)
            if strategy and not (folder / STRATEGY).exists():
                owner.replace(STRATEGY, f"{strategy}\n".encode()).close()
            try:
                yield owner, settings
            except BaseException:
                if not (folder / CHECKPOINT).exists() and not (folder / METRICS).exists():
                    owner.remove(STRATEGY)
                    owner.remove(SETTINGS)
                raise
    finally:
        _remove_empty(created)


def write_settings(owner: FolderOwner, settings: Settings) -> None:
    """Of a run that has some, only a new length or new evaluation settings are noted: the machine's are for once."""
    if (owner.folder / SETTINGS).exists():
        saved = read_settings(owner.folder)
        changed = {key: getattr(settings, key) for key in (*EVALUATION, "steps", "schedule_steps")}
        if (settings := replace(saved, **changed)) == saved:
            return
    owner.replace(SETTINGS, json.dumps(as_stored(settings), indent=2).encode() + b"\n").close()


def _continuing(saved: Settings, given: Settings) -> Settings:
    """A run that is given more steps keeps all that followed from its first length, and so its schedules."""
    if given.steps < saved.steps or (given.steps == saved.steps and not saved.schedule_steps):
        return given
    kept = {key: getattr(saved, key) for key in SIZED_BY_STEPS}
    return replace(given, schedule_steps=saved.schedule_steps or saved.steps, **kept)


def _obstacles(saved: Settings, given: Settings) -> dict[str, tuple[object, object]]:
    """The differences that keep `given` from continuing a run. More steps are none."""
    allowed = ("steps", "schedule_steps") if given.steps > saved.steps else ()
    return {key: both for key, both in saved.differences(_continuing(saved, given)).items() if key not in allowed}


def _make(folder: Path) -> bool:
    """Whether this call made it. Of processes that try at the same moment, only one does."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        folder.mkdir()
        return True
    return False


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):  # it holds this run, or another has moved in beside it
            folder.rmdir()


def _unusable(folder: Path, error: OSError) -> InvalidArgumentError:
    return InvalidArgumentError(f"Can't use {folder} as a run's folder: {error.strerror}. Choose another --out.")


def _require_vacant_or_same(folder: Path, settings: Settings, strategy: str | None, resume: bool) -> None:
    contents = [path for path in folder.iterdir() if not path.match(OWNERS_DRAFTS) and path.name != "lost+found"]
    if folder / SETTINGS not in contents:
        if contents:
            raise AlreadyExistsError(f"{folder} is not empty and holds no run. Choose another --out.")
        return
    if not resume:
        raise AlreadyExistsError(f"{folder} holds a run already. Continue it with --resume, or choose another --out.")
    changed = _obstacles(read_settings(folder), settings)
    began_with = (folder / STRATEGY).read_text().strip() if folder / STRATEGY in contents else None
    if strategy and strategy == began_with:
        changed.pop("strategy", None)  # its file has only moved
    if changed:
        listing = "; ".join(f"{key} was {old!r} and is now {new!r}" for key, (old, new) in changed.items())
        raise FailedPreconditionError(
            f"{folder} holds a run with other settings: {listing}. Choose another --out, or continue that run with "
            f"{how_to_resume(folder)}"
        )
    if began_with and strategy != began_with:
        raise FailedPreconditionError(
            f"The code of the strategy {settings.strategy!r} has changed since the run in {folder} began. Undo the "
            "edit to continue that run, or start a new one: leave out --resume, and choose another --out."
        )
