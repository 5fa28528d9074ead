"""DQN Replay: the numbered checkpoints of Dopamine's circular buffer, which holds one frame a row.

Row i has the newest frame of an observation, the action taken on it, and the reward and terminal that followed.
Three blank rows precede each episode, so rows i - 3 to i are the stack. `add_count` counts all rows ever added.
"""

import gzip
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zpdrl.adapters.data import rows as steps
from zpdrl.adapters.data.endings import with_inferred_next_obs
from zpdrl.adapters.data.formats.notes import NOTES_FILE, Export, Notes, write_notes
from zpdrl.adapters.data.formats.npy import StoredArray, member, new_archive, write_array, write_member
from zpdrl.adapters.data.refusals import reading
from zpdrl.adapters.data.source import Contents, Origin
from zpdrl.adapters.data.values import Converter, as_flags, as_rewards, naming_the_row
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.schema.array_spec import Array
from zpdrl.v1.experience_pb2 import Environment, Field

_DEPTH = 4
_PADDING = _DEPTH - 1
_STORES = {"observation": np.uint8, "action": np.int32, "reward": np.float32, "terminal": np.uint8}
_STORE_FILE = re.compile(rf"\$store\$_(?:{'|'.join(_STORES)})_ckpt\.(\d+)\.gz")
_ROWS_A_READ = 256
# In an export's notes, for each run: what the format has no room for.
_LAST_OBS, _TERMINATED = "zpdrl/last_observations", "zpdrl/terminated"


class _Row(NamedTuple):
    frame: Array
    action: int
    reward: float
    terminal: bool

    @property
    def is_blank(self) -> bool:
        return not (self.action or self.reward or self.terminal or self.frame.any())


class _Step(NamedTuple):
    stack: tuple[Array, ...]
    row: _Row
    first: bool
    # Whether its episode's start is in the data.
    whole: bool
    truncated: bool = False


def checkpoint_numbers(folder: Path) -> list[int]:
    return sorted({int(match[1]) for path in folder.glob("*.gz") if (match := _STORE_FILE.fullmatch(path.name))})


def _file(folder: Path, name: str, number: int) -> Path:
    return folder / f"{'$store$_' if name in _STORES else ''}{name}_ckpt.{number}.gz"


EXPORTED_FILES = [_file(Path(), name, 0).name for name in (*_STORES, "add_count", "invalid_range")]


class _Checkpoint:
    """Holds the rows from `start` to `stop`, counted as `add_count` counts."""

    def __init__(self, folder: Path, number: int) -> None:
        def stored(name: str) -> StoredArray:
            path = _file(folder, name, number)
            return StoredArray(str(path), lambda: gzip.open(path))

        self.arrays = [stored(name) for name in _STORES]
        frames, counter = self.arrays[0], stored("add_count")
        self.capacity = frames.count
        with reading(frames.label):
            if len(frames.shape) != 3 or frames.dtype != np.uint8 or not self.capacity:
                raise InvalidArgumentError(f"it holds {frames.dtype} {frames.shape}. Give rows of uint8 frames.")
        for array in self.arrays[1:]:
            with reading(array.label):
                if array.shape != (self.capacity,):
                    raise InvalidArgumentError(
                        f"it has shape {array.shape}, but there are {self.capacity:,} frames. "
                        "Copy all of the checkpoint's files from one run."
                    )
        with reading(counter.label):
            self.stop = int(counter.whole().item())
            if self.stop < 0:
                raise ValueError(f"it counts {self.stop} rows")
        self.start = max(0, self.stop - self.capacity)

    def rows(self) -> Iterator[_Row]:
        """From the oldest on. They wrap around the end of the arrays."""
        position = self.start
        while position < self.stop:
            offset = position % self.capacity
            count = min(self.stop - position, self.capacity - offset)
            with ExitStack() as files:
                takes = [files.enter_context(array.rows(offset)) for array in self.arrays]
                for done in range(0, count, _ROWS_A_READ):
                    frames, actions, rewards, terminals = (take(min(_ROWS_A_READ, count - done)) for take in takes)
                    with reading(self.arrays[2].label):
                        rewards = naming_the_row(offset + done, as_rewards, rewards)
                    with reading(self.arrays[3].label):
                        terminals = naming_the_row(offset + done, partial(as_flags, "terminal"), terminals)
                    yield from map(_Row, frames, actions.tolist(), rewards.tolist(), terminals.tolist())
            position += count


