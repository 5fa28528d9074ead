from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from zpdrl.learner.algorithms.cloning import Cloning
from zpdrl.learner.algorithms.q_learning import QLearning
from zpdrl.learner.networks.encoders import OneHot, Picture
from zpdrl.learner.networks.layers import NoisyLinear
from zpdrl.learner.settings import QLearningSettings, resolve

VECTOR = spaces.Box(-1, 1, (2,))


def batch_of(obs, next_obs, action, **columns):
    rows = len(action)
    columns = {"reward": [0] * rows, "discount": [0.5] * rows, "weight": [1] * rows} | columns
    columns.setdefault("imitation", [0] * rows)
    floats = {name: np.array(values, np.float32) for name, values in columns.items()}
    return SimpleNamespace(obs=obs, next_obs=next_obs, action=np.array(action), **floats)


def constant_agent(online, target, kind=QLearning, **settings):
    """An agent whose two networks give these values in every state."""
    agent = kind(QLearningSettings(env="CartPole-v1", **settings), VECTOR, spaces.Discrete(2, start=5))
    for network, values in ((agent.network, online), (agent.target, target)):
        network.advantage.output.weight.data.zero_()
        network.advantage.output.bias.data.copy_(torch.tensor(values).flatten())
    return agent


def learned(agent, batch):
    agent.update(batch, 0)
    return agent.progress(0)["loss"], agent.priorities()


ZEROS = np.zeros((2, 2), np.float32)


@pytest.mark.parametrize(("double", "errors"), [(True, [2, 1]), (False, [5, 4])])
def test_double_q_takes_the_action_from_the_online_network(double, errors):
    agent = constant_agent(online=[1.0, 2.0], target=[10.0, 4.0], double=double)
    loss, got = learned(agent, batch_of(ZEROS, ZEROS, [5, 6], reward=[1, 1]))
    assert got.tolist() == errors
    assert loss == np.mean(np.square(errors))


def test_the_student_loss_weighs_td_errors_and_adds_the_margin_over_the_whole_batch():
    agent = constant_agent(
        [1.0, 2.0], [10.0, 4.0], teacher="t", imitation="margin", margin_weight=0.1, prioritized=True
    )
    batch = batch_of(ZEROS, ZEROS, [5, 5], reward=[1, 1], weight=[0.5, 1], imitation=[1, 0])
    assert learned(agent, batch)[0] == pytest.approx((0.5 * 4 + 4 + 0.1 * 1.8) / 2)


def test_imitation_scales_the_margin_alone():
    agent = constant_agent(
        online=[1.0, 2.0],
        target=[10.0, 4.0],
        teacher="t",
        imitation="margin",
        margin_weight=10,
        margin_decay="0:1,10:0",
    )
    agent.update(batch_of(ZEROS, ZEROS, [5, 5], reward=[1, 1], imitation=[1, 0]), step=5)
    assert agent.progress(0)["loss"] == pytest.approx((4 + 4 + 5 * 1.8) / 2)
    assert agent.progress(0)["loss"] is None


def test_the_student_loss_adds_the_cross_entropy_by_each_rows_imitation():
    agent = constant_agent(online=[2.0, 2.0], target=[4.0, 4.0], teacher="t")
    batch = batch_of(ZEROS, ZEROS, [5, 5], reward=[1, 1], imitation=[0.5, 0])
    assert learned(agent, batch)[0] == pytest.approx((1 + 1 + 0.5 * np.log(2)) / 2)


def test_a_clones_loss_is_the_cross_entropy_whatever_the_rewards():
    agent = constant_agent(online=[0.0, np.log(3.0).item()], target=[4.0, 4.0], kind=Cloning, teacher="t")
    batch = batch_of(ZEROS, ZEROS, [5, 6], reward=[100, -7], imitation=[1, 1])
    assert learned(agent, batch)[0] == pytest.approx(-np.log([1 / 4, 3 / 4]).mean())


@pytest.mark.parametrize(("target", "errors"), [([4.0, 4.5], [3 - 0.25, 2]), ([0.0, 4.5], [3 - 0.5, 2])])
def test_munchausen_takes_a_part_of_the_targets_gap_of_at_most_1_from_a_worse_actions_reward(target, errors):
    agent = constant_agent(online=[0.0, 1.0], target=target, munchausen=0.5)
    # Without the bonus, both targets are 0.75 + 0.5 * 4.5 = 3.
    assert learned(agent, batch_of(ZEROS, ZEROS, [5, 6], reward=[0.75, 0.75]))[1].tolist() == errors


def test_distributional_targets_follow_the_action_with_the_best_mean():
    online = torch.tensor([[0.25, 0.25, 0.5], [0.6, 0.2, 0.2]]).log().tolist()
    agent = constant_agent(online, [[0, -99, -99], [-99, -99, 0]], atoms=3, v_min=-1, v_max=1)
    _, errors = learned(agent, batch_of(ZEROS, ZEROS, [5, 6], discount=[1, 1]))
    assert errors.tolist() == pytest.approx(-np.log([0.25, 0.6]))


