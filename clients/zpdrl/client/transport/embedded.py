"""Attaches to a folder's registry process, and starts one if there is none."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time

from zpdrl.errors import FailedPreconditionError, UnavailableError
from zpdrl.folder import Folder

_START_SECONDS = 30.0
_POLL_SECONDS = 0.01


class Attachment:
    """Keeps the folder's registry process alive until it is closed."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.address = folder.address
        deadline = time.monotonic() + _START_SECONDS
        while not (lock := folder.try_to_attach()):
            self._wait(deadline)
        self._lock = lock
        try:
            self.ensure_running()
        except BaseException:
            self.close()
            raise

    def ensure_running(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_listening():
            self._start(deadline)

    def _start(self, deadline: float) -> None:
        """Returns once a registry listens, or once this one has given way to another."""
        log = self._folder.path / "registry.log"
        with log.open("ab") as output:
            # In a session of its own, so that Ctrl-C reaches the learner alone and it can save a checkpoint.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "zpdrl.registry", self._folder.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=output,
                start_new_session=True,
                # It multiplies no matrices, and NumPy's BLAS would reserve address space for a thread on each core.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
            logged_before = output.tell()
        threading.Thread(target=process.wait, daemon=True).start()
        assert process.stdout
        with process.stdout as refusal:
            while process.returncode is None and not self._is_listening():
                self._wait(deadline)
            if process.returncode:
                lines = (refusal.read() or log.read_bytes()[logged_before:]).decode(errors="replace").splitlines()
                cause = lines[-1] if lines else _describe_exit(process.returncode)
                raise FailedPreconditionError(f"The registry in {self._folder.path} did not start: {cause}")
        if process.returncode == 0:
            self._wait(deadline)

    def close(self) -> None:
        self._lock.close()

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.address.removeprefix("unix:")) == 0

    def _wait(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"The process that owns {self._folder.path} does not answer. If it runs on another machine, in another "
                "container or as another user, use `zpdrl serve` there and connect to its HOST:PORT."
            )
        time.sleep(_POLL_SECONDS)


def _describe_exit(status: int) -> str:
    ending = f"It was killed ({signal.strsignal(-status)})" if status < 0 else f"It exited with status {status}"
    return f"{ending}, and logged nothing. Check that its disk and this machine's memory have room."
