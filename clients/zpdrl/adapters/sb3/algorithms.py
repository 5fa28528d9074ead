"""The taught algorithms. Each takes the arguments of its namesake, and those of `Student`."""

from typing import Any

import torch
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional

from zpdrl.adapters.margin import MARGIN, MARGIN_WEIGHT, large_margin
from zpdrl.adapters.sb3.buffer import TaughtSamples
from zpdrl.adapters.sb3.student import Student


class TaughtSAC(Student, SAC):
    """SAC on blended batches. It keeps its Polyak averaging."""


class TaughtTD3(Student, TD3):
    """TD3 on blended batches. It keeps its Polyak averaging."""


class TaughtDQN(Student, DQN):
    """DQN on blended batches, with the margin loss on teacher rows. The registry says when to sync the target."""

    def __init__(self, *args: Any, margin: float = MARGIN, margin_weight: float = MARGIN_WEIGHT, **kwargs: Any) -> None:
        self.margin, self.margin_weight = margin, margin_weight
        super().__init__(*args, **kwargs)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        optimizer = self.policy.optimizer
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimizer)
        totals = torch.zeros(2, device=self.device)
        for _ in range(gradient_steps):
            td, margin = self._losses(self.replay_buffer.sample(batch_size, self._vec_normalize_env))
            optimizer.zero_grad()
            torch.autograd.backward(td + self.margin_weight * margin)
            torch.nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
            optimizer.step()
            totals += torch.stack([td, margin]).detach()
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, total in zip(("train/loss", "train/margin_loss"), totals.tolist(), strict=True):
            self.logger.record(name, total / gradient_steps)

    def _losses(self, rows: TaughtSamples) -> tuple[torch.Tensor, torch.Tensor]:
        """DQN's own Huber loss, and the margin loss."""
        with torch.no_grad():
            target = rows.rewards + rows.discounts * self.q_net_target(rows.next_observations).amax(1, keepdim=True)
        q_values = self.q_net(rows.observations)
        td = functional.huber_loss(q_values.gather(1, rows.actions.long()), target)
        return td, large_margin(q_values, rows.actions, rows.is_teacher, self.margin).mean()

    def _lesson_settings(self) -> dict[str, Any]:
        return super()._lesson_settings() | {"sync": f"fixed:{int(self.target_update_interval)}"}

    def _on_step(self) -> None:
        assert self.lesson
        if self.lesson.should_sync():
            polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
            polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
