"""Attaches to a folder's registry process, and starts one if there is none."""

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
        deadline, process = time.monotonic() + _START_SECONDS, None
        log = self._folder.path / "registry.log"
        while not self._is_listening():
            if process and process.returncode:
                cause = "".join(log.read_text().splitlines()[-1:]) or f"exit status {process.returncode}"
                raise FailedPreconditionError(f"The registry in {self._folder.path} did not start: {cause}")
            if not process or process.returncode == 0:
                with log.open("ab") as output:
                    # In a session of its own, so that Ctrl-C reaches the learner alone and it can save a checkpoint.
                    process = subprocess.Popen(
                        [sys.executable, "-P", "-m", "zpdrl.registry", self._folder.path],
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        start_new_session=True,
                    )
                threading.Thread(target=process.wait, daemon=True).start()
            self._wait(deadline)

    def close(self) -> None:
        self._lock.close()

    def _is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.address.removeprefix("unix:")) == 0

    def _wait(self, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise UnavailableError(
                f"The process that owns {self._folder.path} does not answer. If it runs in another container or as "
                "another user, connect to its HOST:PORT."
            )
        time.sleep(_POLL_SECONDS)
