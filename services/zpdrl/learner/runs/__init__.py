"""A run's folder: choosing and claiming it, its checkpoint and metrics, and reading it back without torch."""

from zpdrl.learner.runs.levels import first_to_reach, moving_average, teacher_level
from zpdrl.learner.runs.reading import CHECKPOINT, METRICS, SETTINGS, Row, Run, read_run, read_settings

__all__ = [
    "CHECKPOINT",
    "METRICS",
    "SETTINGS",
    "Row",
    "Run",
    "first_to_reach",
    "moving_average",
    "read_run",
    "read_settings",
    "teacher_level",
]