def test_the_target_network_moves_only_at_a_sync():
    agent = constant_agent(online=[1.0, 2.0], target=[10.0, 4.0])
    agent.update(batch_of(ZEROS, ZEROS, [5, 6], reward=[1, 1]), 0)
    assert agent.target.advantage.output.bias.tolist() == [10, 4]
    agent.sync()
    torch.testing.assert_close(agent.state_dict()["target"], agent.weights())


def test_a_moving_average_target_follows_each_update_and_ignores_a_sync():
    agent = constant_agent(online=[2.0, 4.0], target=[10.0, 0.0], target_rate=0.25, learning_rate=1e-12)
    agent.update(batch_of(ZEROS, ZEROS, [5, 6]), 0)
    agent.sync()
    assert agent.target.advantage.output.bias.tolist() == [8, 1]


def test_a_moving_average_in_bf16_keeps_steps_below_its_precision_also_across_a_checkpoint():
    settings = QLearningSettings(env="CartPole-v1", precision="bf16", target_rate=1e-3, learning_rate=1e-12)
    agent, resumed = (QLearning(settings, VECTOR, spaces.Discrete(2)) for _ in range(2))
    state = agent.state_dict()
    name = next(name for name, weight in agent.target.named_parameters() if weight.dtype == torch.bfloat16)
    state["online"][name].fill_(2)
    state["target"][name].fill_(1)
    for learner in (agent, resumed):
        learner.load_state_dict(state)
        for _ in range(3):
            learner.update(batch_of(ZEROS, ZEROS, [0, 1]), 0)
        state = learner.state_dict()
    assert state["target"][name].flatten()[0].item() == pytest.approx(2 - 0.999**6)
    assert resumed.target.get_parameter(name).flatten()[0].item() == 1 + 2**-7  # the next bf16 after 1


def test_actions_count_from_the_spaces_start():
    agent, rng = constant_agent([1.0, 2.0], [0.0, 0.0], warmup=0, epsilon="0:0.5,10:0"), np.random.default_rng(0)
    obs = np.zeros((1000, 2), np.float32)
    assert set(agent.act(obs, 10, rng)) == {6}
    assert np.mean(agent.act(obs, 0, rng) == 5) == pytest.approx(0.25, abs=0.04)


def test_dueling_heads_add_centred_advantages_to_the_value():
    agent = constant_agent(online=[1.0, 3.0], target=[0.0, 0.0], dueling=True)
    agent.network.value.output.weight.data.zero_()
    agent.network.value.output.bias.data.fill_(10)
    assert agent.network([torch.zeros(1, 2)]).tolist() == [[9, 11]]


@pytest.mark.parametrize("size", [4, 1024])
def test_a_noisy_layer_equals_its_noisy_matrix_and_has_no_noise_in_evaluation(size):
    layer, x = NoisyLinear(size, size + 1, torch.Generator().manual_seed(1)), torch.rand(3, size)
    normal, sigma = torch.randn(2 * size + 1, generator=torch.Generator().manual_seed(1)), 0.5 / size**0.5
    inputs, outputs = (normal.sign() * normal.abs().sqrt()).split([size, size + 1])
    weight, bias = layer.weight + sigma * outputs.outer(inputs), layer.bias + sigma * outputs
    torch.testing.assert_close(layer(x), x @ weight.T + bias)
    torch.testing.assert_close(layer.eval()(x), x @ layer.weight.T + layer.bias)


def test_one_hot_gives_each_variable_its_own_columns():
    assert OneHot([2, 3], [0, -1]).input(torch.tensor([[1, -1]]), torch.float32).tolist() == [[0, 1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("shape", "seen_as"),
    [((4, 84, 84), (4, 84, 84)), ((40, 50, 3), (3, 40, 50)), ((40, 50), (1, 40, 50)), ((2, 40, 50, 3), (6, 40, 50))],
)
def test_pictures_may_have_their_channels_anywhere(shape, seen_as):
    picture = Picture(spaces.Box(0, 255, shape, np.uint8), padded=False)
    assert picture.shape == seen_as
    assert picture(picture.input(torch.zeros(2, *shape, dtype=torch.uint8), torch.float32)).shape == (2, picture.size)


@pytest.mark.parametrize(("padded", "features"), [(False, 3136), (True, 7744)])
def test_atari_gets_the_nature_network_or_dopamines(padded, features):
    assert Picture(spaces.Box(0, 255, (4, 84, 84), np.uint8), padded).size == features


@pytest.mark.parametrize("agent", ["ddqn", "rainbow"])
def test_bf16_gives_fp32_values_close_to_the_exact_ones(agent):
    space = spaces.Dict(frames=spaces.Box(0, 255, (4, 36, 36), np.uint8), room=spaces.MultiDiscrete([2, 3]), at=VECTOR)
    rows = batch_space(space, 4)
    rows.seed(0)
    batch = batch_of(rows.sample(), rows.sample(), [0, 1, 2, 0], reward=[1, 0, -1, 0])
    errors = {}
    for precision in ("bf16", "fp32"):
        learner = QLearning(resolve({"env": "Pong", "agent": agent, "precision": precision}), space, spaces.Discrete(3))
        errors[precision] = learned(learner, batch)[1]
    torch.testing.assert_close(errors["bf16"], errors["fp32"], atol=0.01, rtol=0)
