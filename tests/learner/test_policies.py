"""What a run leaves its user: its best and last policies, and a closing score that is theirs."""

import json
import shutil
import time

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.learner.toys import LENGTH, echo
from tests.spaces import Sampling
from zpdrl.errors import DataLossError, FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.learner import load_policy
from zpdrl.learner.algorithms.q_learning import QLearning
from zpdrl.learner.policies.files import snapshot_policy
from zpdrl.learner.policies.space_formats import space_from_json, space_to_json

BOX = spaces.Box(np.float32([-np.inf, 0]), np.float32([1, np.inf]))
SPACES = {
    "tuple": (spaces.Tuple([spaces.Discrete(3, start=1), BOX]), spaces.Discrete(2, start=5)),
    "text": (spaces.Dict(z=BOX, mission=spaces.Text(4), sort_keys=False), spaces.MultiDiscrete([2, 3])),
    "nested": (spaces.Dict(a=spaces.Dict(b=spaces.MultiBinary(2))), spaces.Box(0, 2, (2,), np.int32)),
    "picture": (spaces.Box(0, 255, (36, 36, 3), np.uint8), spaces.Discrete(3)),
    "grid": (spaces.Box(0, 1, (5, 5, 2), bool), spaces.MultiBinary([1, 2])),
}
for name, pair in SPACES.items():
    gym.register(f"Spaces-{name}-v0", lambda pair=pair: Sampling(*pair))


def score_of(policy, name, games=10):
    env, total = gym.make(name), 0
    for seed in range(games):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(policy.act(obs))
            total, over = total + reward, terminated or truncated
    return total / games


def test_a_policy_needs_neither_its_run_nor_a_registry_nor_its_environments_code(run, tmp_path):
    folder = run(echo("dict", agent="rainbow", epsilon=0, steps=1200)).folder
    shutil.copy(folder / "policy-best.safetensors", tmp_path / "alone.safetensors")
    shutil.rmtree(folder)
    before = torch.get_rng_state()
    policy = load_policy(tmp_path / "alone.safetensors")
    assert score_of(policy, echo("dict")["env"]) == LENGTH
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize("name", SPACES)
def test_a_policy_takes_and_gives_values_as_the_environment_has_them(run, name):
    observations, actions = SPACES[name]
    policy = load_policy(run({"env": f"Spaces-{name}-v0", "steps": 16, "hidden": 8, "threads": 1}).folder)
    assert policy.action_space == actions
    assert all(policy.act(observations.sample()) in actions for _ in range(5))


@pytest.mark.parametrize("space", [*SPACES["tuple"], *SPACES["nested"], *SPACES["grid"], spaces.OneOf([BOX, BOX])])
def test_a_space_is_described_exactly(space):
    assert space_from_json(json.loads(json.dumps(space_to_json(space)))) == space


@pytest.mark.parametrize("obs", [[7], 9, 7.5, None, {"bit": 7}])
def test_an_observation_of_another_kind_is_refused(run, obs):
    with pytest.raises(InvalidArgumentError, match=r"one observation of Discrete\(2, start=7\)"):
        load_policy(run(echo(steps=8)).folder).act(obs)


@pytest.fixture
def forgetful(monkeypatch):
    """From step 500 on, it learns the opposite."""
    update = QLearning.update

    def turning(agent, batch, step):
        batch.reward = 1 - batch.reward if step > 500 else batch.reward
        update(agent, batch, step)

    monkeypatch.setattr(QLearning, "update", turning)


def test_the_best_policy_is_kept_and_the_closing_score_is_its_own(run, forgetful):
    result = run(echo(steps=1000, eval_every=400))
    best, last = load_policy(result.folder), load_policy(result.folder, which="last")
    assert (best.step, score_of(best, echo()["env"]), last.step, score_of(last, echo()["env"])) == (
        400,
        LENGTH,
        1000,
        0,
    )
    assert (result.end["score"], result.end["policy_step"]) == (LENGTH, 400)
    assert result.end["training_score"] < LENGTH - 1


def test_the_last_policy_can_be_the_best_though_no_phase_saw_it(run):
    result = run(echo(steps=600, warmup=500, eval_every=400, update_every=1))
    assert [row["step"] for row in result.evaluations] == [400]
    assert (load_policy(result.folder).step, result.end["score"]) == (600, LENGTH)


