"""The imitation loss, for any PyTorch learner."""

from typing import Any

import torch
from torch import Tensor


def imitation_loss(output: Tensor, action: Any, imitation: Any) -> Tensor:
    """The term to add to a learner's loss: how unlike the teacher it acts, weighted by row and averaged over them.

    `action` and `imitation` are a batch's, as arrays or tensors. With whole-number actions, as indices or one-hot,
    `output` has each row's Q-values or logits, and the loss is their cross-entropy. Unlike a margin, that fits a
    teacher who chooses at random among good actions. With continuous actions, `output` has the actor's own, on the
    same scale, and the loss is the squared distance.
    """
    action = torch.as_tensor(action, device=output.device)
    if action.is_floating_point():
        rows = (output - action.reshape(output.shape)).square().reshape(len(output), -1).sum(1)
    else:
        index = action.long().argmax(1) if action.shape == output.shape else action.long()
        rows = -output.log_softmax(1).gather(1, index.reshape(-1, 1)).squeeze(1)
    # Reshaped because Stable-Baselines3 keeps these as columns, which would broadcast without an error.
    return torch.mean(rows * torch.as_tensor(imitation, device=output.device).reshape(-1))
