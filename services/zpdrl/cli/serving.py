"""`zpdrl serve`."""

import signal
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from zpdrl.access import check_listen, read_token
from zpdrl.cli.options import RegistryOption
from zpdrl.errors import InvalidArgumentError, printable
from zpdrl.folder import Folder, is_address, registry_target

# Long enough for the embedded registry of a program that has just ended to exit.
HANDOVER_SECONDS = 2.0


def folder_of(registry: str | None, command: str) -> Folder:
    target = str(registry_target(registry))
    if is_address(target):
        raise InvalidArgumentError(f"{command} needs a folder, but the registry is {target}. Pass --registry FOLDER.")
    return Folder(target)


def serve(
    registry: RegistryOption = None,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Beyond loopback it needs ZPDRL_TOKEN. Port 0 picks a free one.")
    ] = "127.0.0.1:50051",
    monitor: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /healthz and /metrics.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(envvar="ZPDRL_TLS_CERT", help="A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(envvar="ZPDRL_TLS_KEY", help="Its PEM private key.")] = None,
) -> None:
    """Serve a registry folder over gRPC until interrupted. Logs go to standard error, as JSON lines."""
    from zpdrl.monitoring.endpoint import Endpoint
    from zpdrl.monitoring.logs import log, log_to_stderr
    from zpdrl.registry.api.server import Server
    from zpdrl.registry.process import tune_interpreter

    if (tls_cert is None) != (tls_key is None):
        raise InvalidArgumentError("TLS needs a certificate and its key. Pass both --tls-cert and --tls-key.")
    token = read_token()
    for address in filter(None, (listen, monitor)):
        check_listen(address, token)
    stop: list[int] = []  # Setting an Event in a signal handler can deadlock on its lock.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stop.append(received))
    log_to_stderr()
    tune_interpreter()
    folder = folder_of(registry, "serve")
    tls = (tls_cert, tls_key) if tls_cert and tls_key else None
    server = Server(folder, listen, token, tls, HANDOVER_SECONDS)
    with ExitStack() as stack:
        try:
            if monitor:
                endpoint = Endpoint(monitor, token, server.metrics.collectors, lambda: server.serving, tls)
                monitor = stack.enter_context(closing(endpoint)).address
            log("serving", address=server.address, monitor=monitor, needs_token=bool(token), tls=bool(tls_cert))
            print(printable(f"Serving {folder.path} on {server.address}"), flush=True)
            # A signal that another thread receives does not wake this one.
            while not stop:
                time.sleep(0.1)
            log("draining")
        finally:
            server.stop()
    log("stopped")
