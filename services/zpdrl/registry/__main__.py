"""The registry process that `connect(folder)` starts. It exits soon after its last client."""

import logging
import sys
import time

from zpdrl.errors import ZpdrlError
from zpdrl.folder import Folder, FolderInUseError
from zpdrl.monitoring.logs import log_to_stderr
from zpdrl.registry.api.server import Server
from zpdrl.registry.process import tune_interpreter

_POLL_SECONDS = 0.25


def main(path: str) -> int:
    log_to_stderr(logging.ERROR)
    tune_interpreter()
    try:
        folder = Folder(path)
        server = Server(folder)
    except FolderInUseError:  # Two clients started one at the same moment.
        return 0
    except (ZpdrlError, OSError) as error:
        print(error)  # To the client's pipe, and not to the log, whose disk may be the cause.
        return 1
    shut_out = None
    try:
        while not shut_out:
            time.sleep(_POLL_SECONDS)
            shut_out = folder.try_to_shut_out_clients()
    except FileNotFoundError:  # The folder was deleted.
        pass
    server.stop(grace=0.0)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
