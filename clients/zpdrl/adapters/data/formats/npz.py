"""One .npz file of named arrays. The leaves of a Dict space are named observations/KEY."""

from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from zpdrl.adapters.data import rows as steps
from zpdrl.adapters.data.environments import require_path_names
from zpdrl.adapters.data.formats.notes import Export, write_notes
from zpdrl.adapters.data.formats.npy import PICKLED, member, new_archive, write_member
from zpdrl.adapters.data.table import NAMES, Column, Table, TableSource
from zpdrl.adapters.data.values import Keys
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array, ArraySpec

_RECORD = "zpdrl teachers record ENV --policy FILE:FUNCTION --episodes N --name NAME"


def open_npz(archive: ZipFile) -> TableSource:
    entries = archive.namelist()
    if {"_stable_baselines3_version", "policy.pth", "parameter_list"} & set(entries):
        raise InvalidArgumentError(
            f"it is a Stable-Baselines model, and holds no steps. Load it in a function, and record that: `{_RECORD}`"
        )
    if any(name.endswith("/data.pkl") for name in entries):  # As torch.save writes.
        raise InvalidArgumentError(f"{PICKLED} If it is a policy, record it: `{_RECORD}`")
    for entry in archive.infolist():
        archive.open(entry).close()  # Compares the two copies of its name, lest a damaged one pass for absent.
    paths = [name.removesuffix(".npy").split("/") for name in entries if name.endswith(".npy")]

    def load(root: str) -> dict[Keys, Column]:
        return {tuple(path[1:]): member(archive, "/".join(path)) for path in paths if path[0] == root}

    return TableSource("npz", Table([path[0] for path in paths], load, is_episode=False))


def write_npz(path: Path, export: Export) -> None:
    require_path_names(export.layout, "An .npz file")
    count = export.teacher.steps
    with new_archive(path) as archive:

        def write(role: str, column: str, leaf: ArraySpec | None = None) -> None:
            name = "/".join((NAMES[role][0], *(leaf.path if leaf else ())))
            parts = (rows[column] for rows in export.pieces(name))
            write_member(archive, name, export.spool.dtype[column], count, parts)

        for role in ("obs", "action", "next_obs"):
            for column, leaf in steps.columns(export.layout, role):
                write(role, column, leaf)
        if export.teacher.has_rewards:
            write("reward", "reward")
        write("terminated", "terminated")
        write_member(archive, "timeouts", np.dtype(bool), count, _timeouts(export))
        write_notes(archive, export)


def _timeouts(export: Export) -> Iterator[Array]:
    """Also set where a run was cut off and another follows, or other readers would join the two."""
    seen = 0
    for rows, after in steps.with_next(export.pieces("timeouts")):
        seen += len(rows)
        cut = steps.ahead(rows, after, "first") & ~rows["terminated"]
        cut[-1] &= seen < export.teacher.steps
        yield rows["truncated"] | cut
