"""Reads and writes .npy streams a few rows at a time. NumPy itself maps only plain files, and loads the rest whole."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.lib import format as npy_format

from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.table import Take
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array

_PICKLE_START = b"\x80"
PICKLED = (
    "it holds pickled objects, which are never loaded, because that can run code. Save plain numeric arrays. Or, if "
    "you trust the file, load it in Python and pass its arrays to import_teacher."
)


class StoredArray:
    """An array of which only the header has been read."""

    def __init__(self, label: str, opener: Callable[[], AbstractContextManager[Any]]) -> None:
        self.label, self._open = label, opener
        with reading(label), opener() as stream:
            refuse_pickle(stream)
            version = npy_format.read_magic(stream)
            parse = npy_format.read_array_header_1_0 if version == (1, 0) else npy_format.read_array_header_2_0
            self.shape, self._by_column, self.dtype = parse(stream)
            self._offset = stream.tell()
            if self.dtype.hasobject:
                raise InvalidArgumentError(PICKLED)
            if min(self.shape, default=0) < 0:
                raise ValueError(f"its shape is {self.shape}")
        self.count = self.shape[0] if self.shape else 1
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    def whole(self) -> Array:
        with self.rows() as take:
            return take(self.count)

    @contextmanager
    def rows(self, start: int = 0) -> Iterator[Take]:
        with self._open() as stream:
            if self._by_column:
                yield from self._rows_across_columns(stream, start)
                return

            def take(count: int) -> Array:
                with reading(self.label):
                    data = stream.read(count * self._row_bytes)
                    if len(data) < count * self._row_bytes:
                        raise EOFError(f"it ends before its {self.count:,} rows do")
                    return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])

            with reading(self.label):
                stream.read(self._offset)  # From Python 3.12, a seek in a stored zip member turns its checksum off.
                if start:
                    stream.seek(start * self._row_bytes, os.SEEK_CUR)
            yield take
            with reading(self.label):
                while stream.read(1 << 20):  # Zip and gzip compare their checksums at the end.
                    pass

    def _rows_across_columns(self, stream: IO[bytes], position: int) -> Iterator[Take]:
        """For Fortran order, which np.save gives a transposed array or a data frame's values."""
        with tempfile.TemporaryFile() as plain:
            with reading(self.label):
                shutil.copyfileobj(stream, plain)

            def take(count: int) -> Array:
                nonlocal position
                position += count
                with reading(self.label):
                    # Mapped anew each time, so that the pages read do not pile up.
                    mapped = np.memmap(plain, self.dtype, "r", self._offset, self.shape, "F")
                    return np.array(mapped[position - count : position], order="C")

            yield take


def refuse_pickle(stream: IO[bytes]) -> None:
    if stream.read(1) == _PICKLE_START:
        raise InvalidArgumentError(PICKLED)
    stream.seek(0)


def member(archive: ZipFile, name: str) -> StoredArray:
    return StoredArray(f"{archive.filename} ({name})", lambda: archive.open(f"{name}.npy"))


def new_archive(path: Path) -> ZipFile:
    return ZipFile(path, "x", ZIP_DEFLATED, compresslevel=1)


def write_array(stream: Any, dtype: np.dtype[Any], shape: tuple[int, ...], parts: Iterable[Array]) -> None:
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy_format.write_array_header_1_0(stream, header)
    for part in parts:
        stream.write(np.ascontiguousarray(part, dtype).tobytes())


def write_member(archive: ZipFile, name: str, like: np.dtype[Any], count: int, parts: Iterable[Array]) -> None:
    """`like` is the dtype of one row, with its shape."""
    with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
        write_array(stream, like.base, (count, *like.shape), parts)
