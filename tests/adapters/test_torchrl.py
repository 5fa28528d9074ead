from functools import partial

import ale_py  # noqa: F401
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from tensordict.nn import TensorDictModule
from torchrl import envs
from torchrl.checkpoint import Checkpoint
from torchrl.collectors import Collector
from torchrl.data.postprocs import MultiStep
from torchrl.modules import MLP, QValueActor
from torchrl.objectives import DQNLoss
from torchrl.objectives.value import TD0Estimator
from torchrl.trainers.algorithms import DQNTrainer

from tests.counting import Counting, Player, Spy, assert_same, naive_row, record_ladder, stacked
from tests.spaces import Sampling
from zpdrl.adapters.data import import_teacher
from zpdrl.adapters.policies import record_policy
from zpdrl.adapters.torchrl import LessonBuffer, LessonUpdate, TaughtDQNLoss
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError


def record(registry, env, steps):
    spy = Spy(env, log := [])
    with registry.recorder("teacher", spy) as recorder:
        Player(spy).play(recorder, steps)
    return log


def collect(buffer, env, steps, per_batch, shape=lambda batch: batch):
    for batch in Collector(env, None, frames_per_batch=per_batch, total_frames=steps):
        buffer.extend(shape(batch))


def assert_rows_exact(rows, teacher_log, student_log, gamma=0.99, n_step=1, key="observation"):
    """TorchRL's own TD target, with a value of 100, shows the discount that a loss would use."""
    estimator = TD0Estimator(gamma=gamma, value_network=None)
    targets = estimator.value_estimate(rows, next_value=torch.full((len(rows), 1), 100.0))
    assert rows["is_teacher"].sum() == len(rows) // 2
    for row, index in enumerate(rows["index"].tolist()):
        log, step = (teacher_log, -1 - index) if rows["is_teacher"][row] else (student_log, index)
        obs, action, reward, next_obs, discount, _ = naive_row(log, step, gamma, n_step)
        assert_same(rows[key].numpy(), row, obs)
        assert_same(rows["next", key].numpy(), row, next_obs)
        chosen = rows["action"][row]
        assert np.array_equal(chosen.argmax() if chosen.ndim > np.ndim(action) else chosen, action)
        assert targets[row].item() == pytest.approx(reward + 100 * discount, rel=1e-5)


def as_a_trainer_does(batch):
    batch["next", "truncated"][..., -1] = True
    return batch.reshape(-1)


@pytest.mark.parametrize(("n_step", "shape"), [(1, lambda batch: batch), (3, as_a_trainer_does)])
def test_lanes_of_the_counting_environment(registry, n_step, shape):
    teacher_log, logs, monitors = record(registry, stacked(Counting()), 60), [[], []], [None, None]

    def lane(number):
        logs[number].clear()
        monitors[number] = Monitor(Counting([(1, 2, 5), (7, 3)][number], number))
        return envs.GymWrapper(Spy(stacked(monitors[number]), logs[number], number))

    env = envs.SerialEnv(2, [partial(lane, 0), partial(lane, 1)])
    with LessonBuffer(registry, "teacher", env, batch_size=200, gamma=0.5, n_step=n_step, min_episodes=999) as buffer:
        collect(buffer, env, 96, 8, shape)
        student_log = [step for tick in zip(*logs, strict=True) for step in tick]
        assert_rows_exact(buffer.sample(), teacher_log, student_log, 0.5, n_step)
        assert len(buffer) == 96
    assert buffer.lesson.score == np.mean([score for each in monitors for score in each.get_episode_rewards()])


def test_real_atari_with_clipped_rewards_is_scored_by_the_game(registry):
    def invaders():
        game = gym.make("ALE/SpaceInvaders-v5", frameskip=1, max_episode_steps=900)
        return Monitor(stacked(gym.wrappers.AtariPreprocessing(game)))

    teacher_log = record(registry, gym.wrappers.ClipReward(invaders(), -1, 1), 240)
    spy = Spy(monitor := invaders(), log := [])
    transforms = envs.Compose(envs.RewardSum(), envs.SignTransform(in_keys=["reward"]))
    env = envs.TransformedEnv(envs.GymWrapper(spy, categorical_action_encoding=True), transforms)
    env.set_seed(0)
    with LessonBuffer(registry, "teacher", env) as buffer:
        collect(buffer, env, 480, 120)
        assert_rows_exact(buffer.sample(200), teacher_log, [step._replace(reward=np.sign(step.reward)) for step in log])
    assert buffer.lesson.score == np.mean(monitor.get_episode_rewards()) > sum(step.reward > 0 for step in log) > 0


