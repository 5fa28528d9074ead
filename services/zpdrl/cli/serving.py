"""`zpdrl serve`."""

import signal
import sys
import threading
from typing import Annotated

import typer

from zpdrl.cli.options import RegistryOption
from zpdrl.errors import InvalidArgumentError
from zpdrl.folder import Folder, is_address, registry_target

# Long enough for the embedded registry of a program that has just ended to exit.
_PATIENCE_SECONDS = 2.0


def serve(
    registry: RegistryOption = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Port 0 picks a free one.")] = "127.0.0.1:50051",
) -> None:
    """Serve a registry folder over gRPC until interrupted."""
    from zpdrl.registry.server import Server

    target = str(registry_target(registry))
    if is_address(target):
        raise InvalidArgumentError(f"serve needs a folder, but the registry is {target}. Pass --registry FOLDER.")
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    folder = Folder(target)
    server = Server(folder, listen, _PATIENCE_SECONDS)
    print(f"Serving {folder.path} on {server.address}", flush=True)
    if not listen.startswith(("127.", "localhost:", "[::1]:")):
        print("There is no access control: whoever reaches this port can read and delete teachers.", file=sys.stderr)
    stop.wait()
    server.stop()