class DqnReplaySource:
    format = "dqn-replay"
    contents = Contents("dones", has_timeouts=True, has_next_obs=False, has_boundaries=True, is_standard=True)

    def __init__(self, folder: Path, notes: Notes | None) -> None:
        self._notes, numbers = notes, checkpoint_numbers(folder)
        # Later Dopamine ends an episode at its time limit with no terminal, and says where only in this pickle.
        self._ends_unmarked = _file(folder, "episode_end_indices", numbers[0]).exists()
        checkpoints = [_Checkpoint(folder, number) for number in numbers]
        self._stretches: list[list[_Checkpoint]] = []
        for checkpoint in checkpoints:
            if self._stretches and checkpoint.start <= self._stretches[-1][-1].stop <= checkpoint.stop:
                checkpoint.start = self._stretches[-1][-1].stop
                self._stretches[-1].append(checkpoint)
            else:
                self._stretches.append([checkpoint])
        self.steps = sum(checkpoint.stop - checkpoint.start for checkpoint in checkpoints)
        environment = Environment(
            observation=[Field(dtype="uint8", shape=(_DEPTH, *checkpoints[0].arrays[0].shape[1:]))],
            action=[Field(dtype="int64")],
            preprocessing={"reward": "clipped", "stack_padding": "zero"},
        )
        self.origin = Origin(environment, {})

    def read(self, converter: Converter, flags_only: bool = False) -> Iterator[Array]:
        layout = converter.layout
        if len(layout.obs) + len(layout.action) > 2 or layout.obs[0].path or layout.action[0].path:
            raise InvalidArgumentError("it has no Dict spaces. Name the environment that made the data, or none.")
        played = (
            step
            for stretch in self._stretches
            for step in self._steps(row for checkpoint in stretch for row in checkpoint.rows())
        )
        pieces = _as_pieces(converter, played, check_clipping=not self._notes)
        return _with_true_ends(self._notes, with_inferred_next_obs(layout, pieces)) if self._notes else pieces

    def _steps(self, rows: Iterable[_Row]) -> Iterator[_Step]:
        """The real steps in an unbroken stretch of rows. Its first three only fill the stack."""
        stack: deque[Array] = deque(maxlen=_DEPTH)
        held: list[_Step] = []  # A step, and the blank rows since, until it is clear that they are not padding.
        filling, must_be_blank, whole, first = _PADDING, False, True, True
        for row in rows:
            stack.append(row.frame)
            if filling or (first and self._ends_unmarked and row.is_blank):
                if must_be_blank and not row.is_blank:
                    raise InvalidArgumentError(
                        "a terminal is not followed by three blank rows, so its frames and terminals disagree. "
                        "Copy all of a checkpoint's files from one run, which stacked four frames."
                    )
                filling, whole = max(filling - 1, 0), whole and row.is_blank
            else:
                if not (self._ends_unmarked and row.is_blank):
                    yield from held
                    held = []
                held.append(_Step(tuple(stack), row, first, whole))
                first = False
                if len(held) >= _PADDING and held[-_PADDING].row.is_blank:
                    yield from (step._replace(truncated=True) for step in held[:-_PADDING])
                    held, whole, first = [], True, True
            if row.terminal:
                filling, must_be_blank, whole, first = _PADDING, True, True, True
        yield from held[:1]


def _as_pieces(converter: Converter, played: Iterator[_Step], check_clipping: bool) -> Iterator[Array]:
    layout, seen = converter.layout, 0
    dtype = steps.row_dtype(layout)
    as_obs = converter.recipe("obs", layout.obs[0], [()]).make
    as_action = converter.recipe("action", layout.action[0], [()]).make
    while some := list(islice(played, steps.piece_rows(dtype))):
        rows = steps.blank_rows(dtype, len(some))
        stacks = np.array([step.stack for step in some])
        is_last = layout.obs[0].shape == (*stacks.shape[2:], _DEPTH)
        rows["obs0"] = naming_the_row(seen, as_obs, np.moveaxis(stacks, 1, -1) if is_last else stacks)
        rows["action0"] = naming_the_row(seen, as_action, np.array([step.row.action for step in some]))
        rows["midway"], rows["lacks_next"] = [not step.whole for step in some], True
        seen += len(rows)
        rows["reward"], rows["terminated"] = [s.row.reward for s in some], [s.row.terminal for s in some]
        rows["first"], rows["truncated"] = [s.first for s in some], [s.truncated for s in some]
        is_clipped = check_clipping and layout.environment.preprocessing["reward"] == "clipped"
        if is_clipped and (largest := np.abs(rows["reward"]).max()) > 1:
            raise InvalidArgumentError(
                f"it has a reward of size {largest:g}, so rewards were not clipped. Give the preprocessing reward=raw."
            )
        yield rows


