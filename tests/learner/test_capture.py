"""The captured update equals the eager one. The CUDA cases run wherever there is a GPU."""

import cProfile
import importlib
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from zpdrl.errors import FailedPreconditionError
from zpdrl.learner import load_policy
from zpdrl.learner.acceleration.capture import StaleCaptureError, called_with_arrays
from zpdrl.learner.algorithms.q_learning import QLearning
from zpdrl.learner.settings import QLearningSettings
from zpdrl.learner.settings.agents import BUILT_IN
from zpdrl.learner.settings.resolving import resolve
from zpdrl.learner.training import train

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])

VECTOR = spaces.Box(-1, 1, (3,))
FRAMES = spaces.Box(0, 255, (4, 36, 36), np.uint8)
RAINBOW = {"dueling": True, "noisy": True, "atoms": 5, "prioritized": True}
CASES = {
    "ddqn": (VECTOR, {}),
    "taught": (VECTOR, {"teacher": "t", "l2": 1e-3, "layer_norm": True}),
    "margin": (VECTOR, {"teacher": "t", "imitation": "margin"}),
    "tuned": (
        FRAMES,
        {"teacher": "t", "munchausen": 0.9, "target_rate": 0.1, "weight_decay": 0.1, "precision": "bf16"},
    ),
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
            imitation=rng.random(rows, np.float32).round(),
        )


def agent_for(space, **settings):
    usual = {"env": "CartPole-v1", "hidden": 16, "precision": "fp32", "warmup": 0}
    agent = QLearning(QLearningSettings(**usual | settings), space, spaces.Discrete(3))
    agent.seed(1)
    return agent


def learn(agent, batches, count):
    for _ in range(count):
        agent.update(next(batches), 0)


def trained(space, **settings):
    """Every schedule moves at every step, and the atoms' range widens when the capture has long been replayed."""
    moving = dict.fromkeys(QLearningSettings.SCHEDULES, "0:0.9,8:0.1")
    agent, batches, rng, seen = agent_for(space, **settings | moving), batches_of(space), np.random.default_rng(0), []
    for step in range(8):
        seen.append(agent.act(next(batches).obs, step, rng))
        agent.observe(np.full(4, 500.0 * (step == 5)), np.zeros(4, bool))
        agent.update(next(batches), step)
        seen.append(agent.priorities())
        if step == 4:
            agent.sync()
    return agent.state_dict(), seen, agent.progress(0)


@devices
@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_captured_acting_and_learning_equal_the_eager_ones(case, overlap, device):
    space, settings = CASES[case]
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        eager, captured = (trained(space, **settings, device=device, overlap=overlap, capture=c) for c in ("off", "on"))
    torch.testing.assert_close(captured, eager, **({"atol": 0, "rtol": 0} if device == "cpu" else {}))


@devices
def test_with_overlap_actions_lag_one_round_of_updates(device):
    agent, batches = agent_for(VECTOR, device=device, overlap=True), batches_of(VECTOR)
    for _ in range(3):
        before = agent.weights()
        agent.act(next(batches).obs, 0, np.random.default_rng(0))
        learn(agent, batches, 2)
        torch.testing.assert_close(dict(agent.actor.state_dict()), before, check_device=False)
        assert not agent.weights()["embedding.weight"].equal(before["embedding.weight"])


@needs_gpu
def test_a_captured_update_never_waits_for_the_gpu():
    agent, batches = agent_for(FRAMES, device="cuda", capture="on", overlap=True, teacher="t"), batches_of(FRAMES)
    learn(agent, batches, 6)
    torch.cuda.set_sync_debug_mode("error")
    try:
        learn(agent, batches, 6)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(agent.progress(0)["loss"])


def test_a_function_that_branches_on_a_value_is_refused():
    call = called_with_arrays(lambda x: x[0] + 1 if x[0].sum() > 0 else x[0], torch.device("cpu"), [], capture=True)
    with pytest.raises(FailedPreconditionError, match="can't be captured"):
        call([np.ones(2)]), call([np.ones(2)])


def test_a_profiler_goes_on_after_a_capture():
    call = called_with_arrays(lambda x: x[0] + 1, torch.device("cpu"), [], capture=True)
    with cProfile.Profile() as profile:
        call([np.ones(2)])
        random.getrandbits(1)
    assert any("getrandbits" in str(entry.code) for entry in profile.getstats())


def test_each_shape_has_its_own_capture_and_the_callers_arrays_are_left_alone():
    call = called_with_arrays(lambda x: x[0].add_(1).t() * 2, torch.device("cpu"), [], capture=True)
    for array in (np.full(shape, float(value)) for value in range(5) for shape in ((1, 2), (2, 2))):
        assert call([array]).tolist() == ((array + 1).T * 2).tolist()


@pytest.mark.parametrize("agent", BUILT_IN)
def test_every_built_in_algorithm_trains_the_same_captured_with_every_schedule_moving(registry, tmp_path, agent):
    train(resolve({"env": "CartPole-v1", "steps": 200, "record": "pole", "eval_every": 0}), registry, tmp_path / "t")
    moving = dict.fromkeys(BUILT_IN[agent][0].SCHEDULES, "0:0.9,100%:0.1")
    run = {"env": "CartPole-v1", "agent": agent, "teacher": "pole", "steps": 240, "eval_every": 0} | moving
    variants = {"eager": {"capture": "off"}, "captured": {"capture": "on"}, "still": {"learning_rate_decay": 0.9}}
    eager, captured, still = (
        load_policy(
            train(resolve(run | {"device": "cpu"} | own), registry, tmp_path / name).folder
        ).network.state_dict()
        for name, own in variants.items()
    )
    torch.testing.assert_close(captured, eager, rtol=0, atol=0)
    assert not still["embedding.weight"].equal(eager["embedding.weight"])


