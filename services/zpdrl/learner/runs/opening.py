"""Opens a run's lesson and recorder from its settings, afresh or from a checkpoint."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import fields
from hashlib import sha256
from typing import Any

from zpdrl.client import Lesson, Recorder, Recording, Registry, Steps
from zpdrl.client.lifecycle.state import load
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError
from zpdrl.learner.algorithms.base import Algorithm
from zpdrl.learner.environments.lanes import Lanes
from zpdrl.learner.networks.tensors import Sections, Weights
from zpdrl.learner.runs import SETTINGS
from zpdrl.learner.runs.checkpoint import ENDED_LESSON, FINAL_LESSON, LESSON, RECORDER, Position, as_state
from zpdrl.learner.runs.ownership import FolderOwner
from zpdrl.learner.settings import Settings
from zpdrl.learner.settings.stored import as_stored
from zpdrl.learner.settings.strategies import load_strategy
from zpdrl.teaching.settings import LessonSettings

State = dict[str, bytes] | None

_PREVIEW_STEPS = 10_000


def open_writers(
    registry: Registry,
    algorithm: Algorithm[Any],
    env: Lanes,
    owner: FolderOwner,
    position: Position,
    saved: Sections,
    resources: ExitStack,
) -> tuple[Lesson | None, Recorder | None]:
    """Both or neither of those that the run needs. One that died after its last step needs no lesson."""
    settings, lesson, recorder = algorithm.settings, None, None
    if ended := as_state(saved.get(ENDED_LESSON)):
        with suppress(NotFoundError, FailedPreconditionError):  # It has been pruned, or a copy of the run is using it.
            registry.finish_lesson(ended["id"].decode())
    with ExitStack() as undo:
        if LESSON in saved or position.step < settings.steps:
            if saved and not saved.keys() & {LESSON, FINAL_LESSON}:
                raise FailedPreconditionError(
                    f"The run in {owner.folder} has not kept its replay, so it can't go further. Start a new run "
                    f"from its weights, with --from {shlex.quote(str(owner.folder))}"
                )
            state = as_state(saved.get(LESSON) or saved.get(FINAL_LESSON))
            lesson = _open_lesson(registry, settings, env, owner, state)
            if LESSON not in saved:  # a new lesson, or an extension's, whose history starts empty
                position.events_written = 0
                undo.callback(registry.delete_lesson, lesson.id)
            undo.callback(lesson.close)
        if settings.record and (RECORDER in saved or not saved):
            recorder = _open_recorder(registry, settings, env, owner, as_state(saved.get(RECORDER)), algorithm.weights)
        undo.pop_all()
    return lesson and resources.enter_context(lesson), recorder and resources.enter_context(recorder)


def finished_recording(registry: Registry, saved: Sections) -> Recording | None:
    """The teacher that a run has made since its last checkpoint. Its recorder is then taken out of `saved`.

    A teacher never changes, so an extended run is not recorded, and goes on even if its teacher has been deleted.
    """
    if LESSON in saved or RECORDER not in saved:
        return None
    recording = None
    with suppress(NotFoundError):
        recording = registry.teacher(load("recorder", as_state(dict(saved[RECORDER])) or {}).header["id"])
        if not recording.finished:
            return None
    del saved[RECORDER]
    return recording


def best_steps(registry: Registry, teacher: Recording) -> Iterator[Steps]:
    """The last steps of a teacher's best snapshot. They are fetched only if they are asked for."""
    best = max(teacher.snapshots, key=lambda snapshot: snapshot.score)
    yield from registry.read(teacher.id, max(best.start, best.stop - _PREVIEW_STEPS), best.stop)


def _open_lesson(registry: Registry, settings: Settings, env: Lanes, owner: FolderOwner, state: State) -> Lesson:
    shared = {field.name: getattr(settings, field.name) for field in fields(LessonSettings)}
    shared["strategy"] = load_strategy(settings.strategy)
    return registry.lesson(
        settings.teacher,
        env,
        **shared,
        allow_different=settings.allow_different,
        priority_exponent=settings.priority_exponent,
        name=re.sub(r"[^A-Za-z0-9]+", "-", owner.folder.resolve().name).strip("-")[:60],
        resume=state,
        guard=owner.check,
    )


def _open_recorder(
    registry: Registry,
    settings: Settings,
    env: Lanes,
    owner: FolderOwner,
    state: State,
    weights: Callable[[], Weights],
) -> Recorder:
    assert settings.record
    folder, even = owner.folder, settings.snapshots == "even"
    run = sha256(f"{folder.resolve()} {(folder / SETTINGS).stat().st_mtime_ns}".encode()).hexdigest()[:16]
    while True:
        try:
            return registry.recorder(
                settings.record,
                env,
                snapshot_every=settings.snapshot_every if even else None,
                weights=weights if even else None,
                settings={"learner": json.dumps(as_stored(settings)), "run": run},
                resume=state,
                guard=owner.check,
            )
        except AlreadyExistsError:
            # An owner that never reached the first checkpoint leaves this run's own empty recording in the way.
            with suppress(NotFoundError):
                left = registry.teacher(settings.record)
                if left.settings.get("run") != run or left.steps:
                    raise
                owner.check()  # after the look-up, and by id, so that a newer owner's is never deleted
                registry.delete(left.id, force=True)
