"""The captured update equals the plain one. The CUDA cases run wherever there is a GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from zpdrl.learner.agent import Agent
from zpdrl.learner.capture import called_with_arrays
from zpdrl.learner.settings import Settings

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

VECTOR = spaces.Box(-1, 1, (3,))
FRAMES = spaces.Box(0, 255, (4, 36, 36), np.uint8)
RAINBOW = {"dueling": True, "noisy": True, "atoms": 5, "prioritized": True}
CASES = {
    "ddqn": (VECTOR, {}),
    "taught": (VECTOR, {"teacher": "t", "l2": 1e-3, "layer_norm": True}),
    "dopamine": (FRAMES, {"double": False, "loss": "huber", "optimizer": "rmsprop", "padded": True}),
    "grid": (spaces.Box(0, 1, (5, 5, 2), bool), {"precision": "bf16", "teacher": "t"}),
    "rainbow": (spaces.Dict(frames=FRAMES, room=spaces.MultiDiscrete([2, 3])), RAINBOW | {"precision": "bf16"}),
    "large layer": (spaces.Box(0, 255, (4, 84, 84), np.uint8), {"hidden": 512}),
}


def batches_of(space, rows=4):
    rng, observations = np.random.default_rng(0), batch_space(space, rows)
    observations.seed(0)
    while True:
        reward, discount, weight = rng.random((3, rows), np.float32)
        yield SimpleNamespace(
            obs=observations.sample(),
            next_obs=observations.sample(),
            action=rng.integers(3, size=rows),
            reward=reward,
            discount=discount,
            weight=weight,
            is_teacher=rng.random(rows) < 0.5,
        )


def agent_for(space, **settings):
    agent = Agent(Settings("CartPole-v1", **{"hidden": 16, "precision": "fp32"} | settings), space, spaces.Discrete(3))
    agent.seed_noise(1)
    return agent


def trained(space, **settings):
    agent, batches, rng, seen = agent_for(space, **settings), batches_of(space), np.random.default_rng(0), []
    for tick in range(6):
        seen.append(agent.act(next(batches).obs, 4, 0.0, rng))
        agent.learn([next(batches)])
        seen.append(agent.errors())
        if tick == 3:
            agent.sync()
    return agent.state(), seen, agent.mean_loss()


@devices
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_captured_acting_and_learning_equal_the_plain_ones(case, overlap, device):
    space, settings = CASES[case]
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        plain, captured = (trained(space, **settings, device=device, overlap=overlap, capture=c) for c in ("off", "on"))
    torch.testing.assert_close(captured, plain, **({"atol": 0, "rtol": 0} if device == "cpu" else {}))


@devices
def test_with_overlap_actions_lag_one_round_of_updates(device):
    agent, batches = agent_for(VECTOR, device=device, overlap=True), batches_of(VECTOR)
    for _ in range(3):
        before = agent.weights()
        agent.learn([next(batches), next(batches)])
        torch.testing.assert_close(dict(agent.actor.state_dict()), before, check_device=False)
        assert not agent.weights()["embedding.weight"].equal(before["embedding.weight"])


@needs_gpu
def test_a_captured_update_never_waits_for_the_gpu():
    agent, batches = agent_for(FRAMES, device="cuda", capture="on", overlap=True, teacher="t"), batches_of(FRAMES)
    agent.learn([next(batches) for _ in range(5)])
    torch.cuda.set_sync_debug_mode("error")
    try:
        agent.learn([next(batches) for _ in range(5)])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(agent.mean_loss())


def test_a_function_that_branches_on_a_value_is_refused():
    call = called_with_arrays(lambda x: x[0] + 1 if x[0].sum() > 0 else x[0], torch.device("cpu"), [], capture=True)
    with pytest.raises(RuntimeError, match="can't be captured"):
        call([np.ones(2)])


def test_each_shape_has_its_own_capture_and_the_callers_arrays_are_left_alone():
    call = called_with_arrays(lambda x: x[0].add_(1).t() * 2, torch.device("cpu"), [], capture=True)
    for array in (np.zeros((1, 2)), np.ones((2, 2)), np.full((1, 2), 5.0)):
        assert call([array]).tolist() == ((array + 1).T * 2).tolist()
