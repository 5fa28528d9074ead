import copy

import pytest
import torch
from torch import nn

from zpdrl.learner.algorithms.flat_weights import FlatWeights
from zpdrl.learner.algorithms.optimizer import Optimizer
from zpdrl.learner.settings import QLearningSettings


@pytest.mark.parametrize("max_grad_norm", [0.0, 0.01, 1000.0])
@pytest.mark.parametrize(
    ("kind", "decay"), [(torch.optim.Adam, {"l2": 0.25}), (torch.optim.AdamW, {"weight_decay": 0.5})]
)
def test_flat_adam_equals_pytorchs_with_clipping_and_decay(max_grad_norm, kind, decay):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten(), nn.Linear(12, 1)).to(memory_format=torch.channels_last)
    stock = copy.deepcopy(ours)
    settings = QLearningSettings(
        env="", learning_rate=0.01, optimizer_epsilon=1e-3, max_grad_norm=max_grad_norm, **decay
    )
    optimizer = Optimizer(weights := FlatWeights(ours), settings)
    adam = kind(stock.parameters(), lr=0.01, eps=1e-3, weight_decay=0.5)
    for x in torch.randn(5, 4, 2, 3, 3):
        optimizer.step(torch.autograd.grad(ours(x).square().mean(), weights.parameters))
        adam.zero_grad()
        stock(x).square().mean().backward()
        nn.utils.clip_grad_norm_(stock.parameters(), max_grad_norm or torch.inf)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), stock.state_dict(), atol=1e-5, rtol=1e-4)


def one_weight(dtype):
    layer = nn.Linear(1, 1, bias=False, dtype=dtype)
    nn.init.ones_(layer.weight)
    return layer


def test_rmsprop_is_centred_with_epsilon_under_the_root():
    layer = one_weight(torch.float32)
    Optimizer(
        FlatWeights(layer), QLearningSettings(env="", optimizer="rmsprop", learning_rate=0.1, optimizer_epsilon=2.86)
    ).step([torch.tensor([[2.0]])])
    # The mean is 0.1 and the square 0.95 + 0.05 * 4, so the root is of 1.15 - 0.01 + 2.86 = 4.
    assert layer.weight.item() == pytest.approx(1 - 0.1 * 2 / 2)


def test_steps_too_small_for_bf16_still_add_up():
    layer = one_weight(torch.bfloat16)
    optimizer = Optimizer(FlatWeights(layer), QLearningSettings(env="", learning_rate=1e-3))
    for _ in range(125):
        optimizer.step([torch.ones(1, 1, dtype=torch.bfloat16)])
    assert layer.weight.item() == 0.875
