import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from tests.adapters.data.datasets import Plane, assert_same_teacher, episodes_as_arrays, read_all, scores
from zpdrl.adapters.data import export_teacher, import_teacher
from zpdrl.errors import AlreadyExistsError, InvalidArgumentError

EXAMPLE = Path(__file__).parents[3] / "examples" / "import_log"
ARRAYS = episodes_as_arrays([2, 3, 4], timeouts=[1])


def frame():
    log = pd.DataFrame({name: list(array) for name, array in ARRAYS.items()})
    return log.assign(episode=list("aabbbcccc")).set_axis(range(20, 11, -1))


def with_closing_rows():
    """Each episode has one more row, with only its last observation."""
    closing = frame().groupby("episode").tail(1)[["episode", "next_observations"]]
    log = pd.concat([frame().drop(columns="next_observations"), closing.set_axis(["episode", "observations"], axis=1)])
    return log.sort_values("episode", kind="stable")


def test_the_example_imports_its_log(registry, address, monkeypatch):
    monkeypatch.setenv("ZPDRL_REGISTRY", address)
    monkeypatch.setattr("sys.argv", ["import_log.py", str(EXAMPLE / "cartpole.csv")])
    runpy.run_path(str(EXAMPLE / "import_log.py"))
    lengths = pd.read_csv(EXAMPLE / "cartpole.csv").groupby("episode").size()
    assert scores(registry, "logged") == sorted(lengths)
    assert read_all(registry, "logged")["terminated"].sum() == len(lengths)


@pytest.mark.parametrize(
    "make",
    [
        frame,
        lambda: frame().convert_dtypes(),
        lambda: frame().rename(columns=lambda name: f" {name.title()}"),
        lambda: (episode for _, episode in frame().groupby("episode")),
        lambda: {name: array.tolist() for name, array in ARRAYS.items()},
        lambda: ARRAYS | {"actions": ARRAYS["actions"][:, None], "observations": pd.DataFrame(ARRAYS["observations"])},
        lambda: {name: array.astype(np.float64) for name, array in ARRAYS.items()},
        lambda: ARRAYS | {"episode": [0, 0, 1, 1, 1, 0, 0, 0, 0], "infos": [object()] * 9},
        with_closing_rows,
        lambda: [episode for _, episode in with_closing_rows().groupby("episode")],
    ],
    ids=["frame", "nullable", "headings", "groups", "lists", "columns", "float64", "reused-id", "closing", "closings"],
)
def test_what_logs_hold_gives_the_same_steps(registry, make, any_piece_size):
    import_teacher(registry, make(), "demos", env="Plane-v0")
    steps = read_all(registry, "demos")
    for column, name in {"obs": "observations", "next_obs": "next_observations", "action": "actions"}.items():
        np.testing.assert_array_equal(steps[column], ARRAYS[name], strict=True)
    assert (steps["truncated"].tolist(), scores(registry)) == (ARRAYS["timeouts"].tolist(), [2, 6, 12])


def test_a_column_of_dicts_is_a_dict_space_without_its_text(registry):
    seen = [{"at": [step, 0.5], "mission": "go"} for step in range(3)]
    import_teacher(registry, [{"obs": seen, "actions": [[1], [0]], "rewards": [0, 1], "terminated": True}], "demos")
    steps = read_all(registry, "demos")
    assert (steps["next_obs/at"].tolist(), steps["action"].tolist()) == ([[1, 0.5], [2, 0.5]], [1, 0])
    assert (len(registry.environment("demos").observation), steps["terminated"].tolist()) == (1, [False, True])


def test_a_column_of_tuples_is_flattened(registry):
    env = Plane()
    env.observation_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))])
    seen = [(1, np.array([0.5, 0.25])), (0, np.array([1.0, 0.0]))]
    import_teacher(registry, [{"obs": seen, "actions": [1], "rewards": [1]}], "demos", env=env)
    assert read_all(registry, "demos")["obs"].tolist() == [[0, 1, 0.5, 0.25]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (ARRAYS | {"rewards": [1, 1, "n/a", *[1] * 6]}, "in row 2, rewards holds 'n/a'"),
        (ARRAYS | {"rewards": [1, 1, None, *[1] * 6]}, "in row 2, the reward is NaN"),
        (ARRAYS | {"observations": [[0, 0]] * 8 + [[0]]}, r"in row 8, observations has shape \(1,\)"),
        (ARRAYS | {"episode": list("aabcbcccc")}, "in row 4, episode b goes on after rows of another"),
        (ARRAYS | {"episode": ["a", None, *"bbbcccc"]}, "in row 1, the episode is NaN"),
        ([ARRAYS, ARRAYS | {"rewards": [np.inf] * 9}], "episode 1: in row 0, the reward is inf"),
        ([ARRAYS, {name: ARRAYS[name] for name in ARRAYS if name != "timeouts"}], "episode 1: it has other flags"),
        ([(1, 2)], "episode 0: it is a tuple"),
        (iter(()), "no episodes"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused(registry, data, message):
    with pytest.raises(InvalidArgumentError, match=message):
        import_teacher(registry, data, "demos")
    assert registry.teachers() == []


def test_a_generators_own_error_is_not_blamed_on_the_data(registry):
    def episodes():
        yield episodes_as_arrays([3])
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        import_teacher(registry, episodes(), "demos")
    assert registry.teachers() == []


def test_a_taken_name_is_refused_before_a_generator_is_spent(registry):
    import_teacher(registry, ARRAYS, "demos")
    episodes = iter([episodes_as_arrays([3])] * 5)
    with pytest.raises(AlreadyExistsError):
        import_teacher(registry, episodes, "demos")
    assert len(list(episodes)) == 4


def test_a_teacher_says_how_it_was_made_and_an_export_keeps_that(registry, tmp_path):
    options = {"env": "Plane-v0", "by_return": True, "description": "By hand", "tags": ["demo"]}
    teacher = import_teacher(registry, ARRAYS, "demos", **options)
    assert teacher.settings == {"source": "Python", "format": "arrays", "env": "Plane-v0", "by_return": "True"}
    export_teacher(registry, "demos", tmp_path / "out.npz")
    again = import_teacher(registry, tmp_path / "out.npz", "again")
    assert (again.description, again.tags) == ("By hand", ["demo"])
    assert_same_teacher(registry, "demos", "again")
