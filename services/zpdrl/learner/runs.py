"""A run's folder, read back. It needs neither torch nor a registry."""

import json
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, mean, median
from typing import Any

from zpdrl.errors import DataLossError, NotFoundError
from zpdrl.learner.settings import Settings

SETTINGS = "settings.json"
STRATEGY = "strategy.sha256"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.safetensors"
TENSORBOARD = "tensorboard"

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
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise DataLossError(
            f"{path} is damaged ({error}). Restore a copy of it, or delete that run's folder."
        ) from None


def read_settings(folder: Path) -> Settings:
    if not (folder / SETTINGS).is_file():
        raise NotFoundError(f"{folder} holds no run: it has no {SETTINGS}.")
    with _refusing_damage(folder / SETTINGS):
        return Settings(**{"recipe": "plain"} | json.loads((folder / SETTINGS).read_text()))  # 0.1.0 had no other


def read_run(folder: Path) -> Run:
    """What a run has written so far, whether it has finished, is running or was killed."""
    settings = read_settings(folder)
    rows: dict[str, list[Row]] = defaultdict(list)
    with _refusing_damage(folder / METRICS):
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
        syncs=rows["sync"],
        holds=rows["hold"],
        teacher_ladder=rows["teacher_snapshot"],
        ladder=rows["snapshot"],
        end=rows["end"][0] if rows["end"] else None,
    )


def teacher_level(ladder: Sequence[Row]) -> float:
    """The mean score of a teacher's best snapshots, which are picked by their neighbours' scores and not their own.

    The highest score is partly luck. As in double Q-learning, one half of the data picks and the other gives the value:
    the odd snapshots pick among the even ones, and the reverse. So where scores differ only by chance, the level is on
    average the teacher's mean.
    """
    scores: list[float] = [snapshot["score"] for snapshot in ladder]
    if len(scores) == 1:
        return scores[0]
    even, odd = range(0, len(scores), 2), range(1, len(scores), 2)
    return mean(mean(scores[i] for i in _best(scores, *halves)) for halves in ((even, odd), (odd, even)))


def _best(scores: Sequence[float], candidates: range, judges: range) -> list[int]:
    """Each candidate is rated by its two nearest judges. The best are those within chance of the top rating."""
    firsts = (max(min(bisect(judges, i) - 1, len(judges) - 2), 0) for i in candidates)
    nearest = [[scores[judge] for judge in judges[first : first + 2]] for first in firsts]
    chance = median(max(pair) - min(pair) for pair in nearest) / 2
    least = max(map(fmean, nearest)) - chance
    return [i for i, pair in zip(candidates, nearest, strict=True) if fmean(pair) >= least]


def moving_average(episodes: Sequence[Row], window: int) -> list[Row]:
    """Each episode with the mean score of the last `window`, or of all so far, in place of its own."""
    scores = [episode["score"] for episode in episodes]
    return [row | {"score": fmean(scores[max(end - window, 0) : end])} for end, row in enumerate(episodes, 1)]


def first_to_reach(rows: Sequence[Row], level: float) -> Row | None:
    """The first row whose score is at least `level`."""
    return next((row for row in rows if row["score"] is not None and row["score"] >= level), None)
