"""The faster forms of a layer against PyTorch's stock ones."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.nn import functional

from zpdrl.learner.networks.encoders import Picture, SmallGrid, encoder_for
from zpdrl.learner.networks.layers import linear


def assert_same_values_and_gradients(fast, stock, *shapes):
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randint(-3, 4, shape, generator=generator).float() for shape in shapes]
    inputs = [(x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x).requires_grad_() for x in inputs]
    ours, theirs = fast(*inputs), stock(*inputs)
    upstream = torch.randint(-3, 4, theirs.shape, generator=generator).float()
    # Small whole numbers sum exactly in any order.
    assert torch.equal(ours, theirs)
    assert all(map(torch.equal, *(torch.autograd.grad(y, inputs, upstream) for y in (ours, theirs))))


@pytest.mark.parametrize("rows", [1, 32])
def test_a_large_linear_layer(rows):
    assert_same_values_and_gradients(linear, functional.linear, (rows, 3136), (512, 3136), (512,))


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(
    "space",
    [spaces.Box(0, 1, (10, 10, 4), bool), spaces.Box(0, 4, (2, 5, 7), np.uint8), spaces.Box(-1, 1, (3, 3, 1))],
    ids=str,
)
def test_a_small_grid_has_a_convolutions_features_in_their_order(space, rows, padded):
    fast, stock = encoder_for(space, padded), Picture(space, padded)
    assert isinstance(fast, SmallGrid)
    grids = torch.from_numpy(np.random.default_rng(0).integers(3, size=(rows, *space.shape)).astype(space.dtype))

    def with_weights(encoder):
        inputs, names = encoder.input(grids, torch.float32), list(encoder.state_dict())
        return lambda *weights: torch.func.functional_call(encoder, dict(zip(names, weights, strict=True)), inputs)

    assert_same_values_and_gradients(with_weights(fast), with_weights(stock), *(p.shape for p in stock.parameters()))


@pytest.mark.parametrize("shape", [(3, 2, 9), (9, 2, 3), (40, 2, 50), (36, 10, 40), (40, 3, 40, 2)])
def test_a_box_with_a_thin_middle_gets_an_encoder_that_fits(shape):
    encoder = encoder_for(spaces.Box(0, 1, shape), padded=False)
    assert encoder(encoder.input(torch.zeros(2, *shape), torch.float32)).shape == (2, encoder.size)
