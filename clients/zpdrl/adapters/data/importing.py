"""Makes a teacher of a dataset."""

import math
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from zpdrl.adapters.data.environments import confirm, name_environment, settle
from zpdrl.adapters.data.formats import locate, open_source
from zpdrl.adapters.data.notes import Notes
from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.rows import Progress, Source, as_steps, columns, counted, row_dtype
from zpdrl.adapters.data.spool import interleaved, open_spool, sort_by_return, sort_by_step
from zpdrl.client import Episode, Recording, Registry
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.checks import check_lanes
from zpdrl.experience.layout import Layout
from zpdrl.experience.leaf import Array
from zpdrl.teaching.windows import MAX_SNAPSHOTS, stands_alone, window_for


def import_teacher(
    registry: Registry,
    source: str | os.PathLike[str],
    name: str,
    *,
    env: Any = None,
    by_return: bool = False,
    snapshot_every: int | None = None,
    preprocessing: Mapping[str, object] | None = None,
    time_limit: int | None = None,
    progress: Progress = lambda *_: None,
) -> Recording:
    """Imports an .npz file, a Minari dataset or a DQN Replay folder, all or nothing.

    `env`, an id or a Gymnasium environment, supplies the game, spaces and time limit. `by_return` sorts episodes from
    the lowest score to the highest. There are about 24 snapshots, or an export's own, unless `snapshot_every` is given.
    """
    if (snapshot_every is not None and snapshot_every < 1) or (time_limit or 0) < 0:
        raise InvalidArgumentError("snapshot_every must be at least 1 step, and time_limit at least 0, which is none.")
    path, named = locate(source), None if env is None else name_environment(env)
    if time_limit is None and named:
        time_limit = named.time_limit  # Where it names none, it may still end episodes itself, as Atari does.
    with open_source(path, time_limit) as (dataset, notes):
        declared = preprocessing or {}
        environment = (
            confirm(notes.environment, named, declared) if notes else settle(dataset.environment, named, declared)
        )
        with reading(path):
            if not environment.observation:
                raise InvalidArgumentError("it does not list its spaces. Name its environment (--env).")
            layout = Layout(environment)
        environment.lanes = 1 if by_return else environment.lanes
        settings = notes.settings if notes else {"source": path.resolve().name}
        open_recorder = partial(registry.recorder, name, environment, settings=settings, staged=True)
        open_recorder().close()  # So that a taken name is refused now, and not after a long sort.

        ladder = None if by_return or snapshot_every else notes
        every = max(snapshot_every or window_for(dataset.steps), math.ceil(dataset.steps / MAX_SNAPSHOTS))
        windows = _WholeEpisodeWindows(every)
        with (
            _in_order(path, dataset, notes, layout, by_return, progress) as pieces,
            open_recorder(snapshot_every=None if ladder or by_return else every) as recorder,
        ):
            for rows in counted(pieces, "Importing", dataset.steps, progress):
                windows.note(recorder.append(as_steps(layout, rows)))
            with reading(path):
                if not ladder and not windows.end:
                    raise InvalidArgumentError(
                        "no whole episode ends in it, so nothing can be scored. Give data with terminals or timeouts."
                    )
                for snapshot in ladder.snapshots() if ladder else windows.all() if by_return else ():
                    recorder.snapshot(*snapshot)
            return recorder.finish()


@contextmanager
def _in_order(
    path: Path, dataset: Source, notes: Notes | None, layout: Layout, by_return: bool, progress: Progress
) -> Iterator[Iterator[Array]]:
    """The rows to record. Any sort is over on entry, because the registry sweeps away a silent staged recording."""
    with closing(_checked_rows(path, dataset, notes, layout)) as pieces:
        if not by_return and layout.lanes == 1:
            yield pieces
            return
        with open_spool(row_dtype(layout)) as spool:
            sort = sort_by_return if by_return else sort_by_step
            sort(spool, counted(pieces, "Sorting", dataset.steps, progress))
            yield spool.pieces() if by_return else interleaved(spool, path)


def _checked_rows(path: Path, dataset: Source, notes: Notes | None, layout: Layout) -> Generator[Array]:
    with reading(path):
        for rows in notes.restore(dataset.read(layout)) if notes else dataset.read(layout):
            if len(rows):
                check_lanes(layout, rows["lane"])
                for column, leaf in columns(layout, "action"):
                    # The extremes stand for all, and keep the message short.
                    leaf.check_action(rows[column].min(axis=0))
                    leaf.check_action(rows[column].max(axis=0))
                yield rows


class _WholeEpisodeWindows:
    """Consecutive windows that close at the first end of an episode after `every` steps."""

    def __init__(self, every: int) -> None:
        self._every, self._bounds, self.end = every, [0], 0

    def note(self, ended: Iterable[Episode]) -> None:
        for episode in ended:
            self.end = episode.step + 1
            if self.end - self._bounds[-1] >= self._every:
                self._bounds.append(self.end)

    def all(self) -> Iterable[tuple[int, int]]:
        remainder = self.end - self._bounds[-1]
        is_own = len(self._bounds) == 1 or stands_alone(remainder, remainder > 0, self._every)
        return pairwise([*(self._bounds if is_own else self._bounds[:-1]), self.end])
