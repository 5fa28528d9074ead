"""A user's own environment, wrappers, network and algorithm, from files in the working folder."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from zpdrl.learner import load_policy
from zpdrl.learner.runs import CHECKPOINT, read_run
from zpdrl.learner.runs.checkpoint import load_checkpoint
from zpdrl.learner.settings import resolve
from zpdrl.learner.settings.agents import algorithm_class
from zpdrl.learner.signals import StoppedError
from zpdrl.learner.training import train

pytestmark = pytest.mark.filterwarnings("ignore:.*Overriding environment")
ROOT = Path(__file__).parents[2]
QR_DQN = f"{ROOT}/examples/qr_dqn.py:QRDQN"
ENVIRONMENT = """
import gymnasium as gym
import numpy as np

class Signs(gym.Env):
    '''Pays `pay` for naming the sign of the number shown.'''
    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.float32([self.np_random.choice([-1, 1])])
        return self.shown, {}

    def step(self, action):
        reward = self.pay * (action == (self.shown[0] > 0))
        return self.reset()[0], reward, False, False, {}

def make(length=5, **arguments):
    return gym.wrappers.TimeLimit(Signs(**arguments), length)

class Scaled(gym.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward

gym.register("Signs-v0", Signs, max_episode_steps=5)
"""
SHORT = ["--steps=600", "--set=gamma=0.5", "--set=learning_rate=0.01", "--out=run"]
UNTRAINED = ["--steps=8", "--out=run"]
NETWORK = "--set=network=my_net.py:Encoder"


@pytest.fixture(autouse=True)
def files(zpdrl, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    Path("my_env.py").write_text(ENVIRONMENT)
    Path("my_net.py").write_text(blocks("docs/extending.md")[1])


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_an_environment_with_arguments_and_wrappers(zpdrl):
    wrappers = ["--wrapper=my_env.py:Scaled(factor=0.5)", "--wrapper=FrameStackObservation(2)"]
    printed = zpdrl("train", "my_env.py:make", "--env-arg=length=4", "--env-arg=pay=2", *wrappers, *SHORT, "--record=t")
    assert "scores 8.00 over 10 new games" in printed.stdout
    assert load_policy("run").act([[-1], [1]]) == 1
    assert json.loads(zpdrl("eval", "run", "--json", '--set=env_args={"length": 3}').stdout)["score"] == 3
    with pytest.raises(FailedPreconditionError, match="pay: 2 there, 1 here"):
        zpdrl("train", "my_env.py:make", "--env-arg=length=4", *wrappers, "--teacher=t")
    assert "Trained for 700 steps" in zpdrl("train", "--resume", "--out=run", "--steps=700").stdout


def test_code_that_was_typed_or_trusted_is_confirmed_in_that_folder_alone(zpdrl, monkeypatch):
    zpdrl("train", "my_env.py:make", "--wrapper=my_env.py:Scaled(2)", NETWORK, *UNTRAINED, "--record=t")
    assert "over 10 games" in zpdrl("eval", "run").stdout
    assert "over 10 games" in zpdrl("eval", "t").stdout
    zpdrl("train", "my_env.py:make", "--from=run", "--steps=8", "--out=next")
    assert read_run(Path("next")).settings.network == "my_net.py:Encoder"
    with pytest.raises(FailedPreconditionError, match="trust=True"):
        load_policy("run")

    monkeypatch.chdir(shutil.copytree(".", "other", ignore=shutil.ignore_patterns("other")))
    zpdrl("train", "--resume", "--out=run", "--steps=16")  # which types no code
    for command in (["eval", "run"], ["eval", "t"], ["export", "run", "policy.onnx"]):
        with pytest.raises(FailedPreconditionError, match=r"import: my_env\.py:make, my_env\.py:Scaled, my_net"):
            zpdrl(*command)
    with pytest.raises(InvalidArgumentError, match="If you trust it"):
        zpdrl("train", "my_env.py:make", "--from=run", "--steps=8")
    assert zpdrl("eval", "run", "--trust").stdout == zpdrl("eval", "run").stdout


@pytest.mark.parametrize("name", ["my_env.py:make", "my_net.py:Encoder"])
def test_a_policy_that_was_edited_to_name_other_code_is_refused(zpdrl, name):
    zpdrl("train", "my_env.py:make", NETWORK, *UNTRAINED)
    Path("theirs.py").write_text("open('imported', 'w').close()")
    saved = Path("run/policy-last.safetensors")
    saved.write_bytes(saved.read_bytes().replace(name.encode(), b"theirs" + name[6:].encode()))
    with pytest.raises(FailedPreconditionError, match=r"theirs\.py"):
        zpdrl("eval", "run", "--last")
    assert not Path("imported").exists()


def test_where_nothing_can_be_remembered_a_run_trains_and_later_commands_ask(zpdrl, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("my_env.py").absolute()))  # no folder, so even root can't write there
    assert "Trained for 8 steps" in zpdrl("train", "my_env.py:make", *UNTRAINED).stdout
    assert "over 10 games" in zpdrl("eval", "run", "--trust").stdout
    with pytest.raises(FailedPreconditionError, match="pass --trust"):
        zpdrl("eval", "run")


@pytest.mark.parametrize("name", ["my_env:Signs-v0", "my_env.py:Signs"])
def test_a_module_or_a_class_in_the_working_folder(zpdrl, name):
    assert "scores 3.00" in zpdrl("train", name, "--env-arg=max_episode_steps=3", *SHORT).stdout
    assert "scores 3.00" in zpdrl("eval", "run", "--last", f"--set=env={name}").stdout


def test_the_manuals_environment_trains(zpdrl):
    Path("corridor.py").write_text(blocks("docs/extending.md")[0])
    assert "scores 1.00" in zpdrl("train", "corridor.py:make", "--env-arg=length=3", *SHORT).stdout


def test_a_network_with_dropout_batch_statistics_and_frozen_or_unused_weights(zpdrl):
    Path("odd.py").write_text("""
from torch import nn
class Encoder(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.frozen, self.unused = nn.Linear(1, 8).requires_grad_(False), nn.Linear(1, 1)
        self.rest = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.1))
    def forward(self, obs):
        return self.rest(self.frozen(obs))
