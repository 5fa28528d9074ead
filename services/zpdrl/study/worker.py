"""What a cell's own process does."""

import os
import signal
import threading
import time
import traceback
from contextlib import closing
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO

from zpdrl.client import Registry, connect
from zpdrl.client.transport.connecting import usual_patience
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError, ZpdrlError
from zpdrl.folder import try_to_lock
from zpdrl.learner.policies.files import policy_bytes, snapshot_policy
from zpdrl.learner.runs import SETTINGS, read_run, read_settings
from zpdrl.learner.runs.monitor import Monitor
from zpdrl.learner.settings.strategies import strategy_digest
from zpdrl.learner.signals import StoppedError
from zpdrl.learner.training import train
from zpdrl.monitoring.logs import log_to_stderr
from zpdrl.study.controls import same_rate_rule
from zpdrl.study.folder import Outcome, StudyFolder
from zpdrl.study.origins import origin_of
from zpdrl.study.plan import Cell
from zpdrl.study.playing import play_teacher, score_of_random_play
from zpdrl.study.teachers import CELL_NOTE, has_lost_score, is_trained, recording_of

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
        log_to_stderr()
        try:
            if not _take_turn(log, lifeline):
                return
            with closing(Monitor(monitor)) as watched, connect(target) as registry:
                lost_score, random_score = has_lost_score(cell, registry), None
                if cell.arm is None:
                    _make_teacher(cell, folder, registry, watched)
                else:
                    _note_origin(cell, models, folder)
                    _train(cell, models, folder, registry, watched)
                    random_score = score_of_random_play(cell, folder, lifeline.poll)
            outcome = Outcome("finished", lost_score=lost_score, random_score=random_score)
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


def _take_turn(lock: IO[bytes], lifeline: Connection) -> bool:
    """Wait while another process has the cell, such as a killed study's worker that is still saving."""
    while not try_to_lock(lock):
        if lifeline.poll(_POLL_SECONDS):
            return False
    return True


def _make_teacher(cell: Cell, folder: StudyFolder, registry: Registry, monitor: Monitor) -> None:
    if not is_trained(cell, registry):
        recording = recording_of(cell, registry)
        if cell.played and recording and not recording.finished and recording.settings.get(CELL_NOTE):
            registry.delete(recording.id)  # what a stopped study left; the registry refuses if its run is alive
        elif recording and (recording.finished or not folder.run(cell).exists()):
            raise AlreadyExistsError(
                f"The registry's {recording.name} is not this teacher, fully trained. If another study is training "
                f"it, let that finish. Otherwise: zpdrl teachers delete {recording.name}"
            )
        if cell.played:
            play_teacher(cell, cell.played, registry)
        else:
            _train(cell, [], folder, registry, monitor)
    if not (recording := recording_of(cell, registry)):
        raise NotFoundError(f"The teacher {cell.teacher_name} has been deleted. The same command trains it again.")
    _note_origin(replace(cell, recording_id=recording.id), [], folder)


def _note_origin(cell: Cell, models: list[Cell], folder: StudyFolder) -> None:
    if origin := origin_of(cell, models):
        if (earlier := folder.origin(cell)) and earlier.identity != origin.identity:
            raise AlreadyExistsError(
                f"A study with another teacher or strategy has just taken {folder.of(cell)}. Run this one again."
            )
        folder.write_origin(cell, origin)


def _train(cell: Cell, models: list[Cell], folder: StudyFolder, registry: Registry, monitor: Monitor) -> None:
    settings, run = cell.settings_by_id, folder.run(cell)
    if strategy_digest(settings.strategy) != cell.strategy_digest:
        raise FailedPreconditionError(
            f"The code of the strategy {settings.strategy!r} has changed since the study began. Run the study again, "
            "so that all the seeds have the same."
        )
    if cell.from_teacher:
        settings = replace(settings, start_from=str(_teachers_weights(cell, folder, registry)))
    if (run / SETTINGS).exists():  # its folder may have moved, and release 0.1.0 had a run's teacher by name
        begun = read_settings(run)
        settings = replace(settings, teacher=begun.teacher, start_from=begun.start_from)
    if models:
        settings = replace(settings, sync=str(same_rate_rule(read_run(folder.run(model)) for model in models)))
    train(settings, registry, run, resume=True, monitor=monitor)


def _teachers_weights(cell: Cell, folder: StudyFolder, registry: Registry) -> Path:
    """A policy file of the best snapshot. The code that it names is that of the study's own file."""
    _, policy = snapshot_policy(registry, str(cell.settings_by_id.start_from), None, trust=True)
    path = folder.of(cell) / "teacher.safetensors"
    path.write_bytes(policy_bytes(policy))
    return path