def test_continuous_actions_and_dict_observations_one_step_at_a_time(registry):
    def pendulum():
        env = gym.make("Pendulum-v1", max_episode_steps=5)
        return gym.wrappers.TransformObservation(env, lambda obs: {"arm": obs}, spaces.Dict(arm=env.observation_space))

    teacher_log = record(registry, pendulum(), 20)
    env = envs.GymWrapper(Spy(pendulum(), log := []))
    buffer = LessonBuffer(registry, "teacher", env)
    for step in env.rollout(12, break_when_any_done=False):
        buffer.add(step)
    logs = ([s._replace(obs=s.obs["arm"], next_obs=s.next_obs["arm"]) for s in each] for each in (teacher_log, log))
    assert_rows_exact(buffer.sample(40), *logs, key="arm")


def test_one_hot_observations_are_stored_as_gymnasiums_indices(registry):
    log = record(registry, gym.make("FrozenLake-v1"), 100)
    buffer = LessonBuffer(registry, "teacher", env := envs.GymEnv("FrozenLake-v1"), share=1)
    collect(buffer, env, 10, 10)
    rows = buffer.sample(20)
    assert rows["observation"].tolist() == np.eye(16)[[log[-1 - index].obs for index in rows["index"]]].tolist()


def student(registry, categorical, **options):
    env = envs.GymEnv("CartPole-v1", categorical_action_encoding=categorical)
    actor = QValueActor(MLP(4, 2, num_cells=[8]), spec=env.action_spec)
    loss = TaughtDQNLoss(actor, action_space=env.action_spec)
    buffer = LessonBuffer(registry, "right", env, batch_size=16, **options)
    return env, actor, loss, buffer, LessonUpdate(loss, buffer)


@pytest.mark.parametrize("categorical", [False, True])
def test_the_loss_adds_imitation_by_the_lessons_weight(registry, categorical):
    record_policy(registry, gym.make("CartPole-v1"), lambda _: 1, "right", episodes=3)
    env, actor, loss, buffer, _ = student(registry, categorical, anneal_steps=1000, min_episodes=1, report_every=10)
    collect(buffer, env, 250, 50)
    rows = buffer.sample()
    assert 0 < buffer.lesson.imitation < 1
    assert rows["imitation"].tolist() == pytest.approx((rows["is_teacher"] * buffer.lesson.imitation).tolist())
    surprise = -actor(rows.clone())["action_value"].log_softmax(1)[:, 1]
    added = loss(rows)["loss"] - DQNLoss.forward(loss, rows)["loss"]
    assert added.item() == pytest.approx((surprise * rows["imitation"]).mean().item(), abs=1e-5)


def test_pretraining_teaches_the_teachers_action_and_syncs_the_target(registry):
    record_policy(registry, gym.make("CartPole-v1"), lambda _: 1, "right", episodes=3)
    _, actor, loss, buffer, updater = student(registry, True, pretrain=60)
    buffer.pretrain(loss, torch.optim.Adam(loss.parameters(), 0.03), updater)
    assert actor(buffer.sample())["action_value"].softmax(1)[:, 1].min() > 0.8
    assert (loss.value_network_params.data == loss.target_value_network_params.data).all()


@pytest.mark.parametrize("prioritized", [False, True])
def test_rows_without_rewards_stay_out_of_the_td_loss(registry, prioritized):
    obs = np.linspace([0] * 4, [0.1] * 4, 11, dtype=np.float32)
    steps = {"observations": obs[:-1], "actions": np.ones(10, int), "next_observations": obs[1:]}
    steps["terminals"] = np.arange(10) == 9
    import_teacher(registry, steps, "right", env="CartPole-v1", preprocessing={"reward": "none"})
    env, _, loss, buffer, _ = student(registry, True, prioritized=prioritized)
    rows = buffer.sample()
    assert DQNLoss.forward(loss, rows)["loss"] == 0 < loss(rows)["loss"]
    collect(buffer, env, 20, 20)
    rows = buffer.sample()
    assert DQNLoss.forward(loss, rows)["loss"].item() == pytest.approx(rows["td_error"][8:].mean().item())


@pytest.mark.parametrize(("name", "fading"), [("CartPole-v1", "evidence"), ("Pendulum-v1", "paper")])
def test_continuous_actions_keep_the_papers_fading(registry, name, fading):
    buffer = LessonBuffer(registry, None, envs.GymEnv(name))
    assert registry.lesson_summary(buffer.lesson.id).settings["fading"] == fading


