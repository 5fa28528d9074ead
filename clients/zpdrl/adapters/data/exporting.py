"""Writes a teacher as a dataset."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from zpdrl.adapters.data.formats import WRITERS
from zpdrl.adapters.data.formats.dqn_replay import EXPORTED_FILES
from zpdrl.adapters.data.formats.notes import NOTES_FILE, Export, is_export
from zpdrl.adapters.data.rows import Progress, blank_rows, columns, counted, row_dtype
from zpdrl.adapters.data.spool import open_spool, sort_by_run
from zpdrl.client import Recording, Registry
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout

_EXPORTED = (NOTES_FILE, "data", "data/metadata.json", "data/main_data.hdf5", *EXPORTED_FILES)


def export_teacher(
    registry: Registry,
    name: str,
    target: str | os.PathLike[str],
    *,
    format: str | None = None,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
) -> Recording:
    """Writes a teacher as "npz", "minari" or "dqn-replay", all or nothing. Importing it gives the same teacher.

    A target that ends in .npz needs no `format`. `overwrite` replaces a file, or the folder of an earlier export.
    """
    path = Path(target).resolve()
    format = format or ("npz" if path.suffix.lower() == ".npz" else None)
    if format not in WRITERS:
        raise InvalidArgumentError(f"Give the format of {target} (--format), one of {', '.join(WRITERS)}.")
    _require_free(path, overwrite)
    teacher = registry.teacher(name)
    if not teacher.finished:
        raise FailedPreconditionError(f"{name!r} is still being recorded. If not, run `zpdrl teachers finish` first.")
    layout = Layout(registry.environment(teacher.id))
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        open_spool(row_dtype(layout)) as spool,
        # Beside the target, so that the rename stays on one file system.
        tempfile.TemporaryDirectory(prefix=".zpdrl-export-", dir=path.parent) as scratch,
    ):
        runs = sort_by_run(spool, counted(_rows(registry, teacher, layout), "Reading", teacher.steps, progress))
        written = Path(scratch, path.name)
        WRITERS[format](written, Export(teacher, layout, spool, runs, partial(registry.weights, teacher.id), progress))
        _require_free(path, overwrite)
        if path.is_dir() or (path.exists() and written.is_dir()):
            path.rename(f"{written}.old")
        written.replace(path)
    return teacher


def _require_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise AlreadyExistsError(f"{path} exists already. Choose another path, or replace it with --overwrite.")
    if path.exists() and not path.is_file() and (stranger := _not_exported(path)):
        raise AlreadyExistsError(
            f"{path} is not an earlier export alone, so it is not replaced: {stranger} would be lost. "
            "Choose another path."
        )


def _not_exported(folder: Path) -> Path | None:
    """Anything there that no export wrote. The notes alone prove nothing, as any .npz may have their name."""
    if not folder.is_dir():
        return folder
    ours = _EXPORTED if is_export(folder) else ()
    return next((path for path in folder.rglob("*") if path.relative_to(folder).as_posix() not in ours), None)


def _rows(registry: Registry, teacher: Recording, layout: Layout) -> Iterator[Array]:
    episodes = np.array(registry.episodes(teacher.id), [("step", np.int64), ("score", np.float64)])
    ends, dtype = episodes["step"].copy(), row_dtype(layout)
    for steps in registry.read(teacher.id):
        rows = blank_rows(dtype, len(steps.step))
        for column in ("step", "lane", "reward", "terminated", "truncated", "first"):
            rows[column] = getattr(steps, column)
        for role in ("obs", "action", "next_obs"):
            for column, leaf in columns(layout, role):
                rows[column] = leaf.coerce(getattr(steps, role), (len(rows),))
        ended = episodes[slice(*np.searchsorted(ends, [steps.step[0], steps.step[-1] + 1]))]
        rows["score"][ended["step"] - steps.step[0]] = ended["score"]
        yield rows
