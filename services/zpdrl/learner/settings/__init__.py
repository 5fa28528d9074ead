"""Every setting of a run, and how a few overrides become all of them. Nothing here needs torch."""

from zpdrl.learner.settings.q_learning import QLearningSettings
from zpdrl.learner.settings.resolving import resolve
from zpdrl.learner.settings.run import Settings

__all__ = ["QLearningSettings", "Settings", "resolve"]