def _with_true_ends(notes: Notes, pieces: Iterable[Array]) -> Iterator[Array]:
    with member(notes.archive, _LAST_OBS).rows() as last_obs, member(notes.archive, _TERMINATED).rows() as terminated:
        for rows in pieces:
            ends = np.flatnonzero(rows["terminated"])
            rows["next_obs0"][ends], rows["terminated"][ends] = last_obs(len(ends)), terminated(len(ends))
            yield rows


def write_dqn_replay(folder: Path, export: Export) -> None:
    """One checkpoint. Every run ends in a terminal, as Dopamine's do, since only that starts a new stack."""
    obs, action = export.layout.obs[0], export.layout.action[0]
    if obs.path or obs.dtype != np.uint8 or len(obs.shape) != 3 or _DEPTH not in (obs.shape[0], obs.shape[-1]):
        raise _cannot_hold("observations other than stacks of four uint8 frames")
    if action.path or action.shape or action.dtype.kind not in "iu":
        raise _cannot_hold("actions that are not Discrete")
    used = export.teacher.steps + _PADDING * export.runs
    frame_shape = obs.shape[1:] if obs.shape[0] == _DEPTH else obs.shape[:-1]
    folder.mkdir()

    def save(name: str, dtype: Any, shape: tuple[int, ...], parts: Iterable[Array]) -> None:
        with gzip.open(_file(folder, name, 0), "xb", compresslevel=1) as stream:
            write_array(stream, np.dtype(dtype), shape, parts)

    for name, dtype in _STORES.items():
        shape = frame_shape if name == "observation" else ()
        save(name, dtype, (used + _DEPTH, *shape), _padded(export, name, np.zeros((_DEPTH, *shape), dtype)))
    save("add_count", np.int64, (), [np.array(used)])
    # The rows around the cursor, which Dopamine does not sample.
    save("invalid_range", np.int64, (_DEPTH + 1,), [np.arange(used - 1, used + _DEPTH)])
    with new_archive(folder / NOTES_FILE) as archive:
        for name, column in ((_LAST_OBS, "next_obs0"), (_TERMINATED, "terminated")):
            pairs = steps.with_next(export.pieces("the ends of episodes"))
            ends = (rows[column][steps.ahead(rows, after, "first")] for rows, after in pairs)
            write_member(archive, name, export.spool.dtype[column], export.runs, ends)
        write_notes(archive, export)


def _padded(export: Export, name: str, blank: Array) -> Iterator[Array]:
    """One array of the store, with blank rows before each run, and after the last so that the buffer is not full."""
    for rows, after in steps.with_next(export.pieces(f"{name}s")):
        if name == "observation":
            values = _newest_frames(rows)
        else:
            last = steps.ahead(rows, after, "first")
            exact = {"action": rows["action0"], "reward": rows["reward"], "terminal": last}[name]
            values = exact.astype(blank.dtype)
            if not np.array_equal(values, exact):
                raise _cannot_hold(f"{name}s that do not fit {blank.dtype}")
        yield np.insert(values, np.repeat(np.flatnonzero(rows["first"]), _PADDING), 0, axis=0)
    yield blank


def _newest_frames(rows: Array) -> Array:
    obs, next_obs = rows["obs0"], rows["next_obs0"]
    if obs.shape[1] != _DEPTH:
        obs, next_obs = np.moveaxis(obs, -1, 1), np.moveaxis(next_obs, -1, 1)
    if obs[rows["first"], :-1].any():
        raise _cannot_hold(
            "an episode whose first stack is not padded with zeros, as after a lost life or with repeated frames"
        )
    going_on = ~(rows["terminated"] | rows["truncated"])
    if (obs[:, 1:] != next_obs[:, :-1]).any(axis=(1, 2, 3))[going_on].any():
        raise _cannot_hold("observations that do not move on by one frame a step")
    return obs[:, -1]


def _cannot_hold(what: str) -> FailedPreconditionError:
    return FailedPreconditionError(f"DQN Replay cannot hold {what}. Export this teacher as npz or minari.")
