"""The large-margin imitation loss, for any PyTorch Q-learner."""

import torch
from torch import Tensor

MARGIN = 0.8
MARGIN_WEIGHT = 0.1


def large_margin(q_values: Tensor, action: Tensor, is_teacher: Tensor, margin: float = MARGIN) -> Tensor:
    """For each row, how far the teacher's action is from leading all others by `margin`. Zero on student rows.

    `q_values` is (rows, actions), and `action` holds indices or is one-hot. The paper adds `MARGIN_WEIGHT` times the
    mean over all rows to the TD loss.
    """
    if action.shape == q_values.shape:
        action = action.long().argmax(1)
    # Reshaped because Stable-Baselines3 keeps these as columns, which would broadcast without an error.
    chosen = action.reshape(-1, 1).long()
    margins = torch.full_like(q_values, margin).scatter_(1, chosen, 0.0)
    return ((q_values + margins).max(1).values - q_values.gather(1, chosen).squeeze(1)) * is_teacher.reshape(-1)
