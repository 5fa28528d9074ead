"""Starts a process for each cell, and sees to it that none outlives the study."""

import multiprocessing
import signal
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Self

from zpdrl.study.folder import StudyFolder
from zpdrl.study.plan import Cell

_POLL_SECONDS = 0.2


class Workers:
    def __init__(self, folder: StudyFolder, target: str | None, monitor: str | None) -> None:
        # Forks of a server that has imported torch start at once, and inherit no gRPC channel.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["zpdrl.study.worker", "pydantic.type_adapter"])
        self._their_end, self._our_end = self._context.Pipe(duplex=False)
        self._shared_arguments = (folder, target, monitor, self._their_end)
        self._running: dict[BaseProcess, Cell] = {}

    def __len__(self) -> int:
        return len(self._running)

    def start(self, cell: Cell, models: list[Cell]) -> None:
        usual = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited, or Ctrl-C would break the server's imports
        try:
            forkserver.ensure_running()
        finally:
            signal.signal(signal.SIGINT, usual)
        process = self._context.Process(target=_work, args=(cell, models, *self._shared_arguments))
        process.start()
        self._running[process] = cell

    def reap(self) -> list[tuple[Cell, int]]:
        """The cells whose processes end within a moment, with their exit codes."""
        wait([process.sentinel for process in self._running], _POLL_SECONDS)
        ended = {process: code for process in self._running if (code := process.exitcode) is not None}
        return [(self._running.pop(process), code) for process, code in ended.items()]

    def ask_to_stop(self) -> None:
        self._our_end.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._running:
            process.kill()
            process.join()
        self._our_end.close()
        self._their_end.close()


def _work(
    cell: Cell, models: list[Cell], folder: StudyFolder, target: str | None, monitor: str | None, lifeline: Connection
) -> None:
    from zpdrl.study.worker import work  # here, so that the study's own process never loads torch

    work(cell, models, folder, target, monitor, lifeline)
