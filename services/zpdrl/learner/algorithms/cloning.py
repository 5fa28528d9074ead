"""Behaviour cloning: the baseline that learns the teacher's actions, and nothing from rewards."""

from torch import Tensor

from zpdrl.adapters.imitation import imitation_loss
from zpdrl.learner.algorithms.q_learning import QLearning, Rows


class Cloning(QLearning):
    """It has Q-learning's network and optimizer, so that the two differ only in their loss."""

    def _loss(self, rows: Rows) -> tuple[Tensor, Tensor]:
        logits = self.network.q_values(self.network(self.network.inputs(rows.obs)))
        return imitation_loss(logits, rows.action, rows.imitation), rows.weight
