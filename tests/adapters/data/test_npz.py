import gymnasium as gym
import numpy as np
import pytest

from tests.adapters.data.datasets import episodes_as_arrays, read_all, scores
from zpdrl.adapters.data import import_teacher
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError


@pytest.fixture
def imported(registry, tmp_path):
    def run(arrays, without=(), name="demos", **options):
        np.savez_compressed(tmp_path / "demos.npz", **{key: arrays[key] for key in arrays if key not in without})
        import_teacher(registry, tmp_path / "demos.npz", name, **options)
        return read_all(registry, name)

    return run


@pytest.mark.parametrize("without", [(), ("timeouts",)])
def test_with_next_observations_every_row_is_a_step(registry, imported, without, any_piece_size):
    arrays = episodes_as_arrays([2, 3, 1, 4, 2], timeouts=[1, 2], finished=False)
    steps = imported(arrays, without)
    for column, name in [("obs", "observations"), ("next_obs", "next_observations"), ("truncated", "timeouts")]:
        np.testing.assert_array_equal(steps[column], arrays[name])
    assert np.flatnonzero(steps["first"]).tolist() == [0, 2, 5, 6, 10]
    assert registry.episodes("demos") == [(1, 2), (4, 6), (5, 3), (9, 16)]


def test_without_next_observations_no_transition_is_invented(registry, imported, any_piece_size):
    steps = imported(episodes_as_arrays([2, 3, 1, 2, 3], timeouts=[1, 2], finished=False), ["next_observations"])
    assert steps["obs"].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1], [3, 0], [3, 1], [4, 0], [4, 1]]
    assert steps["next_obs"].tolist() == [[0, 1], [0, 1], [1, 1], [1, 2], [3, 1], [3, 1], [4, 1], [4, 2]]
    assert np.flatnonzero(steps["terminated"]).tolist() == [1, 5]
    assert np.flatnonzero(steps["truncated"]).tolist() == [3]
    assert scores(registry) == [2, 6, 8]  # The dropped step's reward still counts.


def test_a_time_limit_stands_in_for_timeouts(registry, imported, any_piece_size):
    arrays = episodes_as_arrays([2, 4, 4, 3], timeouts=[1, 2])
    steps = imported(arrays, ["next_observations", "timeouts"], time_limit=4)
    assert (steps["obs"][:, 0] == steps["next_obs"][:, 0]).all()
    assert scores(registry) == [2, 8, 12, 12]


def test_the_environment_supplies_the_time_limit(registry, imported):
    arrays = episodes_as_arrays([200, 200, 5], timeouts=[0, 1])
    imported(arrays, ["next_observations", "timeouts"], env="Plane-v0")
    assert scores(registry) == [200, 400, 15]


@pytest.mark.parametrize("env", [None, "EndlessPlane-v0"])
def test_an_unknown_time_limit_is_asked_for(registry, imported, env):
    arrays, without = episodes_as_arrays([2, 3]), ["next_observations", "timeouts"]
    with pytest.raises(InvalidArgumentError, match=r"demos\.npz: it has neither timeouts nor.*--time-limit 0"):
        imported(arrays, without, env=env)
    imported(arrays, without, time_limit=0)
    assert scores(registry) == [2, 6]


def test_the_last_episode_is_scored_if_it_ends_at_the_time_limit(registry, imported, any_piece_size):
    steps = imported(episodes_as_arrays([4, 2, 4], timeouts=[0, 2]), ["timeouts"], time_limit=4)
    assert np.flatnonzero(steps["truncated"]).tolist() == [3, 9]
    assert scores(registry) == [4, 4, 12]


def test_an_unbroken_episode_longer_than_the_default_limit_needs_its_own(registry, imported, any_piece_size):
    arrays = episodes_as_arrays([200, 5], timeouts=[0])
    arrays["next_observations"] = np.roll(arrays["observations"], -1, axis=0)
    with pytest.raises(InvalidArgumentError, match="past the time limit of 200 steps"):
        imported(arrays, ["timeouts"], env="Plane-v0")
    imported(arrays, ["timeouts"], env="Plane-v0", time_limit=200)
    assert scores(registry) == [200, 10]


def test_a_gap_in_the_rows_cuts_the_episode_and_neither_part_is_scored(registry, imported, any_piece_size):
    steps = imported({name: np.delete(array, 2, axis=0) for name, array in episodes_as_arrays([6, 2]).items()})
    assert np.flatnonzero(steps["first"]).tolist() == [0, 2, 5]
    assert scores(registry) == [4]
    assert not steps["truncated"].any()


