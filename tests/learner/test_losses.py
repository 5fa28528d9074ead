import math

import pytest
import torch
from torch import tensor

from zpdrl.learner.algorithms import losses

SUPPORT = tensor([-1.0, 0.0, 1.0])


def test_at_picks_each_rows_action():
    assert losses.at(tensor([[1.0, 2.0], [3.0, 4.0]]), tensor([1, 0])).tolist() == [2, 3]
    assert losses.at(torch.arange(8).view(2, 2, 2), tensor([1, 0])).tolist() == [[2, 3], [4, 5]]


@pytest.mark.parametrize(("huber", "expected"), [(False, [9, 0.25]), (True, [2.5, 0.125])])
def test_q_learning_bootstraps_by_the_discount(huber, expected):
    # The targets are 2 + 0.5 * 4 = 4 and, at a terminal state, 1.
    loss, error = losses.q_learning(tensor([1, 1.5]), tensor([4.0, 99]), tensor([2.0, 1]), tensor([0.5, 0]), huber)
    assert loss.tolist() == expected
    assert error.tolist() == [3, 0.5]


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.25, 0.25, 0.5]),  # mass that lands exactly on an atom stays whole
        (0, 0.5, [0.125, 0.625, 0.25]),
        (0.5, 1, [0.125, 0.25, 0.625]),
        (0.25, 0, [0, 0.75, 0.25]),  # a terminal state leaves only the reward
        (7, 1, [0, 0, 1]),
        (-7, 1, [1, 0, 0]),
    ],
)
def test_the_projection_splits_mass_between_neighbours(reward, discount, expected):
    reward, discount = tensor([[reward], [discount]], dtype=torch.float32)
    assert losses.categorical_projection(tensor([[0.25, 0.25, 0.5]]), SUPPORT, reward, discount).tolist() == [expected]


def test_the_categorical_loss_is_cross_entropy_against_the_projection():
    logits = tensor([[0.25, 0.5, 0.25]]).log()
    loss, _ = losses.categorical_q_learning(logits, torch.zeros(1, 3), SUPPORT, tensor([0.25]), tensor([0.0]))
    assert loss.item() == pytest.approx(0.75 * math.log(2) + 0.25 * math.log(4))


def test_the_margin_pushes_on_teacher_rows_only():
    q = tensor([[1, 2, 0], [3, 1, 0], [1, 2, 0], [0, 0.5, 9]], requires_grad=True)
    loss = losses.large_margin(q, tensor([0, 0, 0, 1]), tensor([True, True, False, False]), margin=0.8)
    assert loss.tolist() == pytest.approx([1.8, 0, 0, 0])
    loss.sum().backward()
    assert q.grad.tolist() == [[-1, 1, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]]
