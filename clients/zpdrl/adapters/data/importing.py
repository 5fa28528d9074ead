"""Makes a teacher of a dataset."""

import math
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from zpdrl.adapters.data.conventions import infer_conventions
from zpdrl.adapters.data.endings import Conventions, settled
from zpdrl.adapters.data.environments import (
    confirm,
    may_limit_itself,
    name_environment,
    settle,
    time_limit_of,
    with_missing_rewards,
)
from zpdrl.adapters.data.formats import Data, Dataset, open_dataset
from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.rows import Progress, as_steps, counted, row_dtype
from zpdrl.adapters.data.spool import interleaved, open_spool, sort_by_return, sort_by_step
from zpdrl.adapters.data.values import Converter
from zpdrl.client import Episode, Recording, Registry
from zpdrl.client.environments.arguments import TIME_LIMIT
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import check_lanes
from zpdrl.experience.schema.array_spec import Array
from zpdrl.experience.schema.layout import Layout
from zpdrl.experience.schema.rewards import has_rewards, has_scores
from zpdrl.teaching.windows import MAX_SNAPSHOTS, stands_alone, window_for


def import_teacher(
    registry: Registry,
    source: Data,
    name: str,
    *,
    env: Any = None,
    by_return: bool = False,
    snapshot_every: int | None = None,
    preprocessing: Mapping[str, object] | None = None,
    time_limit: int | None = None,
    description: str = "",
    tags: Sequence[str] = (),
    progress: Progress = lambda *_: None,
) -> Recording:
    """Makes a teacher of a dataset, all or nothing.

    `source` is the path of an .npz or HDF5 file, a Minari dataset or a DQN Replay folder. Or it is data in memory: a
    mapping of named columns with a row for each step, or an iterable of such mappings, one for each episode.

    `env`, an id or a Gymnasium environment, supplies the game, its arguments, spaces and time limit. `by_return` sorts
    episodes from the lowest score to the highest. There are about 24 snapshots, or an export's own, unless
    `snapshot_every` is given. `preprocessing` says what the data went through, and `time_limit` how long an episode
    could be, or 0 for no limit. Demonstrations without rewards have the preprocessing `{"reward": "none"}`.
    """
    if (snapshot_every is not None and snapshot_every < 1) or (time_limit or 0) < 0:
        raise InvalidArgumentError("snapshot_every must be at least 1 step, and time_limit at least 0, which is none.")
    named, declared = None if env is None else name_environment(env), preprocessing or {}
    with open_dataset(source) as dataset:
        found, contents, notes = dataset.source.origin, dataset.source.contents, dataset.notes
        if notes:
            environment = confirm(notes.environment, named, declared)
        else:
            with reading(dataset.label):
                declared = with_missing_rewards(declared, contents)
            environment = settle(found, named, declared, has_returns=contents.pay == "returns")
        is_scored = has_scores(environment.preprocessing)
        with reading(dataset.label):
            if not is_scored and (by_return or snapshot_every):
                raise InvalidArgumentError(
                    "it has no scores, so it is one snapshot. Leave out --by-return and --snapshot-every, or add an "
                    "array episode_returns with a score for each episode, and no rewards."
                )
            if not environment.observation:
                raise InvalidArgumentError("it does not list its spaces. Name its environment (--env).")
            spaces = [] if notes else [named.origin.spaces if named else {}, found.spaces]
            converter = Converter(Layout(environment), spaces, is_export=bool(notes))
        environment.lanes = 1 if by_return else environment.lanes
        options: dict[str, object] = {"env": environment.id if named else None, "by_return": by_return or None}
        options |= {"snapshot_every": snapshot_every, "time_limit": time_limit, **declared}
        settings = {"source": dataset.name, "format": dataset.source.format}
        settings |= {key: str(value) for key, value in options.items() if value not in (None, "")}
        open_recorder = partial(
            registry.recorder,
            name,
            environment,
            settings=notes.settings if notes else settings,
            description=description or (notes.description if notes else ""),
            tags=tags or (notes.tags if notes else ()),
            staged=True,
        )
        open_recorder().close()  # So that a taken name is refused now, and not after a long sort.

        conventions = Conventions()
        if not notes:
            with reading(dataset.label):
                conventions = infer_conventions(dataset.source, converter, time_limit_of(found, named, time_limit))
            is_known = time_limit or (conventions.shows_limit and TIME_LIMIT not in environment.arguments)
            if is_known and dataset.source.format != "dqn-replay" and not may_limit_itself(found, named):
                environment.arguments[TIME_LIMIT] = str(conventions.time_limit)

        steps, ladder = dataset.source.steps, None if by_return or snapshot_every else notes
        every = max(snapshot_every or window_for(steps), math.ceil(steps / MAX_SNAPSHOTS))
        windows = _WholeEpisodeWindows(every)
        with (
            closing(_true_rows(dataset, converter, conventions)) as rows,
            _in_order(dataset, rows, converter.layout, by_return, progress) as pieces,
            open_recorder(snapshot_every=None if ladder or by_return or not is_scored else every) as recorder,
        ):
            for piece in counted(pieces, "Importing", steps, progress):
                windows.note(recorder.append(as_steps(converter.layout, piece)))
            with reading(dataset.label):
                if is_scored and not ladder and not windows.end:
                    raise InvalidArgumentError(
                        "no whole episode ends in it, so nothing can be scored. Give data with terminals or timeouts."
                    )
                for snapshot in ladder.snapshots() if ladder else windows.all() if by_return else ():
                    recorder.snapshot(*snapshot)
            return recorder.finish()


def _true_rows(dataset: Dataset, converter: Converter, conventions: Conventions) -> Generator[Array]:
    """An export's notes have the ends of its episodes. Any other dataset's are settled."""
    with reading(dataset.label):
        said = dataset.source.read(converter)
        if dataset.notes:
            pieces = dataset.notes.restore(said)
        else:
            pieces = settled(converter.layout, said, dataset.source.contents, conventions)
        known = converter.layout.environment.preprocessing
        for rows in pieces:
            if not dataset.notes and not has_rewards(known):
                rows["reward"] = 0
                if not has_scores(known):
                    rows["score"][~np.isnan(rows["score"])] = 0
            if len(rows):
                check_lanes(converter.layout, rows["lane"])
                yield rows


@contextmanager
def _in_order(
    dataset: Dataset, pieces: Iterator[Array], layout: Layout, by_return: bool, progress: Progress
) -> Iterator[Iterator[Array]]:
    """The rows to record. Any sort is over on entry, because the registry sweeps away a silent staged recording."""
    if not by_return and layout.lanes == 1:
        yield pieces
        return
    with open_spool(row_dtype(layout)) as spool:
        sort = sort_by_return if by_return else sort_by_step
        sort(spool, counted(pieces, "Sorting", dataset.source.steps, progress))
        yield spool.pieces() if by_return else interleaved(spool, dataset.label)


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
