"""What recorders and lessons share: showing that they are alive, and ending well when a script closes nothing."""

import atexit
import multiprocessing.util
import os
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

from zpdrl.client.lifecycle.state import POSTPONED
from zpdrl.client.transport.attendance import Attendance
from zpdrl.client.transport.rpc import Rpc, without_retries
from zpdrl.errors import ZpdrlError

_runs: "WeakSet[Run]" = WeakSet()
# Those that were collected with work left. The collector can strike inside a gRPC call, so that work has to wait.
_dropped: "deque[Run]" = deque()


class Run(ABC):
    """The one writer of a recording or a lesson, in one epoch."""

    id: str
    _rpc: Rpc
    _closed = False
    _process: int | None = None

    @abstractmethod
    def close(self) -> None:
        """Sends the last steps, and leaves the run so that it can be resumed."""

    def _begin(self, epoch: int) -> None:
        self._epoch, self._attendance = epoch, Attendance(self._rpc, self.id, epoch)
        self._process = os.getpid()
        _runs.add(self)

    def _end(self) -> None:
        self._closed = True
        if self._process == os.getpid():
            self._attendance.end()

    def _has_work_left(self) -> bool:
        return not self._closed

    def _abandon(self) -> None:
        """Ends a run that nobody can use again. Whether it ended well is unknown, so it makes no teacher."""
        self.close()

    def __del__(self) -> None:
        if self._process and self._has_work_left() and self._process == os.getpid():
            _dropped.append(self)


def runs_of(rpc: Rpc) -> list[Run]:
    """Those of a connection that its user still has."""
    return [run for run in list(_runs) if run._rpc is rpc and run not in list(_dropped)]


def is_written_by(rpc: Rpc, an_id: str, epoch: int) -> bool:
    return any((run._rpc, run.id, run._epoch) == (rpc, an_id, epoch) and not run._closed for run in (*_runs, *_dropped))


def end_dropped() -> None:
    """Ends the collected runs. One whose registry is away or full waits for another time."""
    for _ in range(len(_dropped)):
        with suppress(IndexError), without_retries():  # Another thread may have taken the last.
            run = _dropped.popleft()
            try:
                run._abandon()
            except POSTPONED:
                if not run._closed:
                    _dropped.append(run)
                    continue
            except ZpdrlError:  # It has been resumed, finished or deleted since.
                pass
            _runs.discard(run)
            run._end()


def end_connection(rpc: Rpc) -> None:
    end_dropped()
    for run in {*_runs, *_dropped}:
        if run._rpc is rpc:
            _end_now(run, run.close)


def _end_now(run: Run, ending: Callable[[], None]) -> None:
    try:
        with without_retries():
            ending()
    except POSTPONED:
        if not run._closed:
            warnings.warn(f"The registry is away or full, and lacks the last steps of {run.id}.", stacklevel=4)
    except ZpdrlError:  # It has been resumed, finished or deleted since.
        pass
    finally:
        run._end()


@atexit.register
def _end_all() -> None:
    runs = {*_runs, *_dropped}
    _forget()
    for run in runs:  # Everyone's steps first.
        _end_now(run, run.close)
    for run in runs:
        _end_now(run, run._abandon)


def _forget() -> None:
    _runs.clear()
    _dropped.clear()


def _end_with_worker(_: object = None) -> None:
    """A process that multiprocessing starts may exit without running atexit's functions."""
    multiprocessing.util.Finalize(None, _end_all, exitpriority=0)


os.register_at_fork(after_in_child=_forget)
multiprocessing.util.register_after_fork(_runs, _end_with_worker)
if multiprocessing.parent_process():
    _end_with_worker()
