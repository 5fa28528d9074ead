"""What an export keeps beside a format's own arrays, so that importing it gives the same teacher.

The notes are plain arrays under zpdrl/: in the .npz itself, or in zpdrl.npz in a dataset's folder.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import safetensors.numpy
from google.protobuf.json_format import MessageToDict, ParseDict
from numpy.lib.recfunctions import repack_fields

from zpdrl.adapters.data.formats.npy import member, write_member
from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.rows import HEAD, Progress, counted
from zpdrl.adapters.data.spool import Spool
from zpdrl.client import Recording
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.experience_pb2 import Environment

NOTES_FILE = "zpdrl.npz"
_VERSION = 1
_MANIFEST, _STEPS, _WEIGHTS = "zpdrl/manifest", "zpdrl/steps", "zpdrl/weights/{}"
_HEAD = np.dtype(HEAD)
_STALE = (
    "the data has changed since its export, so its notes no longer fit. To import it as a plain dataset, remove "
    f"{NOTES_FILE} from the folder, or the zpdrl/ arrays from the .npz."
)


@dataclass(frozen=True)
class Export:
    """A teacher on its way to a file, with its steps sorted into runs."""

    teacher: Recording
    layout: Layout
    spool: Spool
    runs: int
    weights: Callable[[int], dict[str, Array]]
    progress: Progress

    def pieces(self, what: str) -> Iterator[Array]:
        """One pass over the steps."""
        return counted(self.spool.pieces(), f"Writing {what}", self.teacher.steps, self.progress)


def write_notes(archive: ZipFile, export: Export) -> None:
    teacher = export.teacher
    manifest = {
        "version": _VERSION,
        "environment": MessageToDict(export.layout.environment),
        "settings": teacher.settings,
        "description": teacher.description,
        "tags": teacher.tags,
        "snapshots": [[each.start, each.stop, each.score, each.has_weights] for each in teacher.snapshots],
    }
    _write_bytes(archive, _MANIFEST, json.dumps(manifest).encode())
    heads = (repack_fields(rows[[name for name, _ in HEAD]]) for rows in export.pieces("notes"))
    write_member(archive, _STEPS, _HEAD, teacher.steps, heads)
    for snapshot in teacher.snapshots:
        if snapshot.has_weights:
            weights = safetensors.numpy.save(export.weights(snapshot.index))
            _write_bytes(archive, _WEIGHTS.format(snapshot.index), weights)


def _write_bytes(archive: ZipFile, name: str, data: bytes) -> None:
    write_member(archive, name, np.dtype(np.uint8), len(data), [np.frombuffer(data, np.uint8)])


def has_notes(archive: ZipFile) -> bool:
    return f"{_MANIFEST}.npy" in archive.namelist()


def is_export(folder: Path) -> bool:
    return (folder / NOTES_FILE).exists()


class Notes:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        with reading(archive.filename):
            manifest = json.loads(member(archive, _MANIFEST).whole().tobytes())
            if manifest["version"] != _VERSION:
                raise InvalidArgumentError("a later zpdrl exported it. Upgrade zpdrl.")
            self.environment = ParseDict(manifest["environment"], Environment())
            self.settings = {str(key): str(value) for key, value in manifest["settings"].items()}
            self.description, self.tags = str(manifest.get("description", "")), list(map(str, manifest.get("tags", ())))
            self._snapshots = [(int(a), int(b), float(score), bool(w)) for a, b, score, w in manifest["snapshots"]]
            self._heads = member(archive, _STEPS)

    def restore(self, pieces: Iterable[Array]) -> Iterator[Array]:
        """Gives the file's rows their step numbers, lanes, cuts and the game's scores."""
        left = self._heads.count
        with self._heads.rows() as take:
            for rows in pieces:
                left -= len(rows)
                if left < 0:
                    break
                heads = take(len(rows))
                if not all(np.array_equal(rows[column], heads[column]) for column in ("reward", "terminated")):
                    raise InvalidArgumentError(_STALE)
                for column, _ in HEAD:
                    rows[column] = heads[column]
                yield rows
        if left:
            raise InvalidArgumentError(_STALE)

    def snapshots(self) -> Iterator[tuple[int, int, float, dict[str, Any] | None]]:
        """The start, stop, score and weights of each."""
        for index, (start, stop, score, has_weights) in enumerate(self._snapshots):
            yield start, stop, score, self._weights(index) if has_weights else None

    def _weights(self, index: int) -> dict[str, Any]:
        with reading(self.archive.filename):
            return safetensors.numpy.load(member(self.archive, _WEIGHTS.format(index)).whole().tobytes())
