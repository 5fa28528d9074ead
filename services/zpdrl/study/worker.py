"""What a cell's own process does."""

import fcntl
import os
import shutil
import signal
import threading
import time
import traceback
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from zpdrl.client import Registry, connect
from zpdrl.client.connecting import usual_patience
from zpdrl.errors import AlreadyExistsError, ZpdrlError
from zpdrl.learner.monitor import Monitor
from zpdrl.learner.runs import read_run
from zpdrl.learner.signals import StoppedError
from zpdrl.learner.training import train
from zpdrl.monitoring.logs import log_to_stderr
from zpdrl.study.controls import same_rate_rule
from zpdrl.study.folder import Outcome, StudyFolder
from zpdrl.study.plan import Cell
from zpdrl.study.teachers import has_lost_score, is_trained, recording_of

SECONDS_TO_CHECKPOINT = 60
_POLL_SECONDS = 0.1


def work(
    cell: Cell, models: list[Cell], folder: StudyFolder, target: str | None, monitor: str | None, lifeline: Connection
) -> None:
    """Run a cell and write its outcome. Stop at a checkpoint once the study's end of `lifeline` closes."""
    # The learner catches the first of these. A second, from the terminal or from us, must not cut its checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_stop_with_the_study, args=[lifeline], daemon=True).start()
    folder.of(cell).mkdir(parents=True, exist_ok=True)
    with folder.log(cell).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        if not _take_turn(log.fileno(), lifeline):
            return
        log_to_stderr()
        try:
            with closing(Monitor(monitor)) as watched, connect(target) as registry:
                lost_score = has_lost_score(cell.settings.teacher, registry)
                _train(cell, models, folder, registry, watched)
            outcome = Outcome("finished", lost_score=lost_score)
        except StoppedError:
            outcome = Outcome("unfinished")
        except Exception as error:
            traceback.print_exc()
            outcome = Outcome("failed", str(error) if isinstance(error, ZpdrlError) else repr(error))
        folder.write_outcome(cell, outcome)


def _stop_with_the_study(lifeline: Connection) -> None:
    """The kernel closes the other end even when the study is killed."""
    lifeline.poll(None)
    # A learner that is waiting for the registry saves only when that wait has ended.
    deadline = time.monotonic() + usual_patience() + SECONDS_TO_CHECKPOINT
    while time.monotonic() < deadline:  # again and again, as the learner may not be listening yet
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _take_turn(lock: int, lifeline: Connection) -> bool:
    """Wait while another process has the cell, such as a killed study's worker that is still saving."""
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if lifeline.poll(_POLL_SECONDS):
            return False


def _train(cell: Cell, models: list[Cell], folder: StudyFolder, registry: Registry, monitor: Monitor) -> None:
    settings, run = cell.settings, folder.run(cell)
    if cell.arm is None:
        if is_trained(cell, registry):
            return
        if not (recording := recording_of(cell, registry)):
            shutil.rmtree(run, ignore_errors=True)  # a checkpoint is no use without its recording
        elif recording.finished or not run.exists():
            raise AlreadyExistsError(
                f"The registry's {cell.name} is not this teacher, fully trained. If another study is training it, "
                f"let that finish. Otherwise: zpdrl teachers delete {cell.name}"
            )
    if models:
        settings = replace(settings, sync=str(same_rate_rule(read_run(folder.run(model)) for model in models)))
    train(settings, registry, run, resume=True, monitor=monitor)
