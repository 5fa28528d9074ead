"""A Minari dataset: data/metadata.json, and for each episode T + 1 observations and T of everything else."""

import io
import json
import re
from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import minari  # type: ignore[import-untyped]
import numpy as np
from gymnasium import Space, spaces
from minari.dataset._storages import get_minari_storage  # type: ignore[import-untyped]
from minari.dataset.minari_storage import MinariStorage, is_image_space  # type: ignore[import-untyped]
from PIL import Image

from zpdrl.adapters.data import rows as steps
from zpdrl.adapters.data.environments import require_path_names
from zpdrl.adapters.data.formats.hdf5 import child, open_file
from zpdrl.adapters.data.formats.minari_spaces import origin_of, space_of
from zpdrl.adapters.data.formats.notes import NOTES_FILE, Export, write_notes
from zpdrl.adapters.data.formats.npy import new_archive
from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.source import Contents
from zpdrl.adapters.data.table import Column, Sliced, Table
from zpdrl.adapters.data.values import Converter, Keys
from zpdrl.client.environments.spaces import parts_of
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array

_HDF5_FILE = "main_data.hdf5"
_FLAGS = {"terminated": "terminations", "truncated": "truncations"}
_COMPRESS_FROM_BYTES = 1024

# Finds one of an episode's arrays by its name and keys.
_Find = Callable[[tuple[str | int, ...]], Any]


class MinariSource:
    format = "minari"
    contents = Contents("terminated", has_timeouts=True, has_next_obs=True, has_boundaries=True, is_standard=True)

    def __init__(self, data: Path) -> None:
        self._data = data
        with reading(data / "metadata.json"):
            self._metadata = json.loads((data / "metadata.json").read_bytes())
            self.origin = origin_of(self._metadata)
            self.steps, self._count = int(self._metadata["total_steps"]), int(self._metadata["total_episodes"])
            self._storage = self._metadata.get("data_format", "hdf5")

    def read(self, converter: Converter, flags_only: bool = False) -> Iterator[Array]:
        layout, seen, is_hdf5 = converter.layout, 0, self._storage == "hdf5"
        obs, action = self.origin.spaces.values() or (space_of(layout.obs), space_of(layout.action))
        parts = {"observations": list(parts_of(obs)), "actions": list(parts_of(action))}
        parts |= {name: [((), None)] for name in ("rewards", *_FLAGS.values())}
        file = self._data / _HDF5_FILE if is_hdf5 else self._data
        with reading(file):
            for number, find in enumerate(self._hdf5_episodes() if is_hdf5 else self._arrow_episodes(obs, action)):
                with reading(f"{file} (episode {number})"):
                    table = Table(parts, partial(_columns, find, parts), is_episode=True)
                    if not table.contents.has_next_obs:
                        raise InvalidArgumentError("its last observation is missing. Write the dataset again.")
                    seen += table.steps
                    yield from table.read(converter)
            if seen != self.steps:
                raise InvalidArgumentError(
                    f"it has {seen:,} steps, but metadata.json says {self.steps:,}. Copy or write the dataset again."
                )

    def _hdf5_episodes(self) -> Iterator[_Find]:
        """Not through Minari, which loads each episode whole."""

        def find(episode: Any, path: tuple[str | int, ...]) -> Any:
            return reduce(child, (key if isinstance(key, str) else f"_index_{key}" for key in path), episode)

        with open_file(self._data / _HDF5_FILE, "r") as file:
            if len(file) != self._count:
                raise InvalidArgumentError(
                    f"it has {len(file):,} episodes, but metadata.json says {self._count:,}. "
                    "Copy or write the dataset again."
                )
            for number in range(self._count):
                yield partial(find, child(file, f"episode_{number}"))

    def _arrow_episodes(self, obs: Any, action: Any) -> Iterator[_Find]:
        def stored(space: Any) -> Any:
            if isinstance(space, spaces.Dict):
                return spaces.Dict({key: stored(part) for key, part in space.items()})
            if isinstance(space, spaces.Tuple):
                return spaces.Tuple([stored(part) for part in space])
            # For a space that it does not know, Minari hands over the bytes instead of decoding them.
            return Space() if self._metadata.get("jpeg_encoding", True) and is_image_space(space) else space

        def find(episode: Any, path: tuple[str | int, ...]) -> Any:
            values = reduce(getitem, path, episode)
            return np.array(values, object) if isinstance(values, list) else values

        storage = get_minari_storage(self._storage)(self._data, stored(obs), stored(action), jpeg_encoding=False)
        return (partial(find, episode) for episode in storage.get_episodes(range(self._count)))


