import gzip
import json

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from tests.adapters.data.datasets import Lives, assert_same_teacher, episodes_as_arrays, read_all, record, three_lanes
from tests.counting import Counting, Player, stacked
from zpdrl.adapters.data import export_teacher, import_teacher
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError


def observing(space):
    space.seed(0)
    return gym.wrappers.TransformObservation(Counting(), lambda _: space.sample(), space)


def lanes(registry):
    weights = iter(range(-1, 99))  # The recorder tries the function once before the first step.
    options = {
        "snapshot_every": 30,
        "settings": {"agent": "random"},
        "weights": lambda: {"w": np.full(2, next(weights))},
    }
    record(registry, "teacher", three_lanes(), 45, **options)


def lanes_that_skip_ticks(registry):
    record(registry, "teacher", three_lanes(AutoresetMode.NEXT_STEP), 45, snapshot_every=30)


def cut_episodes_and_snapshots_by_hand(registry):
    env = stacked(Counting([5]))
    with registry.recorder("teacher", env) as recorder:
        for ticks in (7, 1, 13):
            Player(env).play(recorder, ticks)
        recorder.snapshot(0, 15, score=-0.1)
        recorder.snapshot(3, 20)


def channels_last(registry):
    space = spaces.Box(0, 255, (32, 32, 4), np.uint8)
    env = gym.wrappers.TransformObservation(stacked(Counting()), lambda obs: np.moveaxis(obs, 0, -1), space)
    record(registry, "teacher", env, 20)


def lives(registry):
    record(registry, "teacher", Lives(stacked(Counting([5, 3]))), 30, snapshot_every=10)


def repeated_padding(registry):
    record(registry, "teacher", stacked(Counting(), "reset"), 20)


def dict_spaces(registry):
    parts = {"image": spaces.Box(0, 255, (40, 40, 3), np.uint8), "flag": spaces.Box(0, 1, (2,), bool)}
    env = observing(spaces.Dict(parts | {"arm": spaces.Dict(at=spaces.Box(-np.inf, 2, (3,), np.float16))}))
    env.action_space = spaces.Dict(force=spaces.Box(-1, 1, (2,)), keys=spaces.MultiDiscrete([2, 3]))
    record(registry, "teacher", env, 20, preprocessing={"frame_skip": 2})


def scaled_rewards(registry):
    scored = gym.wrappers.RecordEpisodeStatistics(stacked(Counting()))
    record(registry, "teacher", gym.wrappers.TransformReward(scored, lambda reward: reward / 10), 20)


STACKS = [lanes, lanes_that_skip_ticks, cut_episodes_and_snapshots_by_hand, channels_last]
NOT_FOR_DQN_REPLAY = {
    lives: "not padded with zeros",
    repeated_padding: "not padded with zeros",
    dict_spaces: "stacks of four uint8 frames",
    scaled_rewards: "rewards that do not fit float32",
}


@pytest.mark.parametrize("make", [*STACKS, *NOT_FOR_DQN_REPLAY])
def test_export_then_import_gives_the_same_teacher(registry, tmp_path, make, any_piece_size):
    make(registry)
    for name in ["npz", "minari", *(["dqn-replay"] if make in STACKS else [])]:
        export_teacher(registry, "teacher", tmp_path / name, format=name)
        import_teacher(registry, tmp_path / name, name)
        assert_same_teacher(registry, "teacher", name)
        if make is lanes:
            assert [registry.weights(name, index)["w"].tolist() for index in (0, 3)] == [[0, 0], [3, 3]]


@pytest.mark.parametrize("make", NOT_FOR_DQN_REPLAY)
def test_what_dqn_replay_cannot_hold_is_refused(registry, tmp_path, make):
    make(registry)
    with pytest.raises(FailedPreconditionError, match=NOT_FOR_DQN_REPLAY[make]):
        export_teacher(registry, "teacher", tmp_path / "out", format="dqn-replay")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["npz", "minari"])
def test_unknown_bounds_stay_unknown(registry, tmp_path, name):
    np.savez(tmp_path / "demos.npz", **episodes_as_arrays([2, 3]))
    import_teacher(registry, tmp_path / "demos.npz", "teacher")
    export_teacher(registry, "teacher", tmp_path / "out", format=name)
    import_teacher(registry, tmp_path / "out", "again")
    assert_same_teacher(registry, "teacher", "again")


def test_a_key_with_a_slash_is_refused(registry, tmp_path):
    record(registry, "teacher", observing(spaces.Dict({"a/b": spaces.Discrete(2)})), 5)
    with pytest.raises(FailedPreconditionError, match="'a/b'"):
        export_teacher(registry, "teacher", tmp_path / "out.npz")


def test_numpy_alone_reads_whole_episodes(registry, tmp_path):
    record(registry, "teacher", three_lanes(), 4)
    export_teacher(registry, "teacher", tmp_path / "out.npz")
    arrays = dict(np.load(tmp_path / "out.npz", allow_pickle=False))
    assert arrays["observations"][:, -1, 0, 0].tolist() == [1, 2, 2, 2, 2, 3, 3, 3, 3, 1, 1, 1]
    assert arrays["rewards"].tolist() == [1, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 1]
    assert np.flatnonzero(arrays["terminals"]).tolist() == [0]
    assert np.flatnonzero(arrays["timeouts"]).tolist() == [4, 8, 10]