def dqn_trainer(registry, **options):
    env = envs.TransformedEnv(envs.GymEnv("CartPole-v1"), envs.Compose(envs.RewardSum(), envs.StepCounter()))
    actor = QValueActor(TensorDictModule(MLP(4, 2, num_cells=[8]), "observation", "action_value"), spec=env.action_spec)
    loss = TaughtDQNLoss(actor, action_space=env.action_spec, delay_value=True)
    buffer = LessonBuffer(registry, "teacher", env, batch_size=16, sync="fixed:60", prioritized=True)
    return DQNTrainer(
        collector=Collector(env, actor, frames_per_batch=20, total_frames=-1),
        frame_skip=1,
        optim_steps_per_batch=1,
        loss_module=loss,
        optimizer=torch.optim.Adam(loss.parameters()),
        replay_buffer=buffer,
        target_net_updater=LessonUpdate(loss, buffer),
        progress_bar=False,
        episode_reward_key="episode_reward",
        checkpoint=Checkpoint(),
        **options,
    )


@pytest.mark.filterwarnings("ignore:DQNTrainer is an experimental")
def test_a_trainer_learns_syncs_prioritises_and_resumes(registry, tmp_path):
    def synced(loss):
        return (loss.value_network_params.data == loss.target_value_network_params.data).all()

    record(registry, gym.make("CartPole-v1"), 100)
    first = dqn_trainer(registry, total_frames=100, save_trainer_file=tmp_path / "checkpoint")
    first.train()
    assert not synced(first.loss_module)
    assert first.replay_buffer.sample()["priority_weight"].std() > 0

    second = dqn_trainer(registry, total_frames=120).load_from_file(tmp_path / "checkpoint")
    second.train()
    assert synced(second.loss_module)
    assert (len(second.replay_buffer), len(registry.lessons())) == (120, 1)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda: envs.Compose(envs.SignTransform(in_keys=["reward"]), envs.RewardSum()), "lost the game's score"),
        (lambda: envs.Compose(envs.RewardSum(), envs.RewardScaling(0, 2)), "reward: raw there, RewardScaling here"),
        (lambda: envs.Compose(envs.RewardSum(), envs.RewardClipping(-1, 1)), "reward: raw there, clipped here"),
        (lambda: envs.ObservationNorm(0.0, 2.0, in_keys=["observation"]), "normalise in the networks"),
    ],
)
def test_transforms_that_lose_the_score_or_change_the_scale_are_refused(registry, transform, message):
    record(registry, gym.make("CartPole-v1"), 60)
    with pytest.raises(FailedPreconditionError, match=message):
        LessonBuffer(registry, "teacher", envs.TransformedEnv(envs.GymEnv("CartPole-v1"), transform()))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"set_truncated": True}, "set_truncated"), ({"postproc": MultiStep(0.9, 3)}, "pass n_step")],
)
def test_collectors_that_alter_the_steps_are_refused(registry, options, message):
    buffer = LessonBuffer(registry, None, env := envs.GymWrapper(Counting([7])))
    with pytest.raises(InvalidArgumentError, match=message):
        for batch in Collector(env, None, frames_per_batch=5, total_frames=10, **options):
            buffer.extend(batch)


def take_turns(registry, *transforms):
    """As an asynchronous collector does: each batch is from one worker, and ids are unique over all."""
    lanes = [
        envs.TransformedEnv(envs.GymWrapper(Counting([4], lane)), envs.Compose(*transforms).clone()) for lane in (0, 1)
    ]
    workers = [iter(Collector(lane, None, frames_per_batch=3, total_frames=-1)) for lane in lanes]
    with LessonBuffer(registry, None, lanes[0]) as buffer:
        for turn in range(4):
            batch = next(workers[turn % 2])
            batch["collector", "traj_ids"] += 100 * (turn % 2)
            buffer.extend(batch)
    return buffer.lesson.score


def test_workers_that_take_turns_need_a_reward_sum_for_whole_scores(registry):
    assert take_turns(registry, envs.RewardSum()) == 1 + 2 + 3 + 4
    with pytest.raises(InvalidArgumentError, match="Add a RewardSum"):
        take_turns(registry)


