import gzip
import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import DQN

from tests.adapters.data.datasets import CircularBuffer, assert_same_teacher, episodes_as_arrays
from zpdrl.adapters.data import import_teacher
from zpdrl.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError

GOOD = episodes_as_arrays([4, 6, 5], timeouts=[1])


class Touches:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def refused(registry):
    def check(path, message, **options):
        with pytest.raises(InvalidArgumentError, match=message) as caught:
            import_teacher(registry, path, "demos", **options)
        assert str(path) in str(caught.value)
        assert registry.teachers() == []

    return check


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": GOOD["actions"][:-1]}, r"actions has shape \(14,\), but there are 15 rewards"),
        ({"terminals": None}, "no array 'terminals', only observations"),
        ({"rewards": np.where(GOOD["terminals"], np.nan, 1)}, "reward is NaN"),
        ({"rewards": np.ones((15, 2))}, "one number a step"),
        ({"terminals": GOOD["terminals"] * 0.99}, "terminals holds 0.99"),
        ({"next_observations": np.zeros((15, 3))}, r"shape \(3,\)"),
        ({"observations": np.full(15, "left")}, "dtype 'str"),
        ({name: array[::-1] for name, array in GOOD.items()}, "not shuffled"),
        ({name: array[:3] for name, array in GOOD.items()}, "no whole episode"),
        ({name: array[:0] for name, array in GOOD.items()}, "no whole episode"),
    ],
)
def test_inconsistent_arrays(refused, tmp_path, changes, message):
    np.savez(tmp_path / "demos.npz", **{name: array for name, array in (GOOD | changes).items() if array is not None})
    refused(tmp_path / "demos.npz", message)


def test_arrays_that_do_not_fit_the_environment(refused, tmp_path):
    np.savez(tmp_path / "demos.npz", **GOOD | {"actions": GOOD["actions"] * 3})
    refused(tmp_path / "demos.npz", "in row 1, action holds 3, which is outside its space", env="Plane-v0")
    refused(tmp_path / "demos.npz", r"shape \(2,\), but the environment's is \(4,\)", env="CartPole-v1")
    refused(tmp_path / "demos.npz", r"the environment's is \(210, 160, 3\)", env="ALE/Pong-v5")


@pytest.mark.parametrize("declared", [{"rewards": "clipped"}, {"life_terminal": "yes"}, {"sticky_actions": "25%"}])
def test_preprocessing_that_no_student_would_match(registry, tmp_path, declared):
    np.savez(tmp_path / "demos.npz", **GOOD)
    with pytest.raises(InvalidArgumentError, match=f"preprocessing '?{next(iter(declared))}"):
        import_teacher(registry, tmp_path / "demos.npz", "demos", preprocessing=declared)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_cut_or_flipped_npz_is_refused_or_harmless(registry, refused, tmp_path, save):
    save(tmp_path / "demos.npz", **GOOD)
    data = (tmp_path / "demos.npz").read_bytes()
    for length in range(0, len(data), 97):
        (tmp_path / "demos.npz").write_bytes(data[:length])
        refused(tmp_path / "demos.npz", "truncated or damaged|not an .npz")
    (tmp_path / "demos.npz").write_bytes(data)
    import_teacher(registry, tmp_path / "demos.npz", "good")
    for at in range(0, len(data), 29):
        (tmp_path / "demos.npz").write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        with suppress(InvalidArgumentError):
            import_teacher(registry, tmp_path / "demos.npz", f"flipped-{at}")
            assert_same_teacher(registry, "good", f"flipped-{at}")


def test_pickles_are_never_loaded(refused, tmp_path):
    trap = Touches(tmp_path / "ran")
    (tmp_path / "buffer.pkl").write_bytes(pickle.dumps(trap))
    refused(tmp_path / "buffer.pkl", "pickled")
    np.savez(tmp_path / "demos.npz", **GOOD | {"actions": np.array([trap] * 15)})
    refused(tmp_path / "demos.npz", r"\(actions\): it holds pickled")
    CircularBuffer(tmp_path / "dqn", 9).save(0)
    (tmp_path / "dqn" / "add_count_ckpt.0.gz").write_bytes(gzip.compress(pickle.dumps(trap)))
    refused(tmp_path / "dqn", "add_count_ckpt.0.gz: it holds pickled")
    assert not trap.path.exists()


def gzipped(array):
    def write(path):
        with gzip.open(path, "wb") as file:
            np.save(file, array)

    return write


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (
            "observation",
            lambda path: path.write_bytes(path.read_bytes()[:-5]),
            "observation_ckpt.0.gz: it is truncated",
        ),
        ("reward", Path.unlink, "reward_ckpt.0.gz: No such file"),
        ("action", gzipped(np.zeros(7, np.int32)), r"action_ckpt.0.gz: it has shape \(7,\)"),
        ("terminal", gzipped(np.arange(50) == 4), "frames and terminals disagree"),
    ],
)
def test_a_damaged_checkpoint(refused, tmp_path, name, damage, message):
    buffer = CircularBuffer(tmp_path, 50)
    for step in range(1, 21):
        buffer.add(step, 0, 1.0, step % 10 == 0)
    buffer.save(0)
    damage(tmp_path / f"$store$_{name}_ckpt.0.gz")
    refused(tmp_path, message)


def test_a_path_that_is_no_dataset(registry, refused, tmp_path):
    refused(tmp_path, "holds neither")
    with pytest.raises(NotFoundError, match=r"nothing\.npz"):
        import_teacher(registry, tmp_path / "nothing.npz", "demos")


def test_an_interrupted_import_leaves_nothing_and_a_taken_name_is_kept(registry, tmp_path):
    def interrupt(stage, done, total):
        if done:
            assert registry.teachers() == []
            raise KeyboardInterrupt

    np.savez(tmp_path / "demos.npz", **episodes_as_arrays([1000] * 5))
    with pytest.raises(KeyboardInterrupt):
        import_teacher(registry, tmp_path / "demos.npz", "demos", progress=interrupt)
    assert registry.teachers() == []
    teacher = import_teacher(registry, tmp_path / "demos.npz", "demos")
    with pytest.raises(AlreadyExistsError):
        import_teacher(registry, tmp_path / "demos.npz", "demos")
    assert registry.teachers() == [teacher]


def test_a_model_is_refused_with_the_command_that_records_it(refused, tmp_path):
    model = DQN("MlpPolicy", "CartPole-v1", buffer_size=1, device="cpu")
    model.save(tmp_path / "model.zip")
    torch.save(model.policy.state_dict(), tmp_path / "policy.pt")
    command = "zpdrl teachers record ENV --policy FILE:FUNCTION --episodes N --name NAME"
    refused(tmp_path / "model.zip", f"Stable-Baselines model.*{command}")
    refused(tmp_path / "policy.pt", f"pickled.*{command}")