def test_a_dqn_replay_export_has_dopamines_rows(registry, tmp_path):
    record(registry, "teacher", stacked(Counting()), 4)
    export_teacher(registry, "teacher", tmp_path / "out", format="dqn-replay")

    def load(name):
        with gzip.open(tmp_path / "out" / f"{name}_ckpt.0.gz") as file:
            return np.load(file)

    used = int(load("add_count"))
    assert load("$store$_observation")[:used, 0, 0].tolist() == [0, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0, 0, 1]
    assert load("$store$_reward")[:used].tolist() == [0, 0, 0, 1, 0, 0, 0, 1, 2, 0, 0, 0, 1]
    assert np.flatnonzero(load("$store$_terminal")).tolist() == [3, 8, 12]


def test_by_return_keeps_a_games_lives_together_and_its_raw_score(registry, tmp_path):
    env = gym.vector.SyncVectorEnv([lambda: Lives(Counting([5, 3]))] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    record(registry, "teacher", env, 9)
    export_teacher(registry, "teacher", tmp_path / "out.npz")
    teacher = import_teacher(registry, tmp_path / "out.npz", "sorted", by_return=True, snapshot_every=6)
    assert registry.episodes("sorted") == [(2, 6), (5, 6), (10, 15), (15, 15)]
    assert read_all(registry, "sorted")["obs"][:, -1, -1].tolist() == [0, 1, 2] * 2 + [0, 1, 2, 3, 4] * 2 + [0, 0]
    assert ([each.score for each in teacher.snapshots], teacher.preprocessing["score"]) == ([6, 15], "game")


def test_notes_without_a_description_or_tags_import(registry, tmp_path):
    lanes(registry)
    export_teacher(registry, "teacher", tmp_path / "out.npz")
    arrays = dict(np.load(tmp_path / "out.npz"))
    manifest = json.loads(arrays["zpdrl/manifest"].tobytes())
    released = json.dumps({key: manifest[key] for key in ("version", "environment", "settings", "snapshots")})
    np.savez(tmp_path / "old.npz", **arrays | {"zpdrl/manifest": np.frombuffer(released.encode(), np.uint8)})
    import_teacher(registry, tmp_path / "old.npz", "old")
    assert_same_teacher(registry, "teacher", "old")


def test_notes_that_no_longer_fit_are_refused(registry, tmp_path):
    lanes(registry)
    export_teacher(registry, "teacher", tmp_path / "out.npz")
    arrays = dict(np.load(tmp_path / "out.npz"))
    shorter = {name: array if name.startswith("zpdrl/") else array[:-2] for name, array in arrays.items()}
    for edited in (arrays | {"rewards": arrays["rewards"] * 2}, shorter):
        np.savez(tmp_path / "edited.npz", **edited)
        with pytest.raises(InvalidArgumentError, match=r"edited\.npz: the data has changed since its export"):
            import_teacher(registry, tmp_path / "edited.npz", "edited")


@pytest.mark.parametrize("name", ["npz", "minari", "dqn-replay"])
def test_export_overwrites_only_when_asked_and_only_once_it_is_whole(registry, tmp_path, name):
    def interrupt(stage, done, total):
        if stage == "Writing notes":
            raise KeyboardInterrupt

    for teacher, ticks in (("old", 3), ("new", 8)):
        record(registry, teacher, stacked(Counting()), ticks)
    export_teacher(registry, "old", tmp_path / "out", format=name)
    with pytest.raises(AlreadyExistsError, match="--overwrite"):
        export_teacher(registry, "new", tmp_path / "out", format=name)
    with pytest.raises(KeyboardInterrupt):
        export_teacher(registry, "new", tmp_path / "out", format=name, overwrite=True, progress=interrupt)
    assert import_teacher(registry, tmp_path / "out", "kept").steps == 3
    export_teacher(registry, "new", tmp_path / "out", format=name, overwrite=True)
    assert import_teacher(registry, tmp_path / "out", "replaced").steps == 8
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("file", ["thesis.tex", "data/thesis.tex"])
@pytest.mark.parametrize(("earlier", "name"), [("other.npz", "npz"), ("zpdrl.npz", "npz"), (".", "minari")])
def test_a_folder_with_other_files_is_never_replaced(registry, tmp_path, file, earlier, name):
    record(registry, "teacher", Counting(), 3)
    out = tmp_path / "out"
    export_teacher(registry, "teacher", out / earlier, format=name)
    (out / file).parent.mkdir(exist_ok=True)
    (out / file).write_text("years of work")
    with pytest.raises(AlreadyExistsError, match="not an earlier export"):
        export_teacher(registry, "teacher", out, format="minari", overwrite=True)
    assert (out / file).read_text() == "years of work"
