"""Decides which process writes a run's folder, with no lock: the holder of a lock may be frozen, or out of reach.

Each owner has a folder of its own inside the run's, and changes the run's files only by renaming from there. A newer
owner removes the older ones' folders. From then on their renames fail, wherever in their code they wake up.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from zpdrl.errors import AlreadyExistsError, ResourceExhaustedError
from zpdrl.folder import make_durable
from zpdrl.learner.attempts import ReplacedError

OWNERS_DRAFTS = ".attempt-*"


class FolderOwner:
    """Of those that begin at the same moment, at most one goes on. Without `take_over`, it gives way to any other."""

    def __init__(self, folder: Path, take_over: bool) -> None:
        self.folder = folder
        numbers = (int(path.name.split("-")[1]) for path in folder.glob(OWNERS_DRAFTS))
        number = 1 + max(numbers, default=0) if take_over else 0
        # Names sort by age. A number may come back once its owner has ended, but a name never does.
        self._own = folder / f".attempt-{number:09}-{uuid.uuid4().hex}"
        self._own.mkdir()
        others = [path for path in folder.glob(OWNERS_DRAFTS) if path != self._own]
        if others and not take_over:
            self._end()
            raise AlreadyExistsError(f"A run has begun in {folder}. Take it over with --resume, or use another --out.")
        if any(path > self._own for path in others):
            self._end()
        for path in others:
            self.remove(path.name)
        self.check()

    def check(self) -> None:
        """Raise if a newer owner has taken over."""
        if not self._own.exists():
            raise ReplacedError(f"Another process has resumed the run in {self.folder}. Let that one finish it.")

    def replace(self, name: str, data: bytes) -> BinaryIO:
        """Gives a run's file new bytes, and returns it, open.

        What is written to it after a newer owner has replaced it in turn goes nowhere.
        """
        with ExitStack() as undo:
            with self.replacing(name) as draft:
                draft.write_bytes(data)
                file = undo.enter_context(draft.open("ab"))
            undo.pop_all()
        return file

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        """Yields a path to write. After a crash at any moment, the run's file is either the old one or all of that."""
        draft, path = self._own / name, self.folder / name
        try:
            yield draft
            make_durable(draft)
            draft.replace(path)
            make_durable(self.folder)
        except OSError as error:
            raise ResourceExhaustedError(
                f"Can't write {path}: {error.strerror or error}. Put that right and resume."
            ) from error

    def remove(self, name: str) -> None:
        """Delete a file or a folder of the run, unless a newer owner has taken over."""
        with suppress(FileNotFoundError):
            # On a network file system the old path may still work after a rename, but not after the deletion.
            shutil.rmtree((self.folder / name).rename(self._own / name), ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if isinstance(error, Exception):
                self.check()  # if so, that is the cause of whatever went wrong
        finally:
            self._end()

    def _end(self) -> None:
        shutil.rmtree(self._own, ignore_errors=True)
