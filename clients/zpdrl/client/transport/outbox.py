"""Requests that the registry has not acknowledged yet."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from google.protobuf import proto
from google.protobuf.message import Message

from zpdrl.client.transport.rpc import Rpc
from zpdrl.v1.registry_pb2 import AppendStepsRequest
from zpdrl.v1.teaching_pb2 import ReportRewardsRequest

M = TypeVar("M", bound=Message)
Request = TypeVar("Request", AppendStepsRequest, ReportRewardsRequest)
MOST_REQUESTS = 16


def join(messages: Iterable[Message]) -> bytes:
    stream = io.BytesIO()
    for message in messages:
        proto.serialize_length_prefixed(message, stream)
    return stream.getvalue()


def split(kind: type[M], joined: bytes) -> list[M]:
    stream = io.BytesIO(joined)
    return list(iter(lambda: proto.parse_length_prefixed(kind, stream), None))


class Outbox(Generic[Request, M]):
    """A request stays until its reply, so a failed send loses nothing, and a retry is the same request."""

    def __init__(self, rpc: Rpc, kind: type[Request], reply: type[M], epoch: int, saved: bytes) -> None:
        self._rpc, self._reply = rpc, reply
        self.requests: deque[Request] = deque(split(kind, saved))
        for request in self.requests:
            request.epoch = epoch
        self._begun: Callable[[], M] | None = None

    @property
    def full(self) -> bool:
        """Whether a caller that has ignored failed sends must now send before it adds more."""
        return len(self.requests) >= MOST_REQUESTS

    @property
    def waiting(self) -> bool:
        """Whether a request has yet to be sent."""
        return len(self.requests) > (self._begun is not None)

    def send(self, wait: bool = True) -> Iterator[M]:
        """Without `wait`, the last request is left on its way, and the next `send` has its reply."""
        while len(self.requests) > (not wait):
            begun, self._begun = self._begun, None
            reply = begun() if begun else self._rpc.call(self._reply, self.requests[0])
            self.requests.popleft()
            yield reply
        if self.waiting:
            self._begun = self._rpc.begin(self._reply, self.requests[0])
