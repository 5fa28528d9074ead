"""Tells which format a dataset is in, and opens it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from zipfile import ZipFile

from zpdrl.adapters.data.formats.dqn_replay import DqnReplaySource, checkpoint_numbers, write_dqn_replay
from zpdrl.adapters.data.formats.memory import open_in_memory
from zpdrl.adapters.data.formats.notes import NOTES_FILE, Export, Notes, has_notes, is_export
from zpdrl.adapters.data.formats.npy import refuse_pickle
from zpdrl.adapters.data.formats.npz import open_npz, write_npz
from zpdrl.adapters.data.refusals import CallersError, reading
from zpdrl.adapters.data.source import Source
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError

# A path or a Minari id, named columns, or episodes of named columns.
Data = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Mapping[str, Any]]

WRITERS: dict[str, Callable[[Path, Export], None]] = {
    "npz": write_npz,
    "minari": lambda path, export: _optional("minari_dataset", "minari").write_minari(path, export),
    "dqn-replay": write_dqn_replay,
}
_KINDS = "an .npz or HDF5 file, a Minari dataset's folder or id, or a folder of DQN Replay checkpoints"


class Dataset(NamedTuple):
    source: Source
    # If zpdrl exported it.
    notes: Notes | None
    # For messages, and for the teacher's settings.
    label: str
    name: str


@contextmanager
def open_dataset(data: Data) -> Iterator[Dataset]:
    try:
        with ExitStack() as files:
            if isinstance(data, str | os.PathLike):
                path = _locate(data)
                with reading(path):
                    opened = _open_folder(path, files) if path.is_dir() else _open_file(path, files)
                yield Dataset(*opened, str(path), path.resolve().name)
            else:
                with reading("the data"):
                    source = open_in_memory(data, files)
                yield Dataset(source, None, "the data", "Python")
    except CallersError as carrier:
        raise carrier.args[0] from carrier.args[0].__cause__


def _locate(source: str | os.PathLike[str]) -> Path:
    """A path, or else the id of a dataset in Minari's own folder."""
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    for path in (Path(source), minari_root / source):
        if path.exists():
            return path
    raise NotFoundError(f"There is no {source}, here or in {minari_root}. Give {_KINDS}.")


def _open_file(path: Path, files: ExitStack) -> tuple[Source, Notes | None]:
    with path.open("rb") as stream:
        refuse_pickle(stream)
        start = stream.read(4)
    if start == b"\x89HDF":
        return _optional("hdf5", "hdf5").open_hdf5(path, files), None
    if not start.startswith(b"PK"):
        raise InvalidArgumentError(
            "it is not an .npz or HDF5 file. If it is a log in another format, such as CSV or Parquet, read it in "
            "Python and pass its columns to import_teacher."
        )
    archive = files.enter_context(ZipFile(path))
    return open_npz(archive), Notes(archive) if has_notes(archive) else None


def _open_folder(path: Path, files: ExitStack) -> tuple[Source, Notes | None]:
    is_minari_data = (path / "metadata.json").exists()
    root, notes = path.resolve().parent if is_minari_data and path.resolve().name == "data" else path, None
    if is_export(root):
        with reading(root / NOTES_FILE):
            notes = Notes(files.enter_context(ZipFile(root / NOTES_FILE)))
    if is_minari_data or (path / "data").is_dir():
        minari = _optional("minari_dataset", "minari")
        return minari.MinariSource(path if is_minari_data else path / "data"), notes
    for folder in (path, path / "replay_logs"):
        if checkpoint_numbers(folder):
            return DqnReplaySource(folder, notes), notes
    raise InvalidArgumentError(
        f"it holds neither data/metadata.json nor files like $store$_observation_ckpt.0.gz. Give {_KINDS}."
    )


def _optional(module: str, extra: str) -> ModuleType:
    try:
        return import_module(f"{__name__}.{module}")
    except ModuleNotFoundError as error:
        raise FailedPreconditionError(
            f"This format needs {error.name}. Install the {extra} extra: pip install '.[{extra}]' in a clone."
        ) from None
