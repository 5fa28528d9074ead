import numpy as np
import pytest

from zpdrl.experience.sampling.priorities import importance_weights
from zpdrl.experience.sampling.sum_tree import SumTree


@pytest.mark.parametrize("size", [1, 5, 32, 33, 1024, 5000, 70_000])
def test_the_tree_agrees_with_a_running_sum(size):
    rng = np.random.default_rng(size)
    tree, values = SumTree(size), np.zeros(size)
    for _ in range(3):
        ids = rng.permutation(size)[: size // 2 + 1]
        values[ids] = rng.integers(0, 4, len(ids))
        values[ids[0]] = 1
        tree.set(ids, values[ids])
        sums = np.cumsum(values)
        assert tree.total == sums[-1]
        np.testing.assert_array_equal(tree.sum_before(np.arange(size + 1)), [0, *sums])
        masses = np.arange(0, sums[-1], 0.5)
        np.testing.assert_array_equal(tree.find(masses), np.searchsorted(sums, masses, side="right"))
        assert values[tree.find(np.array([tree.total]))] > 0


def test_importance_weights_by_hand():
    # Priorities 1, 4 and 16 have the mean 7.
    np.testing.assert_allclose(importance_weights(7 / np.array([1, 4, 16]), beta=0.5), [1, 0.5, 0.25])
