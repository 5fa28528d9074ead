import io
import tracemalloc
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env

from tests.adapters.sb3.spying import VecSpy, assert_samples_exact, tiny
from tests.spaces import Sampling
from zpdrl.adapters.data import import_teacher
from zpdrl.adapters.sb3 import RecordTeacher, TaughtDQN, TaughtSAC, TaughtTD3
from zpdrl.client import connect
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError


class Echo(gym.Env):
    """One step, which pays for naming the target. With `pays=0`, only imitation can tell what that is."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, continuous=False, pays=1):
        self.action_space = spaces.Box(0, 10, (1,), np.float32) if continuous else spaces.Discrete(8)
        self.pays = pays

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), -self.pays * abs(np.ravel(action)[0] - 7.0), True, False, {}


def import_unpaid_echo(registry, actions):
    obs, ended = np.ones((len(actions), 1), np.float32), np.ones(len(actions), bool)
    steps = {"observations": obs, "actions": actions, "next_observations": obs, "terminals": ended}
    import_teacher(registry, steps, "teacher", time_limit=0, preprocessing={"reward": "none"})


def record_echo(registry, env, actions):
    with registry.recorder("teacher", env) as recorder:
        for action in actions:
            recorder.observe(env.reset()[0], action, *(env.step(action)[i] for i in (1, 0, 2, 3)))


# Few batches for pretraining, since these tests are not about learning.
BRIEF = {"lesson_kwargs": {"pretrain": 5}}


def cartpoles(lanes=2):
    return VecSpy(make_vec_env("CartPole-v1", lanes, seed=0))


@pytest.fixture
def teacher(registry):
    DQN("MlpPolicy", env := cartpoles(), learning_starts=999, **tiny()).learn(200, RecordTeacher("teacher", registry))
    return env


def test_the_margin_loss_makes_dqn_follow_a_teacher_that_earns_nothing(registry):
    record_echo(registry, Echo(pays=0), [5] * 20)
    settings = {"teacher": "teacher", "registry": registry, "learning_rate": 0.02, "seed": 0, **tiny()}
    leads = []
    for weight in (1.0, 0.0):
        model = TaughtDQN("MlpPolicy", Echo(pays=0), margin_weight=weight, **settings).learn(400)
        q = model.q_net(torch.ones(1, 1))[0].tolist()
        leads.append(q.pop(5) - max(q))
    assert leads[0] > 0.7 and leads[1] < 0.1


def test_dqn_pretrains_once_and_follows_its_teacher_from_the_first_step(registry):
    record_echo(registry, Echo(pays=0), [5] * 20)
    taught = {"teacher": "teacher", "registry": registry, "lesson_kwargs": {"pretrain": 110}}
    model = TaughtDQN("MlpPolicy", env := VecSpy(make_vec_env(lambda: Echo(pays=0))), seed=0, **taught)
    synced = []
    model.learn(8, lambda *_: synced.append(model.q_net_target.q_net[-1].bias.equal(model.q_net.q_net[-1].bias)) or 1)
    assert [step.action for step in env.log] == [5] * 8
    assert synced == [True] * 4 + [False] * 4
    model.save(file := io.BytesIO())
    assert TaughtDQN.load(file, Echo(pays=0), registry=registry).learn(8)._n_updates == 110 + 4


def test_dqn_stops_imitating_when_the_lesson_says(registry):
    record_echo(registry, Echo(pays=0), [5] * 20)
    lesson = {"pretrain": 5, "anneal_steps": 100, "report_every": 10, "share_floor": 0.5}
    model = TaughtDQN("MlpPolicy", Echo(pays=0), teacher="teacher", registry=registry, lesson_kwargs=lesson)
    assert model.learn(8).logger.name_to_value["train/imitation_loss"] > 0
    assert model.learn(200).logger.name_to_value["train/imitation_loss"] == model.lesson.imitation == 0


def test_dqn_only_imitates_a_teacher_that_has_no_rewards(registry):
    import_unpaid_echo(registry, np.full(20, 5))
    lesson = {"pretrain": 5, "share": 1}
    model = TaughtDQN("MlpPolicy", Echo(), teacher="teacher", registry=registry, lesson_kwargs=lesson)
    logged = model.learn(4).logger.name_to_value
    assert logged["train/loss"] == 0 < logged["train/imitation_loss"]


@pytest.mark.parametrize("kind", [TaughtSAC, TaughtTD3])
def test_actor_critics_refuse_a_teacher_that_has_no_rewards(registry, kind):
    import_unpaid_echo(registry, np.full((20, 1), 0.5, np.float32))
    with pytest.raises(FailedPreconditionError, match=f"no rewards, and {kind.__name__} learns from rewards alone"):
        kind("MlpPolicy", Echo(True), teacher="teacher", registry=registry, learning_starts=0, **tiny()).learn(2)


def arguments_of(model):
    exploration = model.exploration_schedule(1), model.exploration_schedule(0)
    rate = model.policy.optimizer.param_groups[0]["lr"]
    return rate, model.batch_size, model.learning_starts, model.n_steps, model.target_update_interval, exploration


STUDENTS, DQNS = (4e-3, 128, 0, 3, 100, (0.01, 0.01)), (1e-4, 32, 100, 1, 10_000, (1, 0.05))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"teacher": "any"}, STUDENTS),
        ({"teacher": "any", "n_steps": 1, "exploration_final_eps": 0.05}, (4e-3, 128, 0, 1, 100, (0.05, 0.05))),
        ({"teacher": "any", "margin": 0.8}, DQNS),
        ({}, DQNS),
    ],
    ids=["student", "passed", "margin", "untaught"],
)
def test_a_student_has_its_own_defaults_for_what_is_not_passed(given, expected):
    model = TaughtDQN("MlpPolicy", "CartPole-v1", **given)
    model.save(file := io.BytesIO())
    assert arguments_of(model) == arguments_of(TaughtDQN.load(file)) == expected


def test_arguments_by_position_count_as_passed_and_pictures_have_other_defaults():
    assert TaughtDQN("MlpPolicy", "CartPole-v1", 1e-4, teacher="any").learning_rate == 1e-4
    pictures = Sampling(spaces.Box(0, 255, (40, 40, 3), np.uint8), spaces.Discrete(2))
    assert arguments_of(TaughtDQN("MlpPolicy", pictures, teacher="any"))[:5] == (2.5e-4, 32, 0, 3, 1000)


@pytest.mark.parametrize(("kind", "given"), [(TaughtDQN, {"margin": 0.8}), (TaughtSAC, {}), (TaughtTD3, {})])
def test_without_the_imitation_loss_there_is_no_pretraining_and_the_papers_fading(registry, kind, given):
    record_echo(registry, env := Echo(kind is not TaughtDQN), [env.action_space.sample()] * 20)
    model = kind("MlpPolicy", env, teacher="teacher", registry=registry, **given, **tiny()).learn(4)
    assert (model._n_updates, registry.lesson_summary(model.lesson.id).settings["fading"]) == (0, "paper")


@pytest.mark.parametrize("kind", [TaughtSAC, TaughtTD3])
def test_actor_critics_learn_from_teacher_rows_alone(registry, kind):
    record_echo(registry, Echo(continuous=True), np.linspace([0], [10], 50, dtype=np.float32))
    settings = {"learning_rate": 0.01, "batch_size": 64, "seed": 0, "policy_kwargs": {"net_arch": [32]}}
    taught = {"teacher": "teacher", "registry": registry, "lesson_kwargs": {"share": 1}}
    model = kind("MlpPolicy", Echo(continuous=True), learning_starts=0, gradient_steps=30, **settings, **taught).learn(
        9
    )
    assert model.predict(np.ones(1), deterministic=True)[0][0] == pytest.approx(7, abs=0.7)


@pytest.mark.parametrize(
    ("lesson", "expected"), [({}, [30, 60, 90, 120]), ({"sync": "adaptive-paper:20"}, [])], ids=["default", "held"]
)
def test_the_target_follows_the_registrys_decisions(registry, lesson, expected):
    settings = {"learning_starts": 0, "train_freq": 1, "target_update_interval": 30, **tiny()}
    model = TaughtDQN("MlpPolicy", cartpoles(), registry=registry, lesson_kwargs=lesson, **settings)
    seen = []
    model.learn(124, lambda *_: seen.append(model.q_net_target.q_net[-1].bias.sum().item()) or True)
    # CartPole's reward is constant, so the paper's rule never syncs.
    assert [2 * (tick + 1) for tick in np.flatnonzero(np.diff(seen))] == expected
    assert [event.step for event in model.lesson.history() if event.kind == "sync"] == expected


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_a_checkpoint_resumes_the_lesson_with_its_replay(registry, teacher, tmp_path, replay):
    lesson = {"replay": replay, "min_episodes": 999, "pretrain": 5}
    taught = {"teacher": "teacher", "registry": registry, "lesson_kwargs": lesson}
    first = TaughtDQN("MlpPolicy", before := cartpoles(), n_steps=1, **taught)
    with pytest.warns(UserWarning, match="keeps its replay in the file"):
        first.learn(160, CheckpointCallback(50, tmp_path, "model", save_replay_buffer=True))

    second = TaughtDQN.load(tmp_path / "model_100_steps", after := cartpoles(), registry=registry)
    first.learn(400, reset_num_timesteps=False)  # Loading alone fences nothing.
    second.learn(40, reset_num_timesteps=False)
    assert (second.lesson.id, second.lesson.steps) == (first.lesson.id, 140)
    rows = assert_samples_exact(second, teacher.log, before.log[:100] + after.log)
    assert rows.keys[~rows.is_teacher].min() < 100 < rows.keys.max()


def test_a_saved_model_needs_no_registry_to_act_and_loads_as_a_plain_one(registry, address, teacher):
    model = TaughtDQN("MlpPolicy", cartpoles(), teacher="teacher", registry=address, margin=0.3).learn(120)
    model.save(file := io.BytesIO())
    assert b"grpc" not in zipfile.ZipFile(file).read("data")
    for kind in (DQN, TaughtDQN):
        loaded = kind.load(file)
        assert loaded.q_net(torch.ones(1, 4)).equal(model.q_net(torch.ones(1, 4)))
    assert (loaded.margin, loaded.registry, loaded.lesson) == (0.3, address, None)

    with pytest.raises(FailedPreconditionError, match="lanes: 2 there, 1 here"):
        TaughtDQN.load(file, cartpoles(1)).learn(4)
    assert TaughtDQN.load(file, cartpoles(1), resume=False).learn(4).lesson.steps == 4
    model.save(bare := io.BytesIO(), exclude=["lesson"])
    assert TaughtDQN.load(bare, cartpoles()).learn(8).lesson.steps == 8


def test_a_model_saved_after_its_connection_has_closed_keeps_its_lesson(address):
    with connect(address) as registry:
        model = TaughtDQN("MlpPolicy", cartpoles(), registry=registry, **tiny()).learn(120)
    model.save(file := io.BytesIO())
    with connect(address) as registry:
        resumed = TaughtDQN.load(file, cartpoles(), registry=registry).learn(8, reset_num_timesteps=False)
        assert (resumed.lesson.id, resumed.lesson.steps) == (model.lesson.id, 128)


def test_the_weights_are_saved_even_if_the_lesson_was_deleted(address):
    with connect(address) as registry:
        model = TaughtDQN("MlpPolicy", cartpoles(), registry=registry, **tiny()).learn(120)
        registry.delete_lesson(model.lesson.id)
        with pytest.warns(UserWarning, match="saved without its lesson"):
            model.save(file := io.BytesIO())
    assert TaughtDQN.load(file).q_net(torch.ones(1, 4)).equal(model.q_net(torch.ones(1, 4)))


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_finished_model_still_saves_and_closes(registry, is_closed):
    model = TaughtDQN("MlpPolicy", cartpoles(), registry=registry, **tiny()).learn(20)
    if is_closed:
        model.close()
    model.finish()
    model.save(file := io.BytesIO())
    model.close()
    assert [lesson.finished for lesson in registry.lessons()] == [True]
    assert TaughtDQN.load(file).q_net(torch.ones(1, 4)).equal(model.q_net(torch.ones(1, 4)))


def test_saving_does_not_copy_the_replay(registry, tmp_path):
    noise = Sampling(spaces.Box(0, 255, (8192,), np.uint8), spaces.Discrete(2))
    model = TaughtDQN("MlpPolicy", noise, registry=registry, learning_starts=9999, policy_kwargs={"net_arch": []})
    model.learn(1000)
    tracemalloc.start()
    model.save(tmp_path / "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "model.zip").stat().st_size / 3


def test_a_plain_scripts_float_interval_and_memory_option_carry_over(registry):
    plain = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    model = TaughtDQN("MlpPolicy", cartpoles(), registry=registry, target_update_interval=1e1, **plain)
    assert [event.step for event in model.learn(16).learn(16).lesson.history()] == [10, 20, 30]


def test_a_plain_model_becomes_a_student(registry, teacher):
    DQN("MlpPolicy", cartpoles(), batch_size=7, **tiny()).save(file := io.BytesIO())
    model = TaughtDQN.load(file, cartpoles(), teacher="teacher", registry=registry, n_steps=1, **BRIEF).learn(8)
    assert arguments_of(model) == (4e-3, 7, 0, 1, 100, (0.01, 0.01))
    assert model.replay_buffer.sample(10).is_teacher.sum() == 5


def test_a_closed_model_goes_on_and_a_new_environment_is_checked(registry, teacher):
    model = TaughtDQN("MlpPolicy", cartpoles(), teacher="teacher", registry=registry, **BRIEF).learn(8)
    assert [(lesson.steps, lesson.open) for lesson in registry.lessons()] == [(8, False)]
    model.close()
    assert model.learn(8).lesson.steps == 16
    model.set_env(make_vec_env("CartPole-v1", 2, wrapper_class=lambda env: gym.wrappers.ClipReward(env, 0, 0.5)))
    with pytest.raises(FailedPreconditionError, match=r"reward: raw there, clipped to 0\.\.0\.5 here"):
        model.learn(8)


def test_a_buffer_class_is_refused():
    with pytest.raises(InvalidArgumentError, match="Leave out replay_buffer_class"):
        TaughtDQN("MlpPolicy", "CartPole-v1", replay_buffer_class=HerReplayBuffer)


def test_recording_over_several_calls_keeps_the_policys_weights(registry):
    model = PPO("MlpPolicy", cartpoles(), n_steps=32, n_epochs=1, **tiny())
    recording = RecordTeacher("ppo", registry, finish=False, snapshot_every=100)
    model.learn(128, recording).learn(128, recording, reset_num_timesteps=False)
    assert (registry.teacher("ppo").steps, registry.teacher("ppo").finished) == (256, False)
    recording.finish()
    last = registry.weights("ppo", len(registry.snapshots("ppo")) - 1)
    assert np.array_equal(last["action_net.weight"], model.policy.action_net.weight.detach())
    with pytest.raises(AlreadyExistsError):
        model.learn(64, RecordTeacher("ppo", registry))


def test_a_crash_leaves_the_recording_unfinished(registry):
    with pytest.raises(ZeroDivisionError):
        DQN("MlpPolicy", cartpoles(), learning_rate=lambda left: 1 / (left == 1)).learn(
            200, RecordTeacher("x", registry)
        )
    assert not registry.teacher("x").finished
