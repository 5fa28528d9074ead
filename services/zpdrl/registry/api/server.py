"""The gRPC server, which owns a folder's store."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from zpdrl.access import check_listen, read_pem
from zpdrl.errors import FailedPreconditionError
from zpdrl.folder import MAX_MESSAGE_BYTES, Folder
from zpdrl.registry.api.handlers import MAX_STREAMS, Handlers, TokenCheck
from zpdrl.registry.api.lessons import Lessons
from zpdrl.registry.api.maintenance import Maintenance
from zpdrl.registry.api.metrics import Metrics
from zpdrl.registry.api.presence import Presence
from zpdrl.registry.api.recordings import Recordings
from zpdrl.registry.storage.store import Store
from zpdrl.v1 import registry_pb2, teaching_pb2

# Threads are made only when needed.
_THREADS = MAX_STREAMS + 512
_OPTIONS = [
    # By default a second server would bind the same port in silence, and take half the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Frees the calls of a client whose machine has vanished, 360 seconds after it was last heard. Both timeouts apply.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 300_000),
    ("grpc.http2.ping_timeout_ms", 300_000),
    # An impatient SDK pings every second during a call. A stricter limit here would end in too_many_pings.
    ("grpc.http2.min_ping_interval_without_data_ms", 250),
    ("grpc.http2.max_pings_without_data", 0),
    # A fixed window bounds what gRPC buffers for the clients that send.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1 << 20),
]


class Server:
    """Serves a folder's store to this user's programs, and on a TCP address if one is given.

    `tls` is the paths of a certificate and its key. `patience` is how long to wait for the folder's last owner.
    """

    def __init__(
        self,
        folder: Folder,
        listen: str | None = None,
        token: str | None = None,
        tls: tuple[Path, Path] | None = None,
        patience: float = 0.0,
    ) -> None:
        host = check_listen(listen, token)[0] if listen is not None else None
        pair = (read_pem(tls[1], "PRIVATE KEY"), read_pem(tls[0], "CERTIFICATE")) if tls else None
        with ExitStack() as stack:
            stack.enter_context(folder.own(patience))
            store = Store(folder.path)
            stack.callback(store.close)
            self.metrics = Metrics(store)
            self._threads = stack.enter_context(ThreadPoolExecutor(_THREADS))
            self._health = health.HealthServicer()
            self._presence = presence = Presence(store)
            # With no address of its own, it is stopped once its last client has gone.
            self._writers_remain = bool(listen)
            handlers = Handlers(self.metrics)
            registry = registry_pb2.DESCRIPTOR.services_by_name["TeacherRegistry"]
            teaching = teaching_pb2.DESCRIPTOR.services_by_name["Teaching"]
            self._services = {
                registry.full_name: handlers.of(registry, Recordings(store, presence), presence, Maintenance(store)),
                teaching.full_name: handlers.of(teaching, Lessons(store, presence)),
            }
            for name in self._services:
                self._health.set(name, health_pb2.HealthCheckResponse.SERVING)

            self._servers: list[grpc.Server] = []
            self.address = folder.address
            if listen:
                public = self._add_server([TokenCheck(token, self.metrics)] if token else [])
                self.address = f"{host}:{_bind(public, listen, pair)}"
            # The folder's socket needs no token, because only this user can reach it.
            self._add_server([]).add_insecure_port(folder.address)
            for server in self._servers:
                server.start()
            self.serving = True
            self._resources = stack.pop_all()

    def _add_server(self, interceptors: list[grpc.ServerInterceptor]) -> grpc.Server:
        server = grpc.server(self._threads, list(self._services.values()), interceptors, _OPTIONS)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        reflection.enable_server_reflection([*self._services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        self._servers.append(server)
        return server

    def stop(self, grace: float = 5.0) -> None:
        """Refuses new calls, and gives those under way `grace` seconds."""
        self.serving = False
        self._health.enter_graceful_shutdown()
        self._presence.close(self._writers_remain)
        for stopped in [server.stop(grace) for server in self._servers]:
            stopped.wait()
        self._resources.close()


def _bind(server: grpc.Server, listen: str, pair: tuple[bytes, bytes] | None) -> int:
    try:
        if pair:
            return server.add_secure_port(listen, grpc.ssl_server_credentials([pair]))
        return server.add_insecure_port(listen)
    except RuntimeError:
        causes = "the port is in use, or the host is not this machine" + (
            ", or the key is not the certificate's" if pair else ""
        )
        raise FailedPreconditionError(f"Cannot listen on {listen}: {causes}. Correct that, and start again.") from None
