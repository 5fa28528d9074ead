"""TorchRL: a lesson as a replay buffer, its sync decisions as a target updater, and a DQN loss that imitates."""

from zpdrl.adapters.torchrl.buffer import LessonBuffer
from zpdrl.adapters.torchrl.loss import TaughtDQNLoss
from zpdrl.adapters.torchrl.updater import LessonUpdate

__all__ = ["LessonBuffer", "LessonUpdate", "TaughtDQNLoss"]
