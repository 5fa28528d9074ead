"""The backup file: a first line, every entry of the store, and a SHA-256 of all that.

It is not LMDB's own file, because LMDB trusts its pages, and a damaged copy could crash whatever opens it.
"""

import hashlib
import re
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from zpdrl.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from zpdrl.registry.store import FORMAT_VERSION, MAX_VALUE_BYTES, Table, Transaction

# The sizes of the table's name, the owner and the value, and the number. All zero after the last entry.
_HEAD = struct.Struct("<BHIQ")
_PART_BYTES = 1 << 20


class Entry(NamedTuple):
    table: Table
    owner: str
    number: int
    value: bytes


def write(txn: Transaction) -> Iterator[bytes]:
    digest, pending = hashlib.sha256(), bytearray(b"zpdrl backup %d\n" % FORMAT_VERSION)
    for table in Table:
        for owner, number, value in txn.entries(table):
            name, owner_bytes = table.encode(), owner.encode()
            pending += _HEAD.pack(len(name), len(owner_bytes), len(value), number) + name + owner_bytes + value
            while len(pending) >= _PART_BYTES:
                part = bytes(pending[:_PART_BYTES])
                del pending[:_PART_BYTES]
                digest.update(part)
                yield part
    pending += bytes(_HEAD.size)
    digest.update(pending)
    yield bytes(pending) + digest.digest()


def read(file: IO[bytes]) -> Iterator[Entry]:
    """The entries. They are known to be sound only once the last has been taken with no error."""
    first_line = file.readline(32)
    if not (found := re.fullmatch(rb"zpdrl backup ([0-9]+)\n", first_line)):
        raise InvalidArgumentError("The file is not a zpdrl backup. Name one that `zpdrl store backup` wrote.")
    if int(found[1]) > FORMAT_VERSION:
        raise FailedPreconditionError(
            f"The backup has format {int(found[1])}, and this zpdrl reads up to {FORMAT_VERSION}. Upgrade it."
        )
    digest = hashlib.sha256(first_line)
    damaged = DataLossError("The backup is cut short or damaged. Copy it again, or restore an earlier one.")

    def take(size: int) -> bytes:
        if size > MAX_VALUE_BYTES or len(data := file.read(size)) != size:
            raise damaged
        digest.update(data)
        return data

    while any(head := _HEAD.unpack(take(_HEAD.size))):
        name, owner, value = map(take, head[:3])
        try:
            entry = Entry(Table(name.decode()), owner.decode(), head[3], value)
        except ValueError:
            raise damaged from None
        if len(owner) > 500:  # Longer than LMDB takes.
            raise damaged
        yield entry
    if file.read(33) != digest.digest():
        raise damaged
