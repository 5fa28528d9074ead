"""A Minari dataset: data/metadata.json, and for each episode T + 1 observations and T of everything else."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import minari  # type: ignore[import-untyped]
import numpy as np
from gymnasium import Space
from minari.dataset._storages import get_minari_storage  # type: ignore[import-untyped]
from minari.dataset.minari_storage import MinariStorage, is_image_space  # type: ignore[import-untyped]
from PIL import Image

from zpdrl.adapters.data import rows as steps
from zpdrl.adapters.data.environments import require_path_names
from zpdrl.adapters.data.minari_spaces import environment_of, leaf_space, space_of
from zpdrl.adapters.data.notes import NOTES_FILE, Export, write_notes
from zpdrl.adapters.data.npy import new_archive
from zpdrl.adapters.data.refusals import reading
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.layout import Layout
from zpdrl.experience.leaf import Array, Leaf

_HDF5_FILE = "main_data.hdf5"
_FLAGS = {"terminated": "terminations", "truncated": "truncations"}
_COMPRESS_FROM_BYTES = 1024


class MinariSource:
    def __init__(self, data: Path) -> None:
        self._data = data
        with reading(data / "metadata.json"):
            self._metadata = json.loads((data / "metadata.json").read_bytes())
            self.environment = environment_of(self._metadata)
            self.steps, self._count = int(self._metadata["total_steps"]), int(self._metadata["total_episodes"])
            self._format = self._metadata.get("data_format", "hdf5")

    def read(self, layout: Layout) -> Iterator[Array]:
        seen, is_hdf5 = 0, self._format == "hdf5"
        file = self._data / _HDF5_FILE if is_hdf5 else self._data
        with reading(file):
            for number, episode in enumerate(self._hdf5_episodes() if is_hdf5 else self._arrow_episodes(layout)):
                with reading(f"{file} (episode {number})"):
                    for rows in steps.scored(_episode_rows(layout, episode)):
                        seen += len(rows)
                        yield rows
            if seen != self.steps:
                raise InvalidArgumentError(
                    f"it has {seen:,} steps, but metadata.json says {self.steps:,}. Copy or write the dataset again."
                )

    def _hdf5_episodes(self) -> Iterator[Any]:
        """Not through Minari, which loads each episode whole."""
        with _open_hdf5(self._data / _HDF5_FILE, "r") as file:
            if len(file) != self._count:
                raise InvalidArgumentError(
                    f"it has {len(file):,} episodes, but metadata.json says {self._count:,}. "
                    "Copy or write the dataset again."
                )
            for number in range(self._count):
                yield _child(file, f"episode_{number}")

    def _arrow_episodes(self, layout: Layout) -> Iterator[Any]:
        def stored(leaf: Leaf) -> Space[Any]:
            # For a space that it does not know, Minari hands over the bytes instead of decoding them.
            is_jpeg = self._metadata.get("jpeg_encoding", True) and is_image_space(leaf_space(leaf))
            return Space() if is_jpeg else leaf_space(leaf)

        storage = get_minari_storage(self._format)
        spaces = space_of(layout.obs, stored), space_of(layout.action, stored)
        yield from storage(self._data, *spaces, jpeg_encoding=False).get_episodes(range(self._count))


def _open_hdf5(path: Path, mode: str) -> Any:
    file = h5py.File(path, mode)
    # By default the cache of group headers grows to hundreds of MB over many episodes.
    cache = file.id.get_mdc_config()
    cache.set_initial_size = True
    cache.min_size = cache.max_size = cache.initial_size = 1 << 19
    file.id.set_mdc_config(cache)
    return file


def _child(node: Any, key: str) -> Any:
    """HDF5 can point to other files, which are never opened."""
    if not isinstance(node, h5py.Group):
        return node[key]
    link = node.get(key, getlink=True)
    if link is None:
        raise InvalidArgumentError(f"it has no {key!r}. Write the dataset again, or name another environment.")
    child = node[key] if isinstance(link, h5py.HardLink) else None
    if child is None or (isinstance(child, h5py.Dataset) and (child.is_virtual or child.external)):
        raise InvalidArgumentError(f"its {key!r} points elsewhere, and is not followed. Store the data itself.")
    return child


def _descend(node: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        node = _child(node, key)
    return node


def _episode_rows(layout: Layout, episode: Any) -> Iterator[Array]:
    rewards = _child(episode, "rewards")
    count, dtype = len(rewards), steps.row_dtype(layout)

    def checked(path: tuple[str, ...], rows: int) -> Any:
        array = _descend(episode, path)
        if len(array) != rows:
            raise InvalidArgumentError(
                f"{'/'.join(path)} has {len(array):,} rows, but {count:,} steps need {rows:,}. Write the dataset again."
            )
        return array

    obs = [
        (name, leaf, checked(("observations", *leaf.path), count + 1)) for name, leaf in steps.columns(layout, "obs")
    ]
    actions = [(name, leaf, checked(("actions", *leaf.path), count)) for name, leaf in steps.columns(layout, "action")]
    flags = {column: checked((name,), count) for column, name in _FLAGS.items()}
    starts_run = True
    for start in range(0, count, steps.piece_rows(dtype)):
        stop = min(start + steps.piece_rows(dtype), count)
        rows = steps.blank_rows(dtype, stop - start)
        for name, leaf, array in obs:
            values = _decoded(leaf, array[start : stop + 1])
            rows[name], rows[f"next_{name}"] = values[:-1], values[1:]
        for name, leaf, array in actions:
            rows[name] = _decoded(leaf, array[start:stop])
        rows["reward"] = steps.as_rewards(rewards[start:stop])
        for column, array in flags.items():
            rows[column] = steps.as_flags(_FLAGS[column], array[start:stop])
        done = rows["terminated"] | rows["truncated"]
        rows["first"], starts_run = [starts_run, *done[:-1]], done[-1]
        yield rows


def _decoded(leaf: Leaf, values: Any) -> Array:
    """Images may be stored as JPEG files, one a row, and older datasets do not say whether they are."""
    if leaf.dtype == np.uint8 and len(leaf.shape) > 1 and np.ndim(values[0]) < 2:
        # Left to guess the format, Pillow would hand some to other programs.
        values = [np.asarray(Image.open(io.BytesIO(bytes(value)), formats=["JPEG"])) for value in values]
    return steps.fitted(leaf, np.asarray(values))


def write_minari(folder: Path, export: Export) -> None:
    """One episode a run. Images are not turned into JPEG, which would change them."""
    layout = export.layout
    require_path_names(layout, "Minari")
    folder.mkdir()
    storage = MinariStorage.new(folder / "data", space_of(layout.obs), space_of(layout.action), jpeg_encoding=False)
    with _open_hdf5(folder / "data" / _HDF5_FILE, "w") as file:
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
