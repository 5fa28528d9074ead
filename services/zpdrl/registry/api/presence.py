"""Knows which runs are alive, by the calls of Attend that their writers hold open."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from zpdrl.errors import FailedPreconditionError, NotFoundError, UnavailableError, ZpdrlError
from zpdrl.registry.api.handlers import HeldCall
from zpdrl.registry.storage import catalogue, writers
from zpdrl.registry.storage.store import Store, Table, Transaction
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1.resources_pb2 import (
    ATTENDANCE_LEFT,
    ATTENDANCE_PRESENT,
    IF_RUNNING_FORCE,
    IF_RUNNING_REFUSE,
    Lesson,
    Recording,
)

# After a start, the time that writers have to attend again. The SDK does so every 5 seconds.
GRACE_SECONDS = 10.0
Record = Recording | Lesson
# A record's id, and an epoch.
_Writer = tuple[str, int]
T = TypeVar("T")


class _TooSoonError(Exception):
    """A writer that was here when the registry stopped may still come back."""


class Presence:
    def __init__(self, store: Store) -> None:
        self._store = store
        # None from the end of a call until that is on disk.
        self._calls: dict[_Writer, HeldCall | None] = {}
        # Never held while waiting for the store, since gRPC's one polling thread takes it.
        self._lock = threading.Lock()
        self._departures = ThreadPoolExecutor(1)
        self._grace_ends = time.monotonic() + GRACE_SECONDS
        self._closed = threading.Event()

    def attend(self, request: pb.AttendRequest, call: HeldCall) -> pb.AttendResponse:
        writer = (request.id, request.epoch)
        with self._lock:
            if self._closed.is_set():
                raise _stopping()
            earlier, self._calls[writer] = self._calls.get(writer), call
        call.when_ended(lambda: self._ended(writer, call))
        if earlier:
            earlier.end()
        else:
            self._write_down(writer)
        return pb.AttendResponse()

    def leave(self, request: pb.LeaveRequest) -> pb.LeaveResponse:
        writer = (request.id, request.epoch)
        with self._lock:
            call, self._calls[writer] = self._calls.get(writer), None
        if call:
            call.end()
        self._depart(writer)
        return pb.LeaveResponse()

    def close(self, writers_remain: bool) -> None:
        """Ends the held calls, which would delay the drain. Writers that remain will attend the next registry."""
        with self._lock:
            self._closed.set()
            held = {writer: call for writer, call in self._calls.items() if call}
            if not writers_remain:
                self._calls.update(dict.fromkeys(held))
        for writer, call in held.items():
            call.end()
            if not writers_remain:
                self._departures.submit(self._depart, writer)
        self._departures.shutdown()

    def is_running(self, record: Record) -> bool:
        if record.finished:
            return False
        with self._lock:
            if (writer := _writer_of(record)) in self._calls:
                return self._calls[writer] is not None
        if record.attendance == ATTENDANCE_LEFT or catalogue.is_silent(record):
            return False
        return record.attendance == ATTENDANCE_PRESENT or isinstance(record, Recording) or record.open

    def guarded(self, change: Callable[[Transaction], T]) -> T:
        """Makes a change that calls `require_stopped`, after the grace period if it is too soon to tell."""
        with suppress(_TooSoonError), self._store.write() as txn:
            return change(txn)
        if self._closed.wait(self._grace_ends - time.monotonic()):
            raise _stopping()
        return self.guarded(change)

    def require_stopped(self, record: Record, if_running: int, consequence: str) -> None:
        """Refuses to harm a live run. Call it inside `guarded`."""
        if if_running == IF_RUNNING_FORCE or record.finished:
            return
        subject, force = catalogue.label(record), "use --force (in Python, force=True)"
        if self._is_held(record):
            raise FailedPreconditionError(
                f"{subject} belongs to a run that is alive, and {consequence}. "
                f"Let that run end or stop it first, or else {force}."
            )
        if if_running == IF_RUNNING_REFUSE and self.is_running(record):
            raise FailedPreconditionError(
                f"{subject} was heard from {time.time() - record.update_time:.0f} seconds ago, so its run may be "
                f"alive, and {consequence}. Wait until it has been silent for ten minutes, or if you know that it has "
                f"stopped, {force}."
            )
        if self._is_awaited(record):
            raise _TooSoonError

    def abandoned(self, txn: Transaction) -> Iterator[str]:
        """The ids of the staged recordings whose writers have gone. A damaged one is no more use than those."""
        for an_id in txn.owners(Table.STAGED):
            staged = catalogue.if_sound(txn, Recording, an_id)
            if not staged or (
                catalogue.is_silent(staged) and not self._is_held(staged) and not self._is_awaited(staged)
            ):
                yield an_id

    def _is_held(self, record: Record) -> bool:
        return self._calls.get(_writer_of(record)) is not None

    def _is_awaited(self, record: Record) -> bool:
        attended = record.attendance == ATTENDANCE_PRESENT and _writer_of(record) not in self._calls
        return attended and time.monotonic() < self._grace_ends

    def _ended(self, writer: _Writer, call: HeldCall) -> None:
        with self._lock:
            if self._calls.get(writer) is call and not self._closed.is_set():
                self._calls[writer] = None
                self._departures.submit(self._depart, writer)

    def _depart(self, writer: _Writer) -> None:
        with suppress(ZpdrlError):  # It has been resumed or deleted since.
            self._write_down(writer)
        with self._lock:
            if not self._calls.get(writer):
                self._calls.pop(writer, None)

    def _write_down(self, writer: _Writer) -> None:
        """So that a later registry knows whom to wait for. A folder's exits as soon as its last client is killed."""
        an_id, epoch = writer
        with self._store.write() as txn:
            record = writers.is_id(an_id) and (
                txn.message(Recording, Table.RECORDINGS, an_id) or txn.message(Lesson, Table.LESSONS, an_id)
            )
            if not record:
                raise NotFoundError(f"No recording or lesson has the id {an_id[:200]!r}. Send the whole id.")
            writers.check_epoch(catalogue.label(record), record.cuts, epoch)
            attendance = ATTENDANCE_PRESENT if self._is_held(record) else ATTENDANCE_LEFT
            if record.attendance != attendance:
                record.attendance = attendance
                catalogue.put(txn, record)


def _writer_of(record: Record) -> _Writer:
    return record.id, len(record.cuts)


def _stopping() -> UnavailableError:
    return UnavailableError("The registry is stopping. Call again once it is back.")