def test_the_closing_games_are_new_and_greedy(run):
    at_random = run(echo(eval_every=600, eval_epsilon=1))
    assert at_random.evaluations[-1]["score"] < LENGTH - 1 < at_random.end["score"] == LENGTH
    untrained = run(echo(steps=8, warmup=8, eval_every=8, eval_episodes=60, env="CartPole-v1"), "untrained")
    assert untrained.end["scores"] != untrained.evaluations[-1]["scores"]


class Slow(Sampling):
    """Moves a clock of its own, by a second for each step."""

    now = 0.0

    def __init__(self, length):
        super().__init__(spaces.Discrete(2), spaces.Discrete(2))
        self.length = length

    def step(self, action):
        Slow.now += 1
        obs, reward, *_ = super().step(action)
        return obs, reward, self.count == self.length, False, {}


gym.register("Slow-v0", Slow)


@pytest.mark.parametrize(("length", "phases"), [(1, range(20, 26)), (5, range(4, 9)), (100, [0])])
def test_phases_come_by_default_as_often_as_a_tenth_of_the_time_allows(run, monkeypatch, length, phases):
    monkeypatch.setattr(time, "perf_counter", lambda: Slow.now)
    began, at_the_last_step = Slow.now, []
    settings = {"env": "Slow-v0", "env_args": {"length": length}, "steps": 4000, "warmup": 0, "update_every": 100}
    result = run(settings, on_progress=lambda _: at_the_last_step.append(Slow.now))
    assert len(result.evaluations) in phases
    assert 4000 < at_the_last_step[-1] - began < 4000 * 1.1
    assert result.end["seconds"] == 4000 and result.end["score"] == length


def test_a_wrapper_that_changes_rewards_leaves_the_games_score(run):
    result = run(echo(wrappers=["ClipReward(0, 0.5)"]))
    assert result.end["score"] == result.evaluations[-1]["score"] == LENGTH


def test_a_teachers_snapshot_is_a_policy(run, registry):
    run(echo(record="echo", snapshot_every=100, eval_every=0))
    with pytest.raises(FailedPreconditionError, match=r"names code to import: tests\.learner\.toys"):
        snapshot_policy(registry, "echo", None)
    assert score_of(snapshot_policy(registry, "echo", None, trust=True)[1], echo()["env"]) == LENGTH
    assert score_of(snapshot_policy(registry, "echo", 0, trust=[echo()["env"]])[1], echo()["env"]) < 4


def rewrite(path, change):
    with safe_open(path, "pt") as file:
        facts = json.loads(file.metadata()["zpdrl policy"])
    change(facts)
    save_file(load_file(path), path, {"zpdrl policy": json.dumps(facts)})


@pytest.mark.parametrize("key", ["agent", "network", "env", "strategy"])
@pytest.mark.parametrize("file", ["planted.py", "a (1).py"])
def test_loading_imports_no_code_that_the_file_names(run, tmp_path, key, file):
    (tmp_path / file).write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nclass Thing: pass")
    path = run(echo(steps=8, eval_every=0)).folder / "policy-last.safetensors"
    rewrite(path, lambda facts: facts["settings"].update({key: f"{tmp_path / file}:Thing"}))
    if key in ("agent", "network"):
        with pytest.raises(FailedPreconditionError, match="trust=True"):
            load_policy(path)
        with pytest.raises(InvalidArgumentError, match="If you trust it"):
            run(echo(start_from=str(path)), "next")
    else:
        assert load_policy(path).act(7) in (3, 4)
    assert not (tmp_path / "ran").exists()


def test_what_is_no_policy_is_refused_by_name(run, tmp_path):
    folder = run(echo(steps=8, eval_every=0)).folder
    path = folder / "policy-last.safetensors"
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-9])
    rewrite(path, lambda facts: facts.update(format=2))
    for source, error, message in (
        (tmp_path / "nothing", NotFoundError, "no run or policy"),
        (tmp_path, NotFoundError, "holds no run"),
        (tmp_path / "cut", DataLossError, "damaged"),
        (folder / "checkpoint.safetensors", InvalidArgumentError, "not a zpdrl policy"),
        (folder, FailedPreconditionError, "has format 2"),
    ):
        with pytest.raises(error, match=message):
            load_policy(source)
    with pytest.raises(InvalidArgumentError, match='"best" or "last"'):
        load_policy(folder, "first")
