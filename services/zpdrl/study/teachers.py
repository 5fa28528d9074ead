"""Finds a study's teachers in the registry."""

from zpdrl.client import Recording, Registry
from zpdrl.errors import NotFoundError
from zpdrl.learner.settings.stored import experiment, recorded_settings
from zpdrl.study.plan import Cell

# The note of a played teacher that says which cell it is. A cell's name is a digest of all that was played.
CELL_NOTE = "cell"


def find(name_or_id: str | None, registry: Registry) -> Recording | None:
    try:
        return registry.teacher(name_or_id) if name_or_id else None
    except NotFoundError:
        return None


def recording_of(cell: Cell, registry: Registry) -> Recording | None:
    """The one with a teacher cell's name, or else one that was recorded under that name and renamed."""
    named = find(cell.settings.record, registry)
    return named or next((each for each in registry.teachers() if _has_settings_of(cell, each)), None)


def is_trained(cell: Cell, registry: Registry) -> bool:
    """The name alone proves nothing: anyone can take it, or finish a recording halfway."""
    recording = recording_of(cell, registry)
    if not recording or not recording.finished or not _has_settings_of(cell, recording):
        return False
    if cell.played:
        return sum(snapshot.episodes for snapshot in recording.snapshots) >= cell.played.episodes
    return recording.steps >= cell.settings.steps


def has_lost_score(cell: Cell, registry: Registry) -> bool:
    """Whether the cell's teacher has."""
    teacher = find(cell.teacher_id, registry)
    return teacher is not None and teacher.lost_score


def _has_settings_of(cell: Cell, recording: Recording) -> bool:
    if cell.played:
        return recording.settings.get(CELL_NOTE) == cell.teacher_name
    recorded = recorded_settings(recording.settings)
    return recorded is not None and experiment(recorded) in map(experiment, (cell.settings, cell.settings_by_id))
