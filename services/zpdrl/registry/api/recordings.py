"""The calls of the TeacherRegistry service. Each method is named after its call."""

import time
from collections.abc import Iterator
from itertools import chain, islice

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.experience.encoding.checks import check_episodes
from zpdrl.experience.encoding.packer import Packer
from zpdrl.experience.encoding.plain_tensors import steps_from
from zpdrl.experience.schema.agreement import require_same
from zpdrl.experience.schema.layout import Layout
from zpdrl.experience.schema.rewards import has_scores
from zpdrl.monitoring.logs import log
from zpdrl.registry.api.idle_cache import IdleCache
from zpdrl.registry.api.presence import Presence
from zpdrl.registry.api.progress import as_selection, whole
from zpdrl.registry.storage import catalogue, chunks, snapshots, writers
from zpdrl.registry.storage.catalogue import label
from zpdrl.registry.storage.store import MAX_VALUE_BYTES, Store, Table, Transaction
from zpdrl.teaching import select
from zpdrl.v1 import registry_pb2 as pb
from zpdrl.v1.experience_pb2 import Chunk
from zpdrl.v1.resources_pb2 import IF_RUNNING_FORCE, IF_RUNNING_REFUSE, Lesson, Recording

_PART_BYTES = 1 << 20
_EPISODES_A_PART = 10_000


def check_environment(recording: Recording) -> None:
    environment = recording.environment
    Layout(environment)
    names = {environment.id: environment.game + environment.implementation}
    writers.check_notes(recording.settings, environment.preprocessing, environment.arguments, names)


def resume(txn: Transaction, recording: Recording, epoch: int, steps: int) -> None:
    writers.start_epoch(label(recording), recording.cuts, recording.steps, epoch, steps)
    chunks.cut_back(txn, recording, Layout(recording.environment), steps)
    snapshots.cut_back(txn, recording)
    recording.ClearField("attendance")
    catalogue.save(txn, recording)


