"""A file that a user has asked for, which appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zpdrl.errors import AlreadyExistsError, InvalidArgumentError


@contextmanager
def drafted(target: str | os.PathLike[str], suffix: str, overwrite: bool) -> Iterator[Path]:
    """The block writes a draft, which becomes `target` if the block succeeds."""
    path = Path(target).expanduser()
    if path.suffix.lower() != suffix or path.is_dir():
        raise InvalidArgumentError(f"Can't write {path}. Name a file that ends in {suffix}.")
    _require_free(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, so that the rename stays on one file system.
    with tempfile.TemporaryDirectory(prefix=".zpdrl-draft-", dir=path.parent) as scratch:
        yield (draft := Path(scratch, path.name).absolute())
        _require_free(path, overwrite)
        draft.replace(path)


def _require_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise AlreadyExistsError(f"{path} exists already. Choose another path, or replace it with --overwrite.")
