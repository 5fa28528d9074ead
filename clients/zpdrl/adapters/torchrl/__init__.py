"""TorchRL: a lesson as a replay buffer, and its sync decisions as a target updater."""

from zpdrl.adapters.torchrl.buffer import LessonBuffer
from zpdrl.adapters.torchrl.updater import LessonUpdate

__all__ = ["LessonBuffer", "LessonUpdate"]