class Recordings:
    def __init__(self, store: Store, presence: Presence) -> None:
        self._store, self._presence = store, presence
        # For writers that send plain tensors, by recording and epoch.
        self._packers: IdleCache[tuple[str, int], Packer] = IdleCache()

    def create_recording(self, request: pb.CreateRecordingRequest) -> pb.CreateRecordingResponse:
        writers.check_name(request.name)
        recording = Recording(
            id=writers.new_id(request.id),
            name=request.name,
            environment=request.environment,
            settings=request.settings,
            snapshot_every=request.snapshot_every,
            create_time=time.time(),
            staged=request.staged,
            description=writers.checked_description(request.description),
            tags=writers.checked_tags(request.tags),
        )
        check_environment(recording)
        with self._store.write() as txn:
            if catalogue.is_taken(txn, recording.id):
                earlier = txn.message(Recording, Table.RECORDINGS, recording.id)
                if not earlier or earlier.steps or earlier.name != recording.name:
                    raise writers.id_taken(recording.id)
                return pb.CreateRecordingResponse(recording=earlier)
            self._erase_abandoned(txn)
            catalogue.require_room(txn, Table.RECORDINGS)
            if request.staged:
                txn.put(Table.STAGED, recording.id, 0, b"")
                catalogue.require_free(txn, recording.name)
            else:
                catalogue.take_name(txn, recording)
            catalogue.save(txn, recording)
        log("recording created", id=recording.id, name=recording.name)
        return pb.CreateRecordingResponse(recording=recording)

    def _erase_abandoned(self, txn: Transaction) -> None:
        for an_id in self._presence.abandoned(txn):
            catalogue.erase(txn, an_id)

    def append_steps(self, request: pb.AppendStepsRequest) -> pb.AppendStepsResponse:
        receipt = writers.fingerprint(request)
        stop = request.offset + (request.chunk.count or len(request.steps.reward))
        with self._store.write(adding=request.ByteSize()) as txn:
            recording = catalogue.find_unfinished(txn, request.recording, request.epoch)
            if request.offset == recording.steps:
                self._append(txn, recording, request, stop)
                txn.put(Table.RECEIPTS, recording.id, request.offset, receipt)
                catalogue.save(txn, recording)
            elif bytes(txn.get(Table.RECEIPTS, recording.id, request.offset) or b"") != receipt:
                raise writers.wrong_offset(label(recording), recording.steps, request.offset)
        completed = [snapshot for snapshot in recording.snapshots if request.offset < snapshot.cut_step <= stop]
        return pb.AppendStepsResponse(steps=stop, snapshots=completed)

    def _append(self, txn: Transaction, recording: Recording, request: pb.AppendStepsRequest, stop: int) -> None:
        layout = Layout(recording.environment)
        check_episodes(request.episodes, request.offset, stop)
        if request.HasField("chunk"):
            chunks.check(txn, recording, layout, request.chunk)
            chunks.add(txn, recording, request.chunk)
        else:
            steps = steps_from(layout, request.steps)
            writer = (recording.id, request.epoch)
            packer = self._packers.get(writer)
            # A packer is ahead of the store after a commit that failed.
            if not packer or packer.steps != recording.steps:
                packer = self._packers.put(writer, Packer(layout, recording.steps, recording.frames))
            for step in steps:
                packer.add(step)
                if packer.full or packer.steps == stop:
                    chunks.add(txn, recording, packer.flush())
        if recording.capacity:
            chunks.free_old(txn, recording, layout)
        else:
            snapshots.add_episodes(txn, recording, request.episodes)

    def cut_snapshot(self, request: pb.CutSnapshotRequest) -> pb.CutSnapshotResponse:
        with self._store.write() as txn:
            recording = _named(catalogue.find_unfinished(txn, request.recording, request.epoch))
            if request.remainder:
                snapshot = snapshots.cut_remainder(txn, recording)
            else:
                score = request.score if request.HasField("score") else None
                snapshot = snapshots.cut_by_hand(txn, recording, request.start, request.stop, score)
            catalogue.save(txn, recording)
        return pb.CutSnapshotResponse(snapshot=snapshot)

    def put_weights(self, parts: Iterator[pb.PutWeightsRequest]) -> pb.PutWeightsResponse:
        request, weights = next(parts, pb.PutWeightsRequest()), bytearray()
        if not 0 < request.total_bytes <= MAX_VALUE_BYTES:
            raise InvalidArgumentError(f"The weights have {request.total_bytes} bytes. Send from 1 byte to 256 MiB.")
        for part in chain([request], parts):
            weights += part.data
            if len(weights) > request.total_bytes:
                break
        if len(weights) != request.total_bytes:
            raise InvalidArgumentError(
                f"The parts do not add up to total_bytes, {request.total_bytes}. Send them again."
            )
        with self._store.write(adding=len(weights)) as txn:
            recording = catalogue.find_unfinished(txn, request.recording, request.epoch)
            snapshots.at(recording, request.index).weights_bytes = len(weights)
            txn.put(Table.WEIGHTS, recording.id, request.index, bytes(weights))
            catalogue.save(txn, recording)
        return pb.PutWeightsResponse()

    def get_weights(self, request: pb.GetWeightsRequest) -> Iterator[pb.GetWeightsResponse]:
        with self._store.read() as txn:
            recording = catalogue.find_recording(txn, request.recording)
            if not snapshots.at(recording, request.index).weights_bytes:
                raise NotFoundError(
                    f"Snapshot {request.index} of {label(recording)} has no weights. Record with `weights=`."
                )
            weights = bytes(txn.require(Table.WEIGHTS, recording.id, request.index))
        for start in range(0, len(weights), _PART_BYTES):
            yield pb.GetWeightsResponse(data=weights[start : start + _PART_BYTES])

    def finish_recording(self, request: pb.FinishRecordingRequest) -> pb.FinishRecordingResponse:
        def finish(txn: Transaction) -> Recording:
            recording = _named(catalogue.find_recording(txn, request.recording))
            writers.check_epoch(label(recording), recording.cuts, request.epoch)
            if not recording.finished:
                self._presence.require_stopped(recording, request.if_running, "finishing it would end that for good")
                snapshots.cut_remainder(txn, recording)
                if recording.staged:
                    catalogue.take_name(txn, recording)
                recording.finished = True
                txn.drop(Table.RECEIPTS, recording.id)
                recording.ClearField("attendance")
                catalogue.save(txn, recording)
                self._erase_abandoned(txn)
            return recording

        recording = self._presence.guarded(finish)
        self._packers.drop((recording.id, request.epoch))
        log("recording finished", id=recording.id, name=recording.name, steps=recording.steps)
        return pb.FinishRecordingResponse(recording=recording)

    def resume_recording(self, request: pb.ResumeRecordingRequest) -> pb.ResumeRecordingResponse:
        present = request.present_epoch if request.HasField("present_epoch") else None
        with self._store.write() as txn:
            recording = _named(catalogue.find_unfinished(txn, request.recording, present))
            if request.HasField("environment"):
                require_same(recording.environment, label(recording), request.environment)
            resume(txn, recording, request.epoch, request.steps)
        log("recording resumed", id=recording.id, name=recording.name, steps=recording.steps)
        return pb.ResumeRecordingResponse(recording=recording)

    def update_recording(self, request: pb.UpdateRecordingRequest) -> pb.UpdateRecordingResponse:
        def update(txn: Transaction) -> Recording:
            recording = _named(catalogue.find_recording(txn, request.recording))
            if request.HasField("name") and request.name != recording.name:
                self._presence.require_stopped(recording, request.if_running, "that may still go by the old name")
                catalogue.rename(txn, recording, request.name)
            if request.HasField("description"):
                recording.description = writers.checked_description(request.description)
            recording.tags[:] = writers.checked_tags({*recording.tags, *request.add_tags} - {*request.remove_tags})
            catalogue.put(txn, recording)
            return recording

        recording = self._presence.guarded(update)
        log("recording updated", id=recording.id, name=recording.name)
        return pb.UpdateRecordingResponse(recording=self._shown(recording))

    def get_recording(self, request: pb.GetRecordingRequest) -> pb.GetRecordingResponse:
        with self._store.read() as txn:
            return pb.GetRecordingResponse(recording=self._shown(catalogue.find_recording(txn, request.recording)))

    def list_recordings(self, request: pb.ListRecordingsRequest) -> Iterator[pb.ListRecordingsResponse]:
        with self._store.read() as txn:
            recordings = catalogue.named_recordings(txn)
        for recording in filter(None, recordings.values()):
            yield pb.ListRecordingsResponse(recording=self._shown(recording))
        catalogue.require_undamaged([name for name, recording in recordings.items() if not recording], "teachers")

    def _shown(self, recording: Recording) -> Recording:
        recording.running = self._presence.is_running(recording)
        return recording

    def list_episodes(self, request: pb.ListEpisodesRequest) -> Iterator[pb.ListEpisodesResponse]:
        reference, start = request.recording, 0
        while True:
            with self._store.read() as txn:
                reference = catalogue.find_recording(txn, reference).id
                episodes = list(islice(snapshots.episodes(txn, reference, start), _EPISODES_A_PART))
            if not episodes:
                return
            yield pb.ListEpisodesResponse(episodes=episodes)
            start = episodes[-1].step + 1

    def read_chunks(self, request: pb.ReadChunksRequest) -> Iterator[pb.ReadChunksResponse]:
        with self._store.read() as txn:
            recording = catalogue.find_recording(txn, request.recording)
            start, stop, dictionary_id = request.start, min(request.stop, recording.steps), 0
            # A successor's replay has no steps before its first row.
            if recording.first_step - Layout(recording.environment).reach <= start < recording.first_step:
                start = max(start, next(chunks.headers(txn, recording.id, start), Chunk()).start)
        while start < stop:
            with self._store.read() as txn:
                chunk = chunks.holding(txn, recording.id, start)
                if not chunk or catalogue.find_recording(txn, recording.id).cuts != recording.cuts:
                    raise FailedPreconditionError(f"{label(recording)} no longer holds step {start}. Read it again.")
                chunks.fill(txn, recording.id, chunk, with_dictionary=chunk.dictionary_id != dictionary_id)
                dictionary_id = chunk.dictionary_id
            yield pb.ReadChunksResponse(chunk=chunk)
            start = chunk.start + chunk.count

    def delete_recording(self, request: pb.DeleteRecordingRequest) -> pb.DeleteRecordingResponse:
        def delete(txn: Transaction) -> str:
            an_id = catalogue.recording_id(txn, request.recording)
            recording = catalogue.if_sound(txn, Recording, an_id)
            if recording:
                self._presence.require_stopped(_named(recording), request.if_running, "deleting it would lose that")
            for lesson in catalogue.sound(txn, Lesson, Table.LESSONS):
                if lesson.teacher_id == an_id and request.if_running != IF_RUNNING_FORCE:
                    harm = f"{lesson.teacher_name!r} is teaching open lessons such as this one"
                    self._presence.require_stopped(lesson, IF_RUNNING_REFUSE, harm)
            catalogue.erase(txn, an_id)
            return an_id

        an_id = self._presence.guarded(delete)
        log("recording deleted", id=an_id, name=request.recording)
        return pb.DeleteRecordingResponse()

    def select_teacher(self, request: pb.SelectTeacherRequest) -> pb.SelectTeacherResponse:
        with self._store.read() as txn:
            teacher = catalogue.find_teacher(txn, request.teacher)
        ladder, seed = teacher.snapshots, request.seed if request.HasField("seed") else None
        scores, steps = [each.score for each in ladder], [each.stop - each.start for each in ladder]
        choice = select(scores, request.reward, request.strategy or "zone", seed, steps)
        choice = choice if has_scores(teacher.environment.preprocessing) else whole(ladder)
        return pb.SelectTeacherResponse(selection=as_selection(choice, ladder))


def _named(recording: Recording) -> Recording:
    if recording.capacity:
        raise FailedPreconditionError(f"{label(recording)} is a hosted replay. Resume or delete its lesson instead.")
    return recording