RATE = 1.0


class Slotted:
    __slots__ = ("rate",)


class Learner:
    """Each method has one way to depend on Python."""

    default = 1.0

    def __init__(self):
        self.rate, self.calls, self.unrelated, self.total = 1.0, 0, 0, torch.zeros(1, dtype=torch.float64)
        self.options, self.ticks = SimpleNamespace(rates={"actor": 1.0}), itertools.count()
        self.weight = torch.zeros(1, dtype=torch.float64, requires_grad=True)
        self.sgd = torch.optim.SGD([self.weight], lr=1.0)
        self.rates, self.history, self.slotted = np.ones(2), [1.0], Slotted()
        self.slotted.rate = 1.0

    def reads_an_attribute(self, inputs):
        return self.total.add_(inputs[0] * self.rate)

    def reads_deep_within(self, inputs):
        return self.total.add_(inputs[0] * self.options.rates["actor"])

    def reads_a_default_of_its_class(self, inputs):
        return self.total.add_(inputs[0] * self.default)

    def reads_a_slot(self, inputs):
        return self.total.add_(inputs[0] * self.slotted.rate)

    def reads_an_array(self, inputs):
        return self.total.add_(inputs[0] * float(self.rates[0]))

    def reads_a_lists_end(self, inputs):
        return self.total.add_(inputs[0] * self.history[-1])

    def reads_a_global(self, inputs):
        return self.total.add_(inputs[0] * RATE)

    def steps_an_optimizer(self, inputs):
        self.weight.grad = inputs[0]
        self.sgd.step()
        return self.weight

    def delays_an_update(self, inputs):
        self.calls += 1
        return self.total.add_(inputs[0]) if self.calls % 1000 == 0 else self.total

    def counts_with_an_iterator(self, inputs):
        return self.total.add_(inputs[0] * next(self.ticks))

    def draws_a_number(self, inputs):
        return self.total.add_(inputs[0] * torch.tensor(random.random()))

    def branches_on_a_keyword(self, inputs, twice):
        return self.total.add_(inputs[0] * 2 if twice else inputs[0])


def captured(function):
    call = called_with_arrays(function, torch.device("cpu"), [], capture=True)
    return lambda **branches: call([np.ones(1)], **branches).item()


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("reads_an_attribute", lambda own: setattr(own, "rate", 0.5), "rate was 1.0 and is now 0.5"),
        ("reads_an_attribute", lambda own: setattr(own, "total", torch.ones(1)), "total was"),
        ("reads_deep_within", lambda own: own.options.rates.update(actor=0.5), "actor was 1.0"),
        ("reads_a_default_of_its_class", lambda own: setattr(own, "default", 0.5), "default was 1.0"),
        ("reads_a_slot", lambda own: setattr(own.slotted, "rate", 0.5), "rate was 1.0"),
        ("reads_an_array", lambda own: own.rates.fill(0.5), "the array rates has other values"),
        ("reads_a_lists_end", lambda own: own.history.append(0.5), "the length of history was 1 and is now 2"),
        ("reads_an_attribute", lambda own: delattr(own, "rate"), "is gone"),
        ("reads_a_global", lambda _: globals().update(RATE=RATE / 2), "RATE was 1.0"),
        ("steps_an_optimizer", lambda own: own.sgd.param_groups[0].update(lr=0.5), "lr was 1.0"),
    ],
)
def test_a_python_value_that_changes_is_refused_before_any_stale_replay(method, change, message):
    call = captured(getattr(learner := Learner(), method))
    for count in range(1, 11):
        learner.unrelated, learner.rate = count, float("1")
        assert abs(call()) == count
    change(learner)
    with pytest.raises(StaleCaptureError, match=message):
        call()


def test_a_variable_that_a_function_closes_over_is_watched():
    rate = 1.0
    call = captured(lambda inputs: inputs[0] * rate)
    assert [call() for _ in range(5)] == [1] * 5
    rate = 0.5
    with pytest.raises(StaleCaptureError, match="rate was"):
        call()


def test_what_a_first_call_imports_is_not_watched_and_what_it_reads_afterwards_is(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("count = 0\ndef read(): return count\nread()")
    monkeypatch.syspath_prepend(tmp_path)
    learner = Learner()
    call = captured(lambda inputs: importlib.import_module("imported_late") and learner.reads_an_attribute(inputs))
    call()
    importlib.import_module("imported_late").count = 1
    assert call() == 2
    learner.rate = 0.5
    with pytest.raises(StaleCaptureError, match="rate was"):
        call()


@pytest.mark.parametrize("method", ["delays_an_update", "counts_with_an_iterator", "draws_a_number"])
def test_a_function_with_python_state_of_its_own_is_refused_before_its_first_replay(method):
    call = captured(getattr(Learner(), method))
    with pytest.raises(StaleCaptureError):
        call(), call(), call()


def test_each_branch_that_is_a_keyword_has_its_own_capture():
    call = captured(Learner().branches_on_a_keyword)
    assert [call(twice=step % 2 == 1) for step in range(12)][-1] == 6 * 1 + 6 * 2
    with pytest.raises(StaleCaptureError, match="True or False"):
        call(twice=2)