""")
    command = ["train", "my_env.py:make", "--set=network=odd.py:Encoder", *SHORT[:-1]]
    assert "scores 5.00" in zpdrl(*command, "--out=run").stdout
    zpdrl(*command, "--out=again", "--set=capture=on", "--eval-every=100")
    zpdrl(*command, "--out=untrained", "--warmup=600")
    first, again, untrained = (
        load_policy(each, "last", trust=True).network.state_dict() for each in ("run", "again", "untrained")
    )
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert first["own.module.frozen.weight"].equal(untrained["own.module.frozen.weight"])
    assert first["own.module.rest.0.num_batches_tracked"] == read_run(Path("run")).end["updates"]


def test_the_manuals_network_learns_and_starts_another_run(zpdrl):
    assert "scores 5.00" in zpdrl("train", "my_env.py:make", NETWORK, *SHORT).stdout
    assert "scores 5.00" in zpdrl("train", "my_env.py:make", NETWORK, "--from=run", "--steps=8").stdout


@pytest.mark.parametrize(
    ("words", "error", "message"),
    [
        (["my_env.py:mak"], NotFoundError, "Did you mean 'make'"),
        (["my_env.py:make", "--env-arg=lenght=3"], InvalidArgumentError, "unexpected keyword argument 'lenght'"),
        (["my_env.py:make", "--wrapper=ClipRewards"], NotFoundError, "Did you mean 'ClipReward'"),
        (["my_env.py:make", "--wrapper=ClipReward(low)"], InvalidArgumentError, "plain values"),
        (["my_env.py:make", "--wrapper=my_env.py:Scaled"], InvalidArgumentError, "missing 1 required"),
        (["my_env.py:make", "--set=network=torch.nn:Softmax"], InvalidArgumentError, "must be a torch.nn.Module"),
        (["my_env.py:make", "--agent=my_env.py:Signs"], InvalidArgumentError, "no subclass of"),
        (["my_env.py:make", "--agent=zpdrl.learner.algorithms.base:Algorithm"], InvalidArgumentError, "lacks act, "),
        (["my_env.py:make", f"--agent={QR_DQN}", "--set=quantiles=0"], InvalidArgumentError, "quantiles is '0'"),
        (["my_env.py:make", f"--agent={QR_DQN}", "--set=dueling=true"], InvalidArgumentError, "no setting 'dueling'"),
        (["Pong", "--wrapper=ClipReward(0, 1)"], InvalidArgumentError, "takes no wrapper"),
        (["Pong", "--env-arg=mode=1"], InvalidArgumentError, "does not take"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(zpdrl, words, error, message):
    with pytest.raises(error, match=message):
        zpdrl("train", *words, "--steps=8", "--out=run")
    assert not Path("run").exists()


def test_the_example_algorithm_learns_teaches_is_taught_and_loads(zpdrl):
    agent = ["train", "my_env.py:make", f"--agent={QR_DQN}", "--set=quantiles=4", *SHORT[:-1]]
    assert "scores 5.00" in zpdrl(*agent, "--out=run", "--record=qr").stdout
    assert "scores 5.00" in zpdrl(*agent, "--out=student", "--teacher=qr").stdout
    assert "scores 5.00" in zpdrl("eval", "qr", "--trust").stdout
    assert read_run(Path("run")).settings.quantiles == 4
    assert [load_policy("student", trust=True).act([sign]) for sign in (-1, 1)] == [0, 1]


def test_the_example_algorithm_resumes_with_all_its_state(registry):
    settings = resolve({"env": "CartPole-v1", "agent": QR_DQN, "steps": 400})
    with pytest.raises(StoppedError):
        stop = lambda row: row["step"] == 200 and os.kill(os.getpid(), signal.SIGTERM)  # noqa: E731
        train(settings, registry, Path("run"), on_progress=stop)
    env, saved = gym.make("CartPole-v1"), load_checkpoint(Path("run", CHECKPOINT))[1]
    algorithm = algorithm_class(QR_DQN)(settings, env.observation_space, env.action_space)
    algorithm.load_state_dict(saved)
    assert {each["step"].item() for each in algorithm.optimizer.state.values()} == {50}
    torch.testing.assert_close(algorithm.weights(), load_policy("run", "last", trust=True).network.state_dict())
    assert train(settings, registry, Path("run"), resume=True).end["updates"] == 150


def test_a_study_compares_the_example_algorithm_with_a_built_in_one(zpdrl):
    Path("mine.toml").write_text(f"""
environments = ["CartPole-v1"]
seeds = [1]
settings = {{ steps = 200 }}
arms = {{ ours = {{}}, mine = {{ agent = "{QR_DQN}", quantiles = 4 }} }}
""")
    assert zpdrl("study", "mine.toml", "--out=study", "--jobs=1").stdout.count("finished") == 2
    (mine,) = Path("study/cells").glob("*mine*/run")
    assert read_run(mine).settings.quantiles == 4
