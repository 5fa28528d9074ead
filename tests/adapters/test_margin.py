import pytest
from torch import tensor

from zpdrl.adapters.margin import large_margin


def test_columns_of_actions_and_masks_do_not_broadcast():
    q = tensor([[1.0, 2.0], [3.0, 2.5], [0.0, 9.0]])
    loss = large_margin(q, tensor([[0], [0], [0]]), tensor([[True], [True], [False]]))
    assert loss.tolist() == pytest.approx([1.8, 0.3, 0])


def test_one_hot_actions_count_as_their_indices():
    q = tensor([[1.0, 2.0], [3.0, 2.5]])
    assert large_margin(q, tensor([[1, 0], [0, 1]]), tensor([True, True])).tolist() == pytest.approx([1.8, 1.3])
