"""Holds a call open, so that the registry knows that a run is alive however slow it is, and at once when it dies."""

import math
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import grpc

from zpdrl.client.transport.rpc import PATHS, Rpc, without_retries
from zpdrl.errors import ZpdrlError
from zpdrl.v1 import registry_pb2 as pb

# No thread waits on the call to see it break, because gRPC skips its fork handlers, with a message, while one does.
# Instead the call is made anew this often, well within the time that a restarted registry waits for its writers.
RENEWAL_SECONDS = 5.0
_RETRY_SECONDS = 0.5
_WAIT_SECONDS = 3.0
_NO_POLLING_THREAD = [("SingleThreadedUnaryStream", 1)]
_FINAL = ("NOT_FOUND", "ABORTED", "DATA_LOSS", "UNIMPLEMENTED")


class Attendance:
    def __init__(self, rpc: Rpc, an_id: str, epoch: int) -> None:
        self._rpc, self._request = rpc, pb.AttendRequest(id=an_id, epoch=epoch)
        # A connection of its own, which an impatient caller's short timeouts never break.
        self._channel = rpc.open_channel(math.inf, _NO_POLLING_THREAD)
        self._attend: Any = self._channel.unary_stream(
            PATHS[pb.AttendResponse.__name__], pb.AttendRequest.SerializeToString
        )
        self._tried, self._ended = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._hold, name="zpdrl attendance", daemon=True)
        self._thread.start()
        self._tried.wait(_WAIT_SECONDS)

    def end(self) -> None:
        """When it returns, a registry that is there counts the run as stopped."""
        if not self._ended.is_set():
            self._ended.set()
            self._channel.close()
            self._thread.join(_WAIT_SECONDS)
            with suppress(ZpdrlError), without_retries():
                self._rpc.call(pb.LeaveResponse, pb.LeaveRequest(id=self._request.id, epoch=self._request.epoch))

    def _hold(self) -> None:
        held: Iterable[bytes] = ()
        pause = 0.0
        while not self._ended.wait(pause):
            try:
                call = self._attend(self._request, metadata=self._rpc.metadata)
                next(call, None)
                _free(held)  # The registry has just ended it.
                held, pause = call, RENEWAL_SECONDS
            except grpc.RpcError as error:
                if error.code().name in _FINAL:
                    break
                pause = _RETRY_SECONDS
            except ValueError:  # The channel has just been closed.
                break
            finally:
                self._tried.set()
        _free(held)


def _free(ended_call: Iterable[bytes]) -> None:
    """A call keeps its connection open until it has been read to its end, which cancelling it would prevent."""
    with suppress(grpc.RpcError):
        list(ended_call)
