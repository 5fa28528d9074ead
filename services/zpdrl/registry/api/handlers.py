"""Turns a class of calls into gRPC handlers, with limits, statuses, metrics and the token check."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from zpdrl.access import TOKEN_VARIABLE, admits
from zpdrl.errors import InvalidArgumentError, ResourceExhaustedError, ZpdrlError
from zpdrl.monitoring.logs import log
from zpdrl.registry.api.metrics import Metrics

MAX_STREAMS = 384
# Parsing can take many times a message's size, so only the calls that carry bulk data may be large.
_BULK_CALLS = ("AppendSteps", "PutWeights")
_MAX_OTHER_REQUEST_BYTES = 2 << 20
_HELD_CALLS = ("Attend",)
# A status travels in a header, which clients limit to 8 KiB.
_MAX_MESSAGE_LENGTH = 1500


class HeldCall:
    """A call that stays open after its one reply, and holds no thread."""

    def __init__(self, context: grpc.ServicerContext, send: Callable[[bytes | None], None]) -> None:
        self._context, self._send = context, send
        self._lock = threading.Lock()
        self._replied = self._ending = False

    def reply(self, data: bytes) -> None:
        self._send(data)
        with self._lock:
            self._replied = True
            if self._ending:
                self._send(None)

    def end(self) -> None:
        """Ends it once it has replied. gRPC allows one status, and none after a refusal."""
        with self._lock:
            if self._replied and not self._ending:
                self._send(None)
            self._ending = True

    def when_ended(self, callback: Callable[[], None]) -> None:
        """However it ends. The callback runs on the thread that polls for every call, so it must not wait."""
        if not self._context.add_callback(callback):
            callback()


class Handlers:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._streams = threading.BoundedSemaphore(MAX_STREAMS)

    def of(self, service: ServiceDescriptor, *providers: object) -> grpc.GenericRpcHandler:
        """Each call goes to the provider's method of the same name, in snake case."""
        handlers = {}
        for method in service.methods:
            name = re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()
            (call,) = [getattr(provider, name) for provider in providers if hasattr(provider, name)]
            handlers[method.name] = self._handler(method, call)
        return grpc.method_handlers_generic_handler(service.full_name, handlers)

    def _handler(self, method: MethodDescriptor, call: Callable[..., Any]) -> Any:
        name, kind = method.name, GetMessageClass(method.input_type)
        received, sent = (self._metrics.bytes.labels(name, direction) for direction in ("in", "out"))

        def parse(data: bytes) -> Any:
            received.inc(len(data))
            if len(data) > _MAX_OTHER_REQUEST_BYTES and name not in _BULK_CALLS:
                raise ResourceExhaustedError(f"The request has {len(data):,} bytes. Send {name} at most 2 MiB.")
            try:
                return kind.FromString(data)
            except DecodeError:
                raise InvalidArgumentError(f"The request is not a {kind.__name__}. Use zpdrl.v1's protos.") from None

        def serialize(reply: Any) -> bytes:
            data: bytes = reply.SerializeToString()
            sent.inc(len(data))
            return data

        def answer(request: bytes, context: grpc.ServicerContext) -> bytes:
            start = time.perf_counter()
            with self._outcome(name, context):
                reply = serialize(call(parse(request)))
            self._metrics.seconds.labels(name).observe(time.perf_counter() - start)
            return reply

        def answer_parts(requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
            with self._outcome(name, context), self._stream_slot():
                return serialize(call(map(parse, requests)))

        def answer_in_parts(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
            with self._outcome(name, context), self._stream_slot():
                yield from map(serialize, call(parse(request)))

        def answer_and_hold(request: bytes, context: grpc.ServicerContext, send: Any) -> None:
            held = HeldCall(context, send)
            with self._outcome(name, context):
                held.reply(serialize(call(parse(request), held)))

        if name in _HELD_CALLS:
            # As gRPC's own health service does for Watch. The handler then returns, and its call stays open.
            answer_and_hold.experimental_non_blocking = True  # type: ignore[attr-defined]
            return grpc.unary_stream_rpc_method_handler(answer_and_hold)
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(answer_in_parts)
        if method.client_streaming:
            return grpc.stream_unary_rpc_method_handler(answer_parts)
        return grpc.unary_unary_rpc_method_handler(answer)

    @contextmanager
    def _stream_slot(self) -> Iterator[None]:
        """Each open stream holds a thread, so the limit keeps threads free for health checks and reports."""
        if not self._streams.acquire(blocking=False):
            raise ResourceExhaustedError(
                f"The registry has {MAX_STREAMS} streams open, its limit. Use local replay, or another registry."
            )
        try:
            with self._metrics.streams.track_inprogress():
                yield
        finally:
            self._streams.release()

    @contextmanager
    def _outcome(self, method: str, context: grpc.ServicerContext) -> Iterator[None]:
        status, message = "CANCELLED", ""
        try:
            yield
            status = "OK"
        except ZpdrlError as error:
            status, message = error.status, str(error)[:_MAX_MESSAGE_LENGTH]
            log("refused", logging.WARNING, method=method, status=status, message=message)
        except grpc.RpcError:  # The client went away in the middle of its stream.
            raise
        except Exception as error:
            status, message = "INTERNAL", f"The registry failed ({type(error).__name__}). Its log has the cause."
            log("failed", logging.ERROR, error, method=method)
        finally:
            self._metrics.calls.labels(method, status).inc()
        if message:
            context.abort(grpc.StatusCode[status], message)


class TokenCheck(grpc.ServerInterceptor):
    """Refuses every call but health that lacks the token, before its request is read."""

    def __init__(self, token: str, metrics: Metrics) -> None:
        self._token, self._refused = token, metrics.calls.labels("any", "UNAUTHENTICATED")

    def intercept_service(self, continuation: Callable[..., Any], details: grpc.HandlerCallDetails) -> Any:
        header = dict(details.invocation_metadata).get("authorization", "")
        if details.method.startswith("/grpc.health.v1.Health/") or admits(self._token, header):
            return continuation(details)
        self._refused.inc()
        return grpc.stream_stream_rpc_method_handler(_refuse)


def _refuse(_: object, context: grpc.ServicerContext) -> Any:
    context.abort(
        grpc.StatusCode.UNAUTHENTICATED,
        f"The registry's token is missing or wrong. Set {TOKEN_VARIABLE}, or send `authorization: Bearer TOKEN`.",
    )