def test_one_collector_may_follow_another(registry):
    with LessonBuffer(registry, None, env := envs.GymWrapper(Counting([4]))) as buffer:
        for _ in range(3):
            collect(buffer, env, 15, 3)
    assert (buffer.lesson.steps, buffer.lesson.score) == (45, 1 + 2 + 3 + 4)


def test_wrong_arguments_say_what_to_pass(registry):
    record_ladder(registry, "teacher", [1])
    env = envs.GymWrapper(Counting())
    with pytest.raises(InvalidArgumentError, match="GymWrapper"):
        LessonBuffer(registry, "teacher", Counting())
    with pytest.raises(InvalidArgumentError, match="Did you mean 'observation'"):
        LessonBuffer(registry, "teacher", env, observation_keys=["observations"])
    buffer = LessonBuffer(registry, "teacher", env)
    with pytest.raises(InvalidArgumentError, match="batch_size"):
        buffer.sample()
    with pytest.raises(InvalidArgumentError, match="`lanes`"):
        buffer.extend(env.rollout(4, break_when_any_done=False).reshape(2, 2))


def nested(env):
    leaves = {"frame": env.observation_space, "flag": gym.spaces.Box(-1, 1, (1,))}
    space = gym.spaces.Dict({"outer": gym.spaces.Dict(leaves)})
    return gym.wrappers.TransformObservation(
        env, lambda frame: {"outer": {"frame": frame, "flag": np.float32([1])}}, space
    )


@pytest.mark.parametrize("wrap", [lambda env: env, nested], ids=["plain", "nested"])
def test_a_new_collector_is_told_from_an_episode_that_goes_on(registry, wrap):
    buffer = LessonBuffer(registry, None, env := envs.GymWrapper(wrap(Counting([4]))))
    for _ in range(2):
        for batch in Collector(env, None, frames_per_batch=4, total_frames=4):
            buffer.extend(batch)
    assert buffer.write_count == 8
    with pytest.raises(InvalidArgumentError, match="set_truncated"):
        for batch in Collector(env, None, frames_per_batch=3, total_frames=6, set_truncated=True):
            buffer.extend(batch)


BOX = spaces.Box(-1, 1, (3,))


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.MultiDiscrete([3, 3]), spaces.MultiDiscrete([4, 4])),
        (BOX, spaces.Dict(gear=spaces.Discrete(4), wheel=spaces.Dict(turn=BOX))),
        (spaces.Dict(state=BOX, goal=BOX), spaces.Box(0, 7, (2,), np.int32)),
        (spaces.Dict(view=BOX, mission=spaces.Text(4)), spaces.MultiDiscrete([2, 3])),
    ],
)
def test_a_gymnasium_teacher_fits_and_rows_come_back_as_they_were_collected(
    registry, observations, actions, categorical
):
    record(registry, Sampling(observations, actions), 20)
    env = envs.GymWrapper(Sampling(observations, actions), categorical_action_encoding=categorical)
    steps = env.rollout(12, break_when_any_done=False)
    with LessonBuffer(registry, "teacher", env) as buffer:
        buffer.extend(steps)
        rows = buffer.sample(40)
    own = rows[~rows["is_teacher"]]
    keys = [*env.action_keys, *(key for key in env.observation_keys if key != "mission")]
    assert len(own) == 20
    for key in keys:
        torch.testing.assert_close(own[key], steps[key][own["index"]], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("transform", "name"),
    [(envs.StepCounter(20), "max_episode_steps"), (envs.CatFrames(1, -1, ["observation"]), "stack_padding")],
)
def test_a_transform_that_changes_the_task_is_compared(registry, transform, name):
    spy = Spy(gym.make("CartPole-v1"), [])
    with registry.recorder("teacher", spy, preprocessing={"stack_padding": "zero"}) as recorder:
        Player(spy).play(recorder, 60)
    with pytest.raises(FailedPreconditionError, match=f"{name}: "):
        LessonBuffer(registry, "teacher", envs.TransformedEnv(envs.GymEnv("CartPole-v1"), transform))


def test_a_state_shares_the_replays_memory(registry):
    env = envs.GymWrapper(Sampling(spaces.Box(-1, 1, (2048,)), spaces.Discrete(2)))
    with LessonBuffer(registry, None, env) as buffer:
        collect(buffer, env, 40, 20)
        states = [buffer.state_dict(), buffer.state_dict()]
    shared = [part for name, part in states[0].items() if part.data_ptr() == states[1][name].data_ptr()]
    assert sum(map(len, shared)) > 0.9 * sum(map(len, states[0].values()))
