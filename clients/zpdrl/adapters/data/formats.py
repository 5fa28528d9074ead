"""Tells which format a path holds, and opens it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from zipfile import ZipFile

from zpdrl.adapters.data.dqn_replay import DqnReplaySource, checkpoint_numbers, write_dqn_replay
from zpdrl.adapters.data.notes import NOTES_FILE, Export, Notes, has_notes, is_export
from zpdrl.adapters.data.npy import refuse_pickle
from zpdrl.adapters.data.npz import NpzSource, write_npz
from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.rows import Source
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError

WRITERS: dict[str, Callable[[Path, Export], None]] = {
    "npz": write_npz,
    "minari": lambda path, export: _minari().write_minari(path, export),
    "dqn-replay": write_dqn_replay,
}
_KINDS = "an .npz file, a Minari dataset's folder or id, or a folder of DQN Replay checkpoints"


def locate(source: str | os.PathLike[str]) -> Path:
    """A path, or else the id of a dataset in Minari's own folder."""
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for path in (Path(source), minari_root / source):
        if path.exists():
            return path
    raise NotFoundError(f"There is no {source}, here or in {minari_root}. Give {_KINDS}.")


@contextmanager
def open_source(path: Path, time_limit: int | None) -> Iterator[tuple[Source, Notes | None]]:
    """The dataset, and its notes if zpdrl exported it."""
    with ExitStack() as files:
        with reading(path):
            opened = _open_folder(path, files) if path.is_dir() else _open_file(path, files, time_limit)
        yield opened


def _open_file(path: Path, files: ExitStack, time_limit: int | None) -> tuple[Source, Notes | None]:
    with path.open("rb") as stream:
        refuse_pickle(stream)
        if stream.read(2) != b"PK":
            raise InvalidArgumentError(f"it is not an .npz file. Give {_KINDS}.")
    archive = files.enter_context(ZipFile(path))
    for entry in archive.infolist():
        archive.open(entry).close()  # Compares the two copies of its name, lest a damaged one pass for absent.
    return NpzSource(archive, time_limit), Notes(archive) if has_notes(archive) else None


def _open_folder(path: Path, files: ExitStack) -> tuple[Source, Notes | None]:
    is_minari_data = (path / "metadata.json").exists()
    root, notes = path.resolve().parent if is_minari_data and path.resolve().name == "data" else path, None
    if is_export(root):
        with reading(root / NOTES_FILE):
            notes = Notes(files.enter_context(ZipFile(root / NOTES_FILE)))
    if is_minari_data or (path / "data").is_dir():
        return _minari().MinariSource(path if is_minari_data else path / "data"), notes
    for folder in (path, path / "replay_logs"):
        if checkpoint_numbers(folder):
            return DqnReplaySource(folder, notes), notes
    raise InvalidArgumentError(
        f"it holds neither data/metadata.json nor files like $store$_observation_ckpt.0.gz. Give {_KINDS}."
    )


def _minari() -> ModuleType:
    try:
        return import_module("zpdrl.adapters.data.minari_dataset")
    except ModuleNotFoundError as error:
        raise FailedPreconditionError(
            f"Minari datasets need {error.name}. Install the minari extra: pip install '.[minari]' in a clone."
        ) from None
