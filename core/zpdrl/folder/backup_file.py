"""The backup file: a first line, every entry of the store with a checksum, and a SHA-256 of all that.

It is not LMDB's own file, because LMDB trusts its pages, and a damaged copy could crash whatever opens it.
"""

import hashlib
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple

from zlib_ng import zlib_ng

from zpdrl.errors import DataLossError, FailedPreconditionError, InvalidArgumentError

FORMAT_VERSION = 2
MAX_VALUE_BYTES = 256 << 20
# Two tables that only a backup has. The first entry's owner is the identity of the store.
STORE = "store"
# An entry's owner is a damaged recording or lesson, and its value says which in words.
LEFT_OUT = "left out"

# The sizes of the table's name, the owner and the value, and the number. All zero after the last entry.
_HEAD = struct.Struct("<BHIQ")
_MAX_OWNER_BYTES = 500  # What LMDB takes.
_PART_BYTES = 1 << 20


class Entry(NamedTuple):
    table: str
    owner: str
    number: int
    value: bytes


def write(entries: Iterable[Entry]) -> Iterator[bytes]:
    digest, pending = hashlib.sha256(), bytearray(b"zpdrl backup %d\n" % FORMAT_VERSION)
    for table, owner, number, value in entries:
        fields = table.encode(), owner.encode(), value
        head = _HEAD.pack(*map(len, fields), number)
        pending += b"".join([head, *fields, _checksum(head, *fields)])
        while len(pending) >= _PART_BYTES:
            part = bytes(pending[:_PART_BYTES])
            del pending[:_PART_BYTES]
            digest.update(part)
            yield part
    pending += bytes(_HEAD.size)
    digest.update(pending)
    yield bytes(pending) + digest.digest()


def read(file: IO[bytes], on_damage: Callable[[Entry], None] | None = None) -> Iterator[Entry]:
    """The entries. They are known to be all, and sound, only once the last has been taken with no error.

    With `on_damage`, an entry that fails its checksum is no error: it goes to that function instead.
    """
    first_line = file.readline(32)
    if not (found := re.fullmatch(rb"zpdrl backup ([0-9]+)\n", first_line)):
        raise InvalidArgumentError("The file is not a zpdrl backup. Name one that `zpdrl store backup` wrote.")
    if (version := int(found[1])) > FORMAT_VERSION:
        raise FailedPreconditionError(
            f"The backup has format {version}, and this zpdrl reads up to {FORMAT_VERSION}. Upgrade it."
        )
    digest, skipped = hashlib.sha256(first_line), False
    damaged = DataLossError("The backup is cut short or damaged. Copy it again, or restore an earlier one.")

    def take(size: int, most: int = MAX_VALUE_BYTES) -> bytes:
        if size > most or len(data := file.read(size)) != size:
            raise damaged
        digest.update(data)
        return data

    while any(head := take(_HEAD.size)):
        table_size, owner_size, value_size, number = _HEAD.unpack(head)
        table, owner, value = take(table_size), take(owner_size, _MAX_OWNER_BYTES), take(value_size)
        entry = Entry(table.decode("ascii", "ignore"), owner.decode(errors="ignore"), number, value)
        if version == 1 or take(4) == _checksum(head, table, owner, value):
            yield entry
        elif on_damage:
            on_damage(entry)
            skipped = True
        else:
            raise damaged
    ending = file.read(digest.digest_size + 1)
    if len(ending) != digest.digest_size or (ending != digest.digest() and not skipped):
        raise damaged


def _checksum(*pieces: bytes) -> bytes:
    checksum = 0
    for piece in pieces:
        checksum = zlib_ng.crc32(piece, checksum)
    return checksum.to_bytes(4, "little")
