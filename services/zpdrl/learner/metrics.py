"""Writes a run's metrics file, and the same numbers as TensorBoard events."""

import json
import os

from torch.utils.tensorboard import SummaryWriter

from zpdrl.errors import DataLossError
from zpdrl.learner.attempts import Attempt
from zpdrl.learner.monitor import Monitor
from zpdrl.learner.runs import METRICS, TENSORBOARD, Row

_CHARTED = ("episode", "progress", "evaluation")
_MONITORED = ("progress", "evaluation", "end")


class Metrics:
    def __init__(self, attempt: Attempt, monitor: Monitor, keep_bytes: int, step: int) -> None:
        """Open the files, and drop whatever was written after the checkpoint at `step`."""
        self._attempt, self._monitor, folder = attempt, monitor, attempt.folder
        kept = (folder / METRICS).read_bytes()[:keep_bytes] if (folder / METRICS).exists() else b""
        if len(kept) < keep_bytes:
            raise DataLossError(f"{folder / METRICS} is shorter than at the checkpoint. Restore it, or start anew.")
        # A copy, since an older attempt may still have the file open.
        self._file = attempt.replace(METRICS, kept)
        self._board = SummaryWriter(folder / TENSORBOARD, purge_step=step + 1, flush_secs=10)  # type: ignore[no-untyped-call, unused-ignore]

    def write(self, kind: str, row: Row) -> None:
        self._attempt.check()
        self._file.write(json.dumps({"kind": kind} | row).encode() + b"\n")
        self._file.flush()
        if kind in _MONITORED:
            self._monitor.note(kind, row)
        if kind in _CHARTED:
            for name, value in row.items():
                if isinstance(value, float) and name != "seconds":
                    self._board.add_scalar(f"{kind}/{name}", value, row["step"])  # type: ignore[no-untyped-call, unused-ignore]

    def make_durable(self) -> int:
        """Put the rows so far on disk, and return their size."""
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno()).st_size

    def close(self) -> None:
        self._file.close()
        self._board.close()  # type: ignore[no-untyped-call, unused-ignore]
