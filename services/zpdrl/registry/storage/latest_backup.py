"""Which of a folder's backups to restore."""

from pathlib import Path
from typing import NamedTuple

from zpdrl.errors import FailedPreconditionError, NotFoundError, ZpdrlError
from zpdrl.folder import backup_file
from zpdrl.folder.backup_names import Backup, backups_in
from zpdrl.registry.storage.store import Table

_NAMES_SHOWN = 5
# They come first in a backup, so reading them takes no time however large it is.
_LEADING = (backup_file.STORE, Table.META, Table.NAMES, Table.STAGED, Table.RECORDINGS)


class _Contents(NamedTuple):
    # Of its recordings or, if it has none, of its lessons. None if the file can't be read.
    ids: set[str] | None
    names: list[str]


def latest_backup(folder: Path) -> Path:
    """The latest backup, if the folder's backups are of one store. An empty store does not count."""
    backups = backups_in(folder)
    if not backups:
        raise NotFoundError(f"{folder} holds no backup that is named after its time. Name the file to restore.")
    # One that does not say which store it is of stands for a store of its own, until a later one holds all it has.
    latest = sorted({backup.store or backup.path: backup for backup in backups}.values())
    contents = {backup: _contents(backup.path) for backup in latest}
    choices = [backup for backup in latest if not _is_passed_over(backup, contents)]
    if len(choices) > 1:
        listing = "".join(f"\n  {backup.path}: {_describe(contents[backup])}" for backup in choices)
        raise FailedPreconditionError(
            f"{folder} holds backups that may be of different stores. Name the file to restore. The latest of each:"
            + listing
        )
    return (choices or latest)[-1].path


def _is_passed_over(backup: Backup, contents: dict[Backup, _Contents]) -> bool:
    if not (ids := contents[backup].ids):
        return ids is not None
    later = (found.ids or set() for other, found in contents.items() if other.path > backup.path)
    return not backup.store and any(ids <= others for others in later)


def _contents(path: Path) -> _Contents:
    ids: set[str] = set()
    names = []
    try:
        with path.open("rb") as file:
            for table, owner, *_ in backup_file.read(file):
                if ids and table not in (*_LEADING, Table.LESSONS):
                    break
                if table == Table.NAMES:
                    names.append(owner)
                elif table in (Table.RECORDINGS, Table.LESSONS):
                    ids.add(owner)
    except (ZpdrlError, OSError):
        return _Contents(None, [])
    return _Contents(ids, names)


def _describe(contents: _Contents) -> str:
    if contents.ids is None:
        return "can't be read"
    more = len(contents.names) - _NAMES_SHOWN
    shown = ", ".join(map(repr, contents.names[:_NAMES_SHOWN])) or "lessons alone"
    return shown + (f" and {more:,} more" if more > 0 else "")
