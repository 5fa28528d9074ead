"""Calls to a registry, with deadlines, retries and zpdrl's errors."""

import os
import random
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message
from grpc_health.v1 import health_pb2, health_pb2_grpc

from zpdrl.access import header_for
from zpdrl.client.transport.channels import open_channel, silence_for
from zpdrl.client.transport.interrupts import let_through, uninterrupted
from zpdrl.errors import (
    BY_STATUS,
    FailedPreconditionError,
    InvalidArgumentError,
    UnavailableError,
    ZpdrlError,
    did_you_mean,
)
from zpdrl.v1 import registry_pb2, teaching_pb2

M = TypeVar("M", bound=Message)
T = TypeVar("T")

_FIRST_CONTACT_SECONDS = 3.0
_CALL_SECONDS = 60.0
_STREAM_SECONDS = 600.0
_WHOLE_STORE_SECONDS = 86_400.0
# Apart from the global generator, which the learner may have seeded.
_JITTER = random.Random()
_retries = ContextVar("retries", default=True)
# Every call has a reply type of its own, which therefore names it.
PATHS = {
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


@contextmanager
def without_retries() -> Iterator[None]:
    """For calls on the way out, which must not wait for a registry that is away."""
    token = _retries.set(False)
    try:
        yield
    finally:
        _retries.reset(token)


@dataclass(frozen=True)
class Reach:
    """How to get through to a registry, and how long to keep trying."""

    patience: float
    first_patience: float = 0.0
    token: str | None = field(default=None, repr=False)
    authority_pem: bytes | None = None
    revive: Callable[[], None] | None = None
    # Keeps a folder's registry running for a later connection.
    attach: Callable[[], AbstractContextManager[object]] = nullcontext


class Rpc:
    def __init__(self, address: str, label: str, reach: Reach) -> None:
        self.address, self.label, self._reach = address, label, reach
        self.metadata = (("authorization", header_for(reach.token)),) if reach.token else ()
        self._channel = self.open_channel(reach.patience)
        self._process: int | None = os.getpid()
        self._methods: dict[type, Any] = {}
        self._away_since: float | None = None
        self._last_part = 0.0
        try:
            health_pb2_grpc.HealthStub(self._channel).Check(
                health_pb2.HealthCheckRequest(service="zpdrl.v1.Teaching"),
                timeout=max(reach.first_patience, _FIRST_CONTACT_SECONDS),
                wait_for_ready=reach.first_patience > 0,
            )
        except grpc.RpcError:
            self.close()
            tls = (
                "check that ZPDRL_TLS_CA signed its certificate, for this host name"
                if reach.authority_pem
                else "set ZPDRL_TLS_CA"
            )
            raise UnavailableError(
                f"No registry answers at {label}. Start one there with `zpdrl serve`, or name a folder instead. "
                f"If it uses TLS, {tls}."
            ) from None

    def open_channel(self, patience: float, extra: Sequence[tuple[str, int]] = ()) -> grpc.Channel:
        return open_channel(self.address, self._reach.authority_pem, patience, extra)

    @contextmanager
    def reopened(self) -> Iterator["Rpc"]:
        """This connection, or if it is closed, a short one to the same registry that waits for nothing."""
        if not self.closed:
            yield self
            return
        reach = replace(self._reach, patience=0.0, first_patience=0.0)
        with reach.attach(), closing(Rpc(self.address, self.label, reach)) as rpc:
            yield rpc

    def call(self, reply: type[M], request: Message) -> M:
        method: Callable[..., M] = self._method(reply, self._channel.unary_unary)
        return self.retrying(lambda: method(request, timeout=_CALL_SECONDS, metadata=self.metadata))

    def begin(self, reply: type[M], request: Message) -> Callable[[], M]:
        """Starts a call that is safe to repeat. The result waits for its reply, and calls again if it failed."""
        method = self._method(reply, self._channel.unary_unary)
        future = method.future(request, timeout=_CALL_SECONDS, metadata=self.metadata)

        def finish() -> M:
            self._method(reply, self._channel.unary_unary)  # A forked child would wait for ever.
            again = partial(method, request, timeout=_CALL_SECONDS, metadata=self.metadata)
            # One that failed a while ago says nothing of the registry now. The collector may have cancelled it, too.
            failed = future.cancelled() or (future.done() and future.exception())
            attempts = iter([] if failed else [future.result])
            result: M = self.retrying(lambda: next(attempts, again)())
            return result

        return finish

    def upload(self, reply: type[M], parts: Callable[[], Iterator[Message]]) -> M:
        method: Callable[..., M] = self._method(reply, self._channel.stream_unary)
        return self.retrying(lambda: method(parts(), timeout=_STREAM_SECONDS, metadata=self.metadata))

    def stream(self, reply: type[M], request: Message, whole_store: bool = False) -> Generator[M, None, None]:
        """Not retried. Closing the generator cancels the call."""
        timeout = _WHOLE_STORE_SECONDS if whole_store else _STREAM_SECONDS
        call = self._method(reply, self._channel.unary_stream)(request, timeout=timeout, metadata=self.metadata)
        try:
            for part in call:
                self._away_since, self._last_part = None, time.monotonic()
                let_through()
                yield part
        except grpc.RpcError as error:
            raise self._translated(error) from None
        finally:
            call.cancel()

    def collect(self, reply: type[M], request: Message, whole_store: bool = False) -> list[M]:
        return self.retrying(lambda: list(self.stream(reply, request, whole_store)))

    @uninterrupted
    def retrying(self, attempt: Callable[[], T], local: bool = False) -> T:
        """Tries again while the registry is away, for `patience` seconds in all, however many calls that spans.

        A `local` attempt may succeed without the registry, and then says nothing about it.
        """
        pause = 0.05
        while True:
            started = time.monotonic()
            try:
                result = attempt()
            except (grpc.RpcError, UnavailableError) as error:
                failure = self._translated(error) if isinstance(error, grpc.RpcError) else error
                if not isinstance(failure, UnavailableError):
                    self._away_since = None
                    raise failure from None
                now, patience = time.monotonic(), self._reach.patience
                # The silence that it took to notice a frozen registry counts too.
                self._away_since = self._away_since or max(started, self._last_part, now - silence_for(patience))
                if now - self._away_since >= patience or not _retries.get():
                    raise failure from None
            else:
                self._away_since = self._away_since if local else None
                return result
            let_through()
            if self._reach.revive:
                self._reach.revive()
            # At random, so that many learners do not all return at once.
            time.sleep(pause * (0.5 + _JITTER.random()))
            pause = min(2 * pause, 1.0)

    @property
    def closed(self) -> bool:
        return self._process is None

    def close(self) -> None:
        if self._process == os.getpid():
            self._process = None
            self._channel.close()

    def _method(self, reply: type[Message], factory: Callable[..., Any]) -> Any:
        if self._process != os.getpid():
            cause = "belongs to the parent process" if self._process else "is closed"
            raise FailedPreconditionError(f"This connection to {self.label} {cause}. Call connect() again here.")
        if reply not in self._methods:
            path = PATHS[reply.__name__]
            self._methods[reply] = factory(path, lambda request: request.SerializeToString(), reply.FromString)
        return self._methods[reply]

    def _translated(self, error: grpc.RpcError) -> ZpdrlError:
        # A registry that is stopping cancels its calls.
        if error.code().name in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"):
            return UnavailableError(
                f"The registry at {self.label} has not answered for {self._reach.patience:g} seconds. Bring it back "
                "and resume, or raise ZPDRL_PATIENCE."
            )
        return BY_STATUS.get(error.code().name, ZpdrlError)(error.details())
