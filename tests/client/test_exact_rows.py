"""Sampled rows against a naive replay, bit for bit."""

import uuid

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.counting import Counting, Player, Spy, assert_rows_exact, assert_same, naive_row, stacked


def transformed(env, function, space):
    return gym.wrappers.TransformObservation(env, function, space)


def channels_last(env):
    return transformed(stacked(env), lambda obs: np.moveaxis(obs, 0, -1), spaces.Box(0, 255, (32, 32, 4), np.uint8))


def not_really_a_stack(env):
    return transformed(stacked(env), lambda obs: obs[::-1], spaces.Box(0, 255, (4, 32, 32), np.uint8))


def small_vector(env):
    return transformed(env, lambda obs: obs[0, :4].astype(np.float32) / 3, spaces.Box(0, 85, (4,), np.float32))


def mixed_dict(env):
    space = spaces.Dict(
        stack=spaces.Box(0, 255, (4, 32, 32), np.uint8),
        depth=spaces.Box(0, 255, (20, 32), np.float16),
        more=spaces.Dict(count=spaces.Discrete(256), bits=spaces.MultiBinary(3), pair=spaces.MultiDiscrete([256, 256])),
    )

    def split(obs):
        head = obs[-1, 0].astype(np.int64)
        more = {"count": head[3], "bits": (head[1:4] % 2).astype(np.int8), "pair": head[2:4]}
        return {"stack": obs, "depth": obs[-1, :20].astype(np.float16), "more": more}

    env = transformed(stacked(env), split, space)
    env.action_space = spaces.Dict(push=spaces.Box(-1, 1, (2,), np.float32), gear=spaces.Discrete(3, start=-1))
    return env


WRAPPERS = [stacked, lambda env: stacked(env, "reset"), channels_last, not_really_a_stack, small_vector, mixed_dict]


def make(wrap, lengths, mode, log):
    def lane(i):
        return Spy(wrap(Counting(lengths[i], lane=i)), log, lane=i)

    if mode is None:
        return lane(0)
    return SyncVectorEnv([lambda i=i: lane(i) for i in range(len(lengths))], autoreset_mode=mode)


lanes = st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=3), min_size=1, max_size=3)
modes = st.sampled_from([None, *AutoresetMode])


@pytest.mark.parametrize("replay", ["local", "hosted"])
@settings(max_examples=50, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    wrap=st.sampled_from(WRAPPERS),
    teacher=st.tuples(lanes, modes),
    student=st.tuples(lanes, modes),
    n_step=st.integers(1, 5),
    gamma=st.sampled_from([0.5, 0.99, 1.0]),
    capacity=st.sampled_from([16, 50, 1000]),
    bursts=st.lists(st.sampled_from([1, 2, 7, 40, 150]), min_size=1, max_size=6),
)
def test_rows_equal_a_naive_replays(registry, replay, wrap, teacher, student, n_step, gamma, capacity, bursts):
    name, teacher_log, student_log = f"teacher-{uuid.uuid4()}", [], []
    env = make(wrap, *teacher, teacher_log)
    with registry.recorder(name, env, snapshot_every=45) as recorder:
        Player(env).play(recorder, 200)
    ladder = registry.snapshots(name)

    env = make(wrap, *student, student_log)
    options = {"n_step": n_step, "gamma": gamma, "capacity": capacity, "replay": replay, "report_every": 30}
    with registry.lesson(name, env, strategy="random", min_episodes=2, **options) as lesson:
        player = Player(env, seed=1)
        for ticks in bursts:
            player.play(lesson, ticks)
            batch = lesson.sample(24)
            assert lesson.steps == len(student_log)
            assert_rows_exact(batch, teacher_log, student_log, gamma, n_step)
            for key, index in zip(batch.key, batch.snapshot, strict=True):
                # Batches are drawn a little ahead: by up to a sixteenth of the replay.
                window = (
                    (ladder[index].start, ladder[index].stop) if key < 0 else (lesson.steps - capacity * 17 / 16, 1e9)
                )
                assert window[0] <= max(key, -1 - key) < window[1]


@pytest.mark.parametrize("replay", ["local", "hosted"])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_every_complete_row_in_the_capacity_is_drawn_equally_often(registry, replay, mode):
    log = []
    env = make(small_vector, [[9], [2, 30], [4]], mode, log)
    with registry.lesson(None, env, n_step=4, capacity=40, replay=replay) as lesson:
        Player(env).play(lesson, 43)
        keys, counts = np.unique(lesson.sample(40_000).key, return_counts=True)
    complete = [step for step in range(len(log) - 40, len(log)) if naive_row(log, step, 1, 4)[-1]]
    assert keys.tolist() == complete
    assert len(complete) < 40
    np.testing.assert_allclose(counts, 40_000 / len(complete), rtol=0.15)


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_recording_reads_back_whole_across_chunks_and_dictionaries(registry, wrap):
    log = []
    env = make(wrap, [[70, 3], [11]], AutoresetMode.NEXT_STEP, log)
    with registry.recorder("long", env, snapshot_every=700) as recorder:
        Player(env).play(recorder, 2500)
    for start, stop in [(0, None), (1401, 2200)]:
        numbers = []
        for piece in registry.read("long", start, stop):
            for row, step in enumerate(piece.step):
                assert_same(piece.obs, row, log[step].obs)
                assert_same(piece.next_obs, row, log[step].next_obs)
                assert_same(piece.action, row, log[step].action)
                assert (piece.lane[row], piece.reward[row]) == (log[step].lane, log[step].reward)
                assert (piece.terminated[row], piece.truncated[row]) == log[step][-2:]
            numbers += piece.step.tolist()
        assert numbers == list(range(start, stop or len(log)))


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_real_atari_rows_are_exact_as_the_replay_wraps(registry, replay):
    import ale_py

    gym.register_envs(ale_py)

    def pong(log):
        game = gym.make("ALE/Pong-v5", frameskip=1, max_num_frames_per_episode=1000)
        return Spy(stacked(gym.wrappers.AtariPreprocessing(game), "reset"), log)

    teacher_log, student_log = [], []
    env = pong(teacher_log)
    with registry.recorder("pong", env, snapshot_every=400) as recorder:
        Player(env).play(recorder, 1200)
    # A stack is 28,224 bytes.
    assert registry.teacher("pong").stored_bytes / 1200 < 400
    env = pong(student_log)
    with registry.lesson("pong", env, n_step=3, capacity=300, replay=replay) as lesson:
        player = Player(env, seed=1)
        for size in (32, 32, 200, 512):
            player.play(lesson, 400)
            batch = lesson.sample(size)
            assert (len(batch), batch.is_teacher.sum()) == (size, size // 2)
            assert_rows_exact(batch, teacher_log, student_log, n_step=3)
