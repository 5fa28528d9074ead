"""The gRPC server: it owns a folder's store, routes calls and maps errors."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, ZpdrlError
from zpdrl.folder import MAX_MESSAGE_BYTES, Folder, is_address
from zpdrl.registry.lessons import Lessons
from zpdrl.registry.recordings import Recordings
from zpdrl.registry.store import MAX_READERS, Store
from zpdrl.v1 import registry_pb2, teaching_pb2

_log = logging.getLogger("zpdrl.registry")
# Each open stream holds a thread, and threads are made only when needed.
_THREADS = MAX_READERS // 2
_OPTIONS = [
    # By default a second server would bind the same port in silence, and take half the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
]
# A status travels in a header, which clients limit to 8 KiB.
_MAX_MESSAGE_LENGTH = 1500


class FolderInUseError(FailedPreconditionError):
    pass


class Server:
    """Serves a folder's store to this user's programs, and on a TCP address if one is given."""

    def __init__(self, folder: Folder, listen: str | None = None, patience: float = 0.0) -> None:
        if listen is not None and not (is_address(listen) and int(listen.rpartition(":")[2]) < 65_536):
            raise InvalidArgumentError(f"Cannot listen on {listen!r}. Give HOST:PORT, as in 127.0.0.1:50051.")
        with ExitStack() as stack:
            deadline = time.monotonic() + patience
            while not (ownership := folder.try_to_own()):
                if time.monotonic() >= deadline:
                    raise FolderInUseError(
                        f"Another process serves {folder.path}. Stop the programs that use that folder, or pass it "
                        "as --registry to share their registry."
                    )
                time.sleep(0.05)
            stack.enter_context(ownership)
            store = Store(folder.path)
            stack.callback(store.close)
            self._grpc = grpc.server(stack.enter_context(ThreadPoolExecutor(_THREADS)), options=_OPTIONS)
            self._add_services(store)
            self.address = self._bind(listen) if listen else folder.address
            self._grpc.add_insecure_port(folder.address)
            self._grpc.start()
            self._resources = stack.pop_all()

    def _add_services(self, store: Store) -> None:
        services = {
            registry_pb2.DESCRIPTOR.services_by_name["TeacherRegistry"]: Recordings(store),
            teaching_pb2.DESCRIPTOR.services_by_name["Teaching"]: Lessons(store),
        }
        self._health = health.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
        for service, calls in services.items():
            self._grpc.add_generic_rpc_handlers([_handlers(service, calls)])
            self._health.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
        names = [service.full_name for service in services] + [health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._grpc)

    def _bind(self, listen: str) -> str:
        try:
            return f"{listen.rpartition(':')[0]}:{self._grpc.add_insecure_port(listen)}"
        except RuntimeError:
            raise FailedPreconditionError(
                f"Cannot listen on {listen}: the port is in use, or the host is not this machine. Choose another."
            ) from None

    def stop(self, grace: float = 5.0) -> None:
        self._health.enter_graceful_shutdown()
        self._grpc.stop(grace).wait()
        self._resources.close()


def _handlers(service: ServiceDescriptor, calls: object) -> grpc.GenericRpcHandler:
    handlers = {}
    for method in service.methods:
        call = getattr(calls, re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower())
        parse = GetMessageClass(method.input_type).FromString
        handlers[method.name] = _handler(call, parse, method.client_streaming, method.server_streaming)
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _handler(call: Callable[[Any], Any], parse: Callable[[bytes], Any], takes_stream: bool, gives_stream: bool) -> Any:
    def answer(request: Any, context: grpc.ServicerContext) -> Any:
        with _errors_as_statuses(context):
            return call(map(parse, request) if takes_stream else parse(request)).SerializeToString()

    def answer_in_parts(request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        with _errors_as_statuses(context):
            for part in call(parse(request)):
                yield part.SerializeToString()

    if gives_stream:
        return grpc.unary_stream_rpc_method_handler(answer_in_parts)
    return (grpc.stream_unary_rpc_method_handler if takes_stream else grpc.unary_unary_rpc_method_handler)(answer)


@contextmanager
def _errors_as_statuses(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except ZpdrlError as error:
        context.abort(grpc.StatusCode[error.status], str(error)[:_MAX_MESSAGE_LENGTH])
    except DecodeError:
        context.abort(
            grpc.StatusCode.INVALID_ARGUMENT, "The request is not this call's message. Use zpdrl.v1's protos."
        )
    except grpc.RpcError:  # The client went away in the middle of its stream.
        raise
    except Exception as error:
        _log.exception("A call failed")
        context.abort(grpc.StatusCode.INTERNAL, f"The registry failed ({type(error).__name__}). Its log has the cause.")
