"""A run's folder, read back. It needs neither torch nor a registry."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zpdrl.errors import DataLossError, NotFoundError
from zpdrl.learner.settings import Settings
from zpdrl.learner.settings.stored import from_stored

SETTINGS = "settings.json"
STRATEGY = "strategy.sha256"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.safetensors"
TENSORBOARD = "tensorboard"
POLICIES = {"best": "policy-best.safetensors", "last": "policy-last.safetensors"}

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """The rows of a metrics file by kind, each list in order of step."""

    folder: Path
    settings: Settings
    episodes: list[Row]
    progress: list[Row]
    evaluations: list[Row]
    selections: list[Row]
    reviews: list[Row]
    syncs: list[Row]
    holds: list[Row]
    teacher_ladder: list[Row]
    ladder: list[Row]
    end: Row | None

    @property
    def lost_score(self) -> bool:
        """Whether its teacher has lost the game's score, so that its training scores are sums of learning rewards."""
        return any(snapshot.get("lost_score") for snapshot in self.teacher_ladder)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataLossError(
            f"{path} is damaged ({error}). Restore a copy of it, or delete that run's folder."
        ) from None


def read_settings(folder: Path) -> Settings:
    if not (folder / SETTINGS).is_file():
        raise NotFoundError(f"{folder} holds no run: it has no {SETTINGS}.")
    with refusing_damage(folder / SETTINGS):
        return from_stored(json.loads((folder / SETTINGS).read_text()))


def read_run(folder: Path) -> Run:
    """What a run has written so far, whether it has finished, is running or was killed."""
    settings = read_settings(folder)
    rows: dict[str, list[Row]] = defaultdict(list)
    with refusing_damage(folder / METRICS):
        text = (folder / METRICS).read_text() if (folder / METRICS).exists() else ""
        for line in filter(str.strip, text.split("\n")[:-1]):  # what follows the last newline is still being written
            row = json.loads(line)
            rows[row.pop("kind")].append(row)
    return Run(
        folder=folder,
        settings=settings,
        episodes=rows["episode"],
        progress=rows["progress"],
        evaluations=rows["evaluation"],
        selections=rows["selection"],
        reviews=rows["review"],
        syncs=rows["sync"],
        holds=rows["hold"],
        teacher_ladder=rows["teacher_snapshot"],
        ladder=rows["snapshot"],
        end=rows["end"][0] if rows["end"] else None,
    )
