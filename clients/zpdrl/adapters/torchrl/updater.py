"""A lesson's sync decisions, as a TorchRL target updater."""

from typing import Any

from torch import Tensor
from torchrl.objectives.utils import TargetNetUpdater

from zpdrl.adapters.torchrl.buffer import LessonBuffer


class LessonUpdate(TargetNetUpdater):  # type: ignore[misc]
    """In the place of HardUpdate: `step` copies the online network to the target if the registry has said to."""

    def __init__(self, loss_module: Any, buffer: LessonBuffer) -> None:
        super().__init__(loss_module)
        self._buffer = buffer

    def step(self) -> None:
        if self._buffer.lesson.should_sync():
            super().step()

    def _step(self, p_source: Tensor, p_target: Tensor) -> None:
        p_target.data.copy_(p_source.data)
