"""Adam, AdamW and RMSProp on a network's flat weights, so that clipping and a step are one kernel each."""

from collections.abc import Sequence

import torch
from torch import Tensor

from zpdrl.learner.algorithms.flat_weights import FlatWeights
from zpdrl.learner.settings import QLearningSettings

RMSPROP_DECAY = 0.95


class Optimizer:
    def __init__(self, weights: FlatWeights, settings: QLearningSettings) -> None:
        self._settings, self._weights, self._exact = settings, weights, weights.vector
        self._gradient = torch.zeros_like(self._exact)
        self._gradients = weights.views(self._gradient)
        # A tensor, so that a captured step follows it. The CPU's kernel takes it in full precision, and CUDA's can't.
        self.learning_rate = self._exact.new_tensor(
            settings.learning_rate, dtype=torch.float64 if self._exact.is_cpu else None
        )
        self.state = {
            "mean": torch.zeros_like(self._exact),
            # TensorFlow's RMSProp, which Dopamine uses, starts this average at 1.
            "square": torch.full_like(self._exact, settings.optimizer == "rmsprop"),
            "steps": self._exact.new_zeros(()),
        }

    def step(self, gradients: Sequence[Tensor]) -> None:
        """Descend the gradients, clipped, plus that of l2 times the sum of squared weights."""
        torch._foreach_copy_(self._gradients, list(gradients))
        excess = None
        if self._settings.max_grad_norm:
            excess = self._gradient.dot(self._gradient).sqrt_().div_(self._settings.max_grad_norm).clamp_(min=1)
        self.state["steps"] += 1
        if self._settings.optimizer == "adam":
            self._adam(excess)
        else:
            self._rmsprop(excess)
        self._weights.round()

    def _adam(self, excess: Tensor | None) -> None:
        # The kernel behind torch.optim.Adam(fused=True), whose wrapper costs more than a small network's step.
        kernel = torch._fused_adamw_ if self._settings.weight_decay else torch._fused_adam_
        kernel(
            [self._exact],
            [self._gradient],
            [self.state["mean"]],
            [self.state["square"]],
            [],
            [self.state["steps"]],
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._settings.weight_decay or 2 * self._settings.l2,
            eps=self._settings.optimizer_epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )

    def _rmsprop(self, excess: Tensor | None) -> None:
        """Centred, with epsilon under the root as in Dopamine. torch.optim.RMSprop adds it after the root."""
        gradient = self._gradient if excess is None else self._gradient.div_(excess)
        gradient.add_(self._exact, alpha=2 * self._settings.l2)
        mean = self.state["mean"].lerp_(gradient, 1 - RMSPROP_DECAY)
        square = self.state["square"].mul_(RMSPROP_DECAY).addcmul_(gradient, gradient, value=1 - RMSPROP_DECAY)
        deviation = torch.addcmul(square, mean, mean, value=-1).clamp_(min=0).add_(self._settings.optimizer_epsilon)
        self._exact.addcdiv_(gradient.mul_(self.learning_rate), deviation.sqrt_(), value=-1)
