"""The losses, as pure functions with one value per row. `discount` stands for both gamma and termination."""

import torch
from torch import Tensor
from torch.nn import functional

from zpdrl.adapters.margin import large_margin as large_margin

_TEMPERATURE = 0.03  # as in Munchausen DQN


def at(values: Tensor, action: Tensor) -> Tensor:
    """Each row's value, or distribution over atoms, for its action."""
    if values.ndim == 3:
        return values.take_along_dim(action.view(-1, 1, 1), 1).squeeze(1)
    return values.gather(1, action.unsqueeze(1)).squeeze(1)


def q_learning(q: Tensor, next_q: Tensor, reward: Tensor, discount: Tensor, huber: bool) -> tuple[Tensor, Tensor]:
    """The squared or Huber loss of the TD error (Mnih et al., 2015), and the error's size."""
    target = torch.addcmul(reward, discount, next_q)
    loss = functional.huber_loss if huber else functional.mse_loss
    return loss(q, target, reduction="none"), (target - q.detach()).abs_()


def soft_value(q: Tensor) -> Tensor:
    """A state's value under the softmax of its actions' values, with that policy's entropy."""
    top = q.amax(1, keepdim=True)
    return (q - top).div_(_TEMPERATURE).exp_().sum(1).log_().mul_(_TEMPERATURE).add_(top.squeeze(1))


def munchausen_bonus(target_q: Tensor, action: Tensor, alpha: float) -> Tensor:
    """What to add to the reward: a part of the action's scaled log-probability, down to -1 (Vieillard et al., 2020).

    It widens the gaps between actions' values, so that errors change the policy less.
    """
    return (at(target_q, action) - soft_value(target_q)).clamp_(min=-1).mul_(alpha)


def categorical_projection(probabilities: Tensor, support: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """The distribution of reward + discount * Z, with each atom's mass split between its two neighbours."""
    last = len(support) - 1
    moved = torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), support)
    position = ((moved - support[0]) * (last / (support[-1] - support[0]))).clamp_(0, last)
    below = position.floor().clamp_(max=last - 1)
    upper_mass = probabilities * (position - below)
    projected = torch.zeros_like(probabilities).scatter_add_(1, below.long(), probabilities - upper_mass)
    return projected.scatter_add_(1, below.long() + 1, upper_mass)


def categorical_q_learning(
    logits: Tensor, next_logits: Tensor, support: Tensor, reward: Tensor, discount: Tensor
) -> tuple[Tensor, Tensor]:
    """The cross-entropy against the projected target distribution (Bellemare et al., 2017). It is the error too."""
    target = categorical_projection(next_logits.softmax(1), support, reward, discount)
    loss = functional.cross_entropy(logits, target, reduction="none")
    return loss, loss.detach()