@pytest.mark.parametrize(
    "respell",
    [
        lambda a: a | {name: a[name].astype(np.float32)[:, None] for name in ("rewards", "terminals", "timeouts")},
        lambda a: a | {"actions": a["actions"].astype(np.uint8)},
        lambda a: {name: np.asfortranarray(array) for name, array in a.items()},
        lambda a: {name: array.astype(array.dtype.newbyteorder(">")) for name, array in a.items()},
        lambda a: dict(
            zip(["obs", "next_obs", "action", "reward", "terminated", "truncated"], a.values(), strict=True)
        ),
        lambda a: a | {"infos/qpos": np.zeros(3), "notes": np.array([{}], object)},
    ],
    ids=["columns", "narrow-actions", "fortran", "big-endian", "gymnasium-names", "extras"],
)
def test_other_spellings_give_the_same_steps(imported, respell, any_piece_size):
    arrays = episodes_as_arrays([2, 3, 5], timeouts=[1])
    plain, other = imported(arrays), imported(respell(arrays), name="other")
    assert {column: plain[column].tobytes() for column in plain} == {
        column: other[column].tobytes() for column in other
    }


def test_snapshots_follow_the_recorded_order(registry, imported):
    imported(episodes_as_arrays([4, 1, 3, 4]), snapshot_every=4)
    assert [(s.start, s.stop, s.score) for s in registry.snapshots("demos")] == [(0, 4, 4), (4, 8, 5.5), (8, 12, 16)]


def test_by_return_makes_a_ladder_of_whole_episodes(registry, imported, any_piece_size):
    # The returns are 7, 2, 12, 4 and 10, and the last episode is unfinished.
    steps = imported(episodes_as_arrays([7, 1, 4, 1, 2, 2], finished=False), by_return=True, snapshot_every=2)
    assert steps["obs"][:, 0].tolist() == [1, 3] + [0] * 7 + [4] * 2 + [2] * 4 + [5] * 2
    assert (steps["next_obs"] - steps["obs"] == [0, 1]).all()
    ladder = [(s.start, s.stop, s.score) for s in registry.snapshots("demos")]
    assert ladder == [(0, 2, 3), (2, 9, 7), (9, 11, 10), (11, 15, 12)]


@pytest.mark.parametrize(("dtype", "env"), [(np.float32, None), (np.float64, "Plane-v0")])
def test_the_teacher_teaches_on_the_real_environment(registry, imported, dtype, env):
    arrays = episodes_as_arrays([5, 6])
    imported(arrays | {name: arrays[name].astype(dtype) for name in ("observations", "next_observations")}, env=env)
    assert bool(registry.environment("demos").action[0].high) == bool(env)
    with registry.lesson("demos", gym.make("Plane-v0")) as lesson:
        batch = lesson.sample(16)
    assert batch.obs.dtype == np.float32
    assert (batch.next_obs - batch.obs == [0, 1]).all()


def test_a_named_game_teaches_no_other(registry, imported):
    imported(episodes_as_arrays([5, 6]), env="Plane-v0")
    with pytest.raises(FailedPreconditionError, match="plane there, cartpole here"):
        registry.lesson("demos", gym.make("CartPole-v1"))


def test_changed_rewards_mean_that_the_score_is_lost(registry, imported):
    imported(episodes_as_arrays([2, 3]), preprocessing={"reward": "clipped"})
    imported(episodes_as_arrays([2, 3]), name="wrapped", env=gym.wrappers.ClipReward(gym.make("Plane-v0"), -1, 1))
    for name in ("demos", "wrapped"):
        assert registry.teacher(name).preprocessing == {
            "life_terminal": "false",
            "reward": "clipped",
            "score": "learning",
        }


def test_stable_baselines_2s_last_episode_is_whole(registry, imported):
    arrays = episodes_as_arrays([2, 3, 4])
    own = {"episode_starts": arrays["observations"][:, 1] == 0, "episode_returns": np.array([2.0, 6, 12])}
    own["actions"] = arrays["actions"][:, None]
    steps = imported(arrays | own, ["next_observations", "terminals", "timeouts"])
    assert (scores(registry), steps["action"].shape) == ([2, 6, 12], (9,))
