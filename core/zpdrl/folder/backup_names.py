"""The names of the backups in a folder, which say when each was made and of which store."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

_NAME = re.compile(r"zpdrl-\d{8}T\d{6}\.\d{6}Z(?:-([0-9a-f]+))?(-incomplete)?\.backup")


class Backup(NamedTuple):
    path: Path
    # None for a backup of format 1, which does not say.
    store: str | None
    complete: bool


def new_name(store: str | None, complete: bool) -> str:
    parts = "zpdrl", f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}Z", store, None if complete else "incomplete"
    return "-".join(filter(None, parts)) + ".backup"


def backups_in(folder: Path) -> list[Backup]:
    """Oldest first. Files that a user named are not among them."""
    names = ((path, _NAME.fullmatch(path.name)) for path in sorted(folder.iterdir()))
    return [Backup(path, name[1], not name[2]) for path, name in names if name]
