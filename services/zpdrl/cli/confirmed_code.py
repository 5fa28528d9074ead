"""Remembers the code that a user has typed or trusted in a working folder, so that later commands there need not ask.

The record is in the user's own state folder, because a run's folder or a policy's file may be a stranger's.
"""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zpdrl.learner.settings import Settings


def confirmed_code() -> set[str]:
    """The names that were confirmed in this working folder. What can't be read confirms nothing."""
    names = set()
    with suppress(OSError, RuntimeError):
        for line in _record().read_bytes().splitlines():
            with suppress(TypeError, ValueError):
                folder, name = json.loads(line)
                if folder == os.getcwd():
                    names.add(name)
    return names


def confirm_code(settings: "Settings", keys: Collection[str]) -> None:
    """Notes the code that these of the settings name. Where that can't be written, later commands just ask."""
    names = {name for key in keys for name in settings.named_code.get(key, ())}
    if new := sorted(names - confirmed_code()):
        with suppress(OSError, RuntimeError):
            _record().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _record().open("a") as file:
                file.writelines(json.dumps([os.getcwd(), name]) + "\n" for name in new)


def _record() -> Path:
    """Raises RuntimeError for a user with no home."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local/state") / "zpdrl/confirmed-code.jsonl"
