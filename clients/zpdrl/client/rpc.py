"""Calls to a registry, with deadlines, retries and zpdrl's errors."""

import os
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2, health_pb2_grpc

from zpdrl.errors import (
    BY_STATUS,
    FailedPreconditionError,
    InvalidArgumentError,
    UnavailableError,
    ZpdrlError,
    did_you_mean,
)
from zpdrl.folder import MAX_MESSAGE_BYTES
from zpdrl.v1 import registry_pb2, teaching_pb2

M = TypeVar("M", bound=Message)
T = TypeVar("T")

_FIRST_CONTACT_SECONDS = 3.0
_CALL_SECONDS = 60.0
_STREAM_SECONDS = 600.0
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise http_proxy applies even to loopback.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]
# Every call has a reply type of its own, which therefore names it.
_PATHS = {
    method.output_type.name: f"/{service.full_name}/{method.name}"
    for module in (registry_pb2, teaching_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def build(kind: type[M], **fields: Any) -> M:
    """A message from a user's arguments, or an error that names the one that does not fit."""
    message = kind()
    for name, value in fields.items():
        if name not in (known := kind.DESCRIPTOR.fields_by_name):
            raise InvalidArgumentError(f"There is no setting {name!r}.{did_you_mean(name, known)} See docs/sdk.md.")
        try:
            message.MergeFrom(kind(**{name: value}))
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"{name} cannot be {value!r:.200} ({error}). Check its type and sign.") from None
    return message


class Rpc:
    def __init__(self, address: str, label: str, patience: float, revive: Callable[[], None] | None = None) -> None:
        self.label, self._patience, self._revive = label, patience, revive
        self._channel = grpc.insecure_channel(address, _OPTIONS)
        self._process: int | None = os.getpid()
        self._methods: dict[type, Any] = {}
        try:
            health = health_pb2.HealthCheckRequest(service="zpdrl.v1.Teaching")
            health_pb2_grpc.HealthStub(self._channel).Check(health, timeout=_FIRST_CONTACT_SECONDS)
        except grpc.RpcError:
            self.close()
            raise self._unavailable() from None

    def call(self, reply: type[M], request: Message) -> M:
        method: Callable[..., M] = self._method(reply, self._channel.unary_unary)
        return self.retrying(lambda: method(request, timeout=_CALL_SECONDS))

    def upload(self, reply: type[M], parts: Callable[[], Iterator[Message]]) -> M:
        method: Callable[..., M] = self._method(reply, self._channel.stream_unary)
        return self.retrying(lambda: method(parts(), timeout=_STREAM_SECONDS))

    def stream(self, reply: type[M], request: Message) -> Generator[M, None, None]:
        """Not retried. Closing the generator cancels the call."""
        call = self._method(reply, self._channel.unary_stream)(request, timeout=_STREAM_SECONDS)
        try:
            yield from call
        except grpc.RpcError as error:
            raise self._translated(error) from None
        finally:
            call.cancel()

    def collect(self, reply: type[M], request: Message) -> list[M]:
        return self.retrying(lambda: list(self.stream(reply, request)))

    def retrying(self, attempt: Callable[[], T]) -> T:
        """Tries again while the registry cannot be reached, until `patience` seconds after the first failure."""
        give_up, pause = None, 0.05
        while True:
            try:
                return attempt()
            except (grpc.RpcError, UnavailableError) as error:
                failure = self._translated(error) if isinstance(error, grpc.RpcError) else error
                give_up = give_up or time.monotonic() + self._patience
                if not isinstance(failure, UnavailableError) or time.monotonic() >= give_up:
                    raise failure from None
            if self._revive:
                self._revive()
            time.sleep(pause)
            pause = min(2 * pause, 1.0)

    def close(self) -> None:
        if self._process == os.getpid():
            self._process = None
            self._channel.close()

    def _method(self, reply: type[Message], factory: Callable[..., Any]) -> Any:
        if self._process != os.getpid():
            cause = "belongs to the parent process" if self._process else "is closed"
            raise FailedPreconditionError(f"This connection to {self.label} {cause}. Call connect() again here.")
        if reply not in self._methods:
            path = _PATHS[reply.__name__]
            self._methods[reply] = factory(path, lambda request: request.SerializeToString(), reply.FromString)
        return self._methods[reply]

    def _translated(self, error: grpc.RpcError) -> ZpdrlError:
        # A registry that is stopping cancels its calls.
        if error.code().name in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"):
            return self._unavailable()
        return BY_STATUS.get(error.code().name, ZpdrlError)(error.details())

    def _unavailable(self) -> UnavailableError:
        return UnavailableError(
            f"No registry answers at {self.label}. Start one there with `zpdrl serve`, or name a folder instead."
        )
