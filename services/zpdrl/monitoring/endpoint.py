"""An HTTP endpoint with /healthz and Prometheus's /metrics."""

import socket
import ssl
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from zpdrl.access import admits, check_listen
from zpdrl.errors import FailedPreconditionError


class Endpoint:
    """Where there is a token, /metrics needs it. /healthz never does, so that probes can use it."""

    def __init__(
        self,
        listen: str,
        token: str | None,
        metrics: CollectorRegistry,
        healthy: Callable[[], bool],
        tls: tuple[Path, Path] | None = None,
    ) -> None:
        host, port = check_listen(listen, token)

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                if path == "/healthz":
                    self._reply(HTTPStatus.OK if healthy() else HTTPStatus.SERVICE_UNAVAILABLE)
                elif token and not admits(token, self.headers.get("Authorization", "")):
                    self._reply(HTTPStatus.UNAUTHORIZED)
                elif path == "/metrics":
                    self._reply(HTTPStatus.OK, generate_latest(metrics))
                else:
                    self._reply(HTTPStatus.NOT_FOUND)

            def _reply(self, status: HTTPStatus, metrics_text: bytes | None = None) -> None:
                self.send_response(status)
                self.send_header("Content-Type", "text/plain" if metrics_text is None else CONTENT_TYPE_LATEST)
                self.end_headers()
                self.wfile.write(f"{status.phrase}\n".encode() if metrics_text is None else metrics_text)

            def log_message(self, format: str, *args: object) -> None:
                """Probes would fill the log."""

        class HttpServer(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

            def handle_error(self, request: object, client_address: object) -> None:
                """A caller that hangs up, or fails the handshake, is no fault of ours."""

        try:
            self._server = HttpServer((host.strip("[]"), port), Handler)
        except OSError as error:
            raise FailedPreconditionError(f"Cannot listen on {listen}: {error.strerror}. Choose another.") from None
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(*tls)
            # The handshake waits for the caller's own thread, so a silent caller blocks nobody.
            self._server.socket = context.wrap_socket(
                self._server.socket, server_side=True, do_handshake_on_connect=False
            )
        self.address = f"{host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