def _columns(find: _Find, parts: dict[str, list[Any]], name: str) -> dict[Keys, Column]:
    return {tuple(map(str, path)): Sliced(find((name, *path)), partial(_decoded, space)) for path, space in parts[name]}


def _decoded(space: Any, values: Any) -> Array:
    """Images may be stored as JPEG files, one a row, and older datasets do not say whether they are."""
    if space is not None and space.dtype == np.uint8 and len(space.shape) > 1 and np.ndim(values[0]) < 2:
        # Left to guess the format, Pillow would hand some to other programs.
        values = [np.asarray(Image.open(io.BytesIO(bytes(value)), formats=["JPEG"])) for value in values]
    return np.asarray(values)


def write_minari(folder: Path, export: Export) -> None:
    """One episode a run. Images are not turned into JPEG, which would change them."""
    layout = export.layout
    require_path_names(layout, "Minari")
    folder.mkdir()
    storage = MinariStorage.new(folder / "data", space_of(layout.obs), space_of(layout.action), jpeg_encoding=False)
    with open_file(folder / "data" / _HDF5_FILE, "w") as file:
        number = -1
        for run in (run for rows in export.pieces("episodes") for run in steps.split_runs(rows)):
            if run["first"][0]:
                number += 1
                episode, length = file.create_group(f"episode_{number}"), 0
                episode.attrs["id"] = number
            for name, leaf in steps.columns(layout, "obs"):
                values = run[f"next_{name}"] if length else np.concatenate([run[name][:1], run[f"next_{name}"]])
                _append(episode, "/".join(("observations", *leaf.path)), values, length > 0)
            for name, leaf in steps.columns(layout, "action"):
                _append(episode, "/".join(("actions", *leaf.path)), run[name], length > 0)
            for column, name in {"reward": "rewards", **_FLAGS}.items():
                _append(episode, name, run[column], length > 0)
            length += len(run)
            episode.attrs["total_steps"] = length
    # Minari's ids are words and dashes, and end in a version.
    name = re.sub(r"[^\w-]", "-", folder.name)
    storage.update_metadata(
        {
            "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
            "minari_version": minari.__version__,
            "total_episodes": export.runs,
            "total_steps": export.teacher.steps,
            "dataset_size": storage.get_size(),
            "description": f"The zpdrl teacher {export.teacher.name}, on {export.teacher.env_id or 'no known id'}.",
        }
    )
    with new_archive(folder / NOTES_FILE) as archive:
        write_notes(archive, export)


def _append(episode: Any, name: str, values: Array, exists: bool) -> None:
    if exists:
        array = episode[name]
        array.resize(len(array) + len(values), axis=0)
        array[-len(values) :] = values
        return
    packing = {"compression": "gzip", "compression_opts": 1} if values[0].nbytes >= _COMPRESS_FROM_BYTES else {}
    chunk_rows = max(len(values), min(16, (1 << 20) // values[0].nbytes))
    chunks, largest = (chunk_rows, *values.shape[1:]), (None, *values.shape[1:])
    episode.create_dataset(name, data=values, chunks=chunks, maxshape=largest, fletcher32=True, **packing)
