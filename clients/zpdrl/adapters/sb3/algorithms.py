"""The taught algorithms. Each takes the arguments of its namesake, and those of `Student`."""

from typing import Any, Self

import torch
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.utils import polyak_update
from torch.nn import functional

from zpdrl.adapters.imitation import imitation_loss
from zpdrl.adapters.margin import MARGIN, MARGIN_WEIGHT, large_margin
from zpdrl.adapters.sb3.buffer import TaughtSamples
from zpdrl.adapters.sb3.recipe import PLAIN, adopt_recipe
from zpdrl.adapters.sb3.student import File, Student


class TaughtSAC(Student, SAC):
    """SAC on blended batches. It keeps its Polyak averaging."""


class TaughtTD3(Student, TD3):
    """TD3 on blended batches. It keeps its Polyak averaging."""


class TaughtDQN(Student, DQN):
    """DQN that pretrains on its teacher's rows, and imitates them for as long as the lesson says.

    With a teacher, the arguments that are left out have a student's defaults. `margin` or `margin_weight` chooses the
    ZPD paper's way instead: the margin loss throughout, no pretraining, and DQN's own defaults.
    """

    _weighs_rows = True

    def __init__(
        self, *args: Any, margin: float | None = None, margin_weight: float | None = None, **kwargs: Any
    ) -> None:
        self.margin, self.margin_weight = margin, margin_weight
        self._passed, self._has_recipe = [*list(PLAIN)[: len(args)], *kwargs], False
        super().__init__(*args, **kwargs)

    @classmethod
    def load(cls, path: File, *args: Any, **kwargs: Any) -> Self:
        return super().load(path, *args, _passed=list(kwargs), **kwargs)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        optimizer = self.policy.optimizer
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimizer)
        name, weight = "imitation", 1.0
        if self._follows_paper:
            name, weight = "margin", MARGIN_WEIGHT if self.margin_weight is None else self.margin_weight
        totals = torch.zeros(2, device=self.device)
        for _ in range(gradient_steps):
            td, imitation = self._losses(self.replay_buffer.sample(batch_size, self._vec_normalize_env))
            optimizer.zero_grad()
            torch.autograd.backward(td + weight * imitation)
            torch.nn.utils.clip_grad_norm_(self.q_net.parameters(), self.max_grad_norm)
            optimizer.step()
            totals += torch.stack([td, imitation]).detach()
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for key, total in zip(("train/loss", f"train/{name}_loss"), totals.tolist(), strict=True):
            self.logger.record(key, total / gradient_steps)

    def _losses(self, rows: TaughtSamples) -> tuple[torch.Tensor, torch.Tensor]:
        """DQN's own Huber loss, and that of imitation."""
        with torch.no_grad():
            target = rows.rewards + rows.discounts * self.q_net_target(rows.next_observations).amax(1, keepdim=True)
        q_values, actions = self.q_net(rows.observations), rows.actions.long()
        td = (rows.weights * functional.huber_loss(q_values.gather(1, actions), target, reduction="none")).mean()
        if self._follows_paper:
            margin = MARGIN if self.margin is None else self.margin
            return td, large_margin(q_values, actions, rows.imitation, margin).mean()
        return td, imitation_loss(q_values, actions, rows.imitation)

    @property
    def _follows_paper(self) -> bool:
        return self.margin is not None or self.margin_weight is not None

    def _setup_model(self) -> None:
        if self.teacher and not self._follows_paper and not self._has_recipe:
            adopt_recipe(self, self._passed)
            self._has_recipe = True
        super()._setup_model()

    def _lesson_settings(self) -> dict[str, Any]:
        return super()._lesson_settings() | {"sync": f"fixed:{int(self.target_update_interval)}"}

    def _sync_if_due(self) -> None:
        assert self.lesson
        if self.lesson.should_sync():
            polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
            polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)

    def _on_step(self) -> None:
        self._sync_if_due()
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
