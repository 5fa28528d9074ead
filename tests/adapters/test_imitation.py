from math import log

import numpy as np
import pytest
import torch
from torch import tensor

from zpdrl.adapters.imitation import imitation_loss

# Their softmax is (1/4, 3/4), (1/2, 1/2) and (1/8, 7/8).
LOGITS = tensor([[1.0, 3.0], [5.0, 5.0], [1.0, 7.0]]).log()


@pytest.mark.parametrize(
    ("action", "imitation"),
    [
        (np.array([0, 1, 0]), np.float32([1, 0.5, 0])),
        (tensor([0, 1, 0], dtype=torch.uint8), tensor([1, 0.5, 0])),
        (tensor([[1, 0], [0, 1], [1, 0]]), tensor([1, 0.5, 0])),
        (tensor([[True, False], [False, True], [True, False]]), tensor([1, 0.5, 0])),
        (tensor([[0], [1], [0]]), tensor([[1], [0.5], [0]])),
    ],
    ids=["arrays", "tensors", "one-hot", "one-hot flags", "columns"],
)
def test_discrete_actions_give_the_weighted_cross_entropy_over_all_rows(action, imitation):
    assert imitation_loss(LOGITS, action, imitation).item() == pytest.approx((log(4) + log(2) / 2) / 3)


def test_the_gradient_is_the_softmax_less_the_action_and_spares_student_rows():
    logits = LOGITS.clone().requires_grad_()
    imitation_loss(logits, tensor([0, 1, 0]), tensor([1, 0.5, 0])).backward()
    np.testing.assert_allclose(3 * logits.grad, [[-0.75, 0.75], [0.25, -0.25], [0, 0]], atol=1e-6)


def test_continuous_actions_give_the_weighted_squared_distance():
    output, action = tensor([[0.0, 0.0], [1.0, 1.0], [9.0, 9.0]]), np.float32([[3, 4], [1, 3], [0, 0]])
    assert imitation_loss(output, action, np.float32([1, 0.5, 0])).item() == pytest.approx((25 + 4 / 2) / 3)


def test_a_column_of_continuous_outputs_does_not_broadcast():
    loss = imitation_loss(tensor([[1.0], [2.0]]), tensor([4.0, 1.0]), tensor([[1.0], [1.0]]))
    assert loss.item() == pytest.approx((9 + 1) / 2)


def test_a_stochastic_teacher_is_fitted_best_by_its_own_probabilities():
    """No action has a majority here, so a margin would be smallest with all values equal."""
    action, logits = tensor([0, 0, 1, 1, 2]), tensor([0.4, 0.4, 0.2, 1e-9]).log().requires_grad_()
    loss = imitation_loss(logits.expand(5, 4), action, torch.ones(5))
    loss.backward()
    assert loss.item() == pytest.approx(-0.8 * log(0.4) - 0.2 * log(0.2))
    assert logits.grad.abs().max() < 1e-6
    assert imitation_loss(torch.zeros(5, 4), action, torch.ones(5)).item() == pytest.approx(log(4))
