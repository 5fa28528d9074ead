"""Whether the registry already holds the teacher that a cell would train."""

import json
from dataclasses import asdict

from zpdrl.client import Recording, Registry
from zpdrl.errors import NotFoundError
from zpdrl.learner.settings import experiment
from zpdrl.study.plan import Cell


def recording_of(cell: Cell, registry: Registry) -> Recording | None:
    try:
        return registry.teacher(cell.name)
    except NotFoundError:
        return None


def is_trained(cell: Cell, registry: Registry) -> bool:
    """The name alone proves nothing: anyone can take it, or finish a recording halfway."""
    recording = recording_of(cell, registry)
    if not recording or not recording.finished or recording.steps < cell.settings.steps:
        return False
    return experiment(json.loads(recording.settings.get("learner", "{}"))) == experiment(asdict(cell.settings))


def has_lost_score(teacher: str | None, registry: Registry) -> bool:
    try:
        return teacher is not None and registry.teacher(teacher).lost_score
    except NotFoundError:
        return False
