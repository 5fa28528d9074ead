"""Writes a run's metrics file, and the same numbers as TensorBoard events."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from torch.utils.tensorboard import SummaryWriter

from zpdrl.client import Recording
from zpdrl.errors import DataLossError
from zpdrl.learner.runs.checkpoint import Position
from zpdrl.learner.runs.monitor import Monitor
from zpdrl.learner.runs.ownership import FolderOwner
from zpdrl.learner.runs.reading import METRICS, TENSORBOARD, Row

_CHARTED = ("episode", "progress", "evaluation")
_MONITORED = ("progress", "evaluation", "end")


class Metrics:
    def __init__(self, owner: FolderOwner, monitor: Monitor, position: Position) -> None:
        """Opens the files, and drops whatever was written after the checkpoint at `position`."""
        self._owner, self.monitor, self.position = owner, monitor, position
        folder, keep_bytes, step = owner.folder, position.metrics_bytes, position.step
        self._clock_zero = time.perf_counter() - position.seconds
        kept = (folder / METRICS).read_bytes()[:keep_bytes] if (folder / METRICS).exists() else b""
        if len(kept) < keep_bytes:
            raise DataLossError(f"{folder / METRICS} is shorter than at the checkpoint. Restore it, or start anew.")
        # A copy, since an older owner may still have the file open.
        self._file = owner.replace(METRICS, kept)
        self._board = SummaryWriter(folder / TENSORBOARD, purge_step=step + 1, flush_secs=10)  # type: ignore[no-untyped-call, unused-ignore]

    def now(self) -> Row:
        position = self.position
        return {"step": position.step, "updates": position.updates, "seconds": time.perf_counter() - self._clock_zero}

    @contextmanager
    def off_the_clock(self) -> Iterator[Row]:
        """The block's time is not training time. Yields the moment of its start."""
        row = self.now()
        try:
            yield row
        finally:
            self._clock_zero = time.perf_counter() - row["seconds"]

    def write(self, kind: str, row: Row) -> None:
        self._owner.check()
        self._file.write(json.dumps({"kind": kind} | row).encode() + b"\n")
        self._file.flush()
        if kind in _MONITORED:
            self.monitor.note(kind, row)
        if kind in _CHARTED:
            for name, value in row.items():
                if isinstance(value, float) and name != "seconds":
                    self._board.add_scalar(f"{kind}/{name}", value, row["step"])  # type: ignore[no-untyped-call, unused-ignore]

    def write_ladder(self, kind: str, teacher: Recording) -> None:
        scale = {"lost_score": True} if teacher.lost_score else {}
        for snapshot in teacher.snapshots if teacher.has_scores else ():
            self.write(kind, {key: getattr(snapshot, key) for key in ("index", "score", "start", "stop")} | scale)

    def write_end(self, closing_score: Row) -> None:
        training = {"seconds": self.position.seconds, "training_score": self.position.score}
        self.write("end", self.now() | training | closing_score)
        self.make_durable()

    def make_durable(self) -> int:
        """Put the rows so far on disk, and return their size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
        self._board.close()  # type: ignore[no-untyped-call, unused-ignore]
