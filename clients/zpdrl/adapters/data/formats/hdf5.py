"""HDF5 files: D4RL's, which hold the arrays of an .npz, and robomimic's, which hold a group for each episode."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.source import Source
from zpdrl.adapters.data.table import Column, Sliced, Table, TableSource, require_alike
from zpdrl.adapters.data.values import Converter, Keys
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array


def open_file(path: Path, mode: str, **options: Any) -> Any:
    file = h5py.File(path, mode, **options)
    # By default the cache of group headers grows to hundreds of MB over many episodes.
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.min_size = cache.max_size = cache.initial_size = 1 << 19
    file.id.set_mdc_config(cache)
    return file


def child(group: Any, key: str) -> Any:
    """HDF5 can point to other files, which are never opened."""
    link = group.get(key, getlink=True) if "/" not in key else None
    if link is None:
        raise InvalidArgumentError(f"it has no {key!r}. Write the dataset again, or name another environment.")
    node = group[key] if isinstance(link, h5py.HardLink) else None
    if node is None or (isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)):
        raise InvalidArgumentError(f"its {key!r} points elsewhere, and is not followed. Store the data itself.")
    return node


def open_hdf5(path: Path, files: ExitStack) -> Source:
    # A piece of rows crosses many compressed chunks, which must stay cached for the next piece.
    file = files.enter_context(open_file(path, "r", rdcc_nbytes=16 << 20))
    names = list(file)
    if "episode_0" in names:
        raise InvalidArgumentError("it is part of a Minari dataset. Give the folder that holds data/metadata.json.")
    if "data" in names and isinstance(data := child(file, "data"), h5py.Group):
        numbered = sorted((int(match[1]), name) for name in data if (match := re.fullmatch(r"demo_(\d+)", name)))
        if numbered:
            return _RobomimicSource(path, data, [name for _, name in numbered])
    return TableSource("hdf5", _table(file, is_episode=False))


def _table(group: Any, is_episode: bool) -> Table:
    return Table(list(group), partial(_columns, group), is_episode)


def _columns(group: Any, name: str) -> dict[Keys, Column]:
    node = child(group, name)
    if isinstance(node, h5py.Dataset):
        return {(): Sliced(node)}
    return {(key, *keys): column for key in node for keys, column in _columns(node, key).items()}


class _RobomimicSource:
    format = "robomimic"

    def __init__(self, path: Path, data: Any, demos: list[str]) -> None:
        self._path, self._data, self._demos = path, data, demos
        with reading(f"{path} ({demos[0]})"):
            self._first = _table(child(data, demos[0]), is_episode=True)
        self.origin = self._first.origin()
        self.origin.environment.id = str(json.loads(data.attrs.get("env_args", "{}")).get("env_name", ""))
        # By default its dones mark only success, so a failed demonstration ends without one.
        self.contents = replace(self._first.contents, is_complete=True)
        self.steps = 0
        for name in demos:
            with reading(f"{path} ({name})"):
                self.steps += len(child(child(data, name), "actions"))

    def read(self, converter: Converter, flags_only: bool = False) -> Iterator[Array]:
        for name in self._demos:
            with reading(f"{self._path} ({name})"):
                table = _table(child(self._data, name), is_episode=True)
                require_alike(self._first, table)
                yield from table.read(converter, flags_only)
