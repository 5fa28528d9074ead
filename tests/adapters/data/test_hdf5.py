import json

import h5py
import numpy as np
import pytest

from tests.adapters.data.datasets import episodes_as_arrays, read_all, scores
from zpdrl.adapters.data import import_teacher
from zpdrl.errors import InvalidArgumentError

ARRAYS = episodes_as_arrays([2, 3, 4], timeouts=[1])


def test_d4rls_file_imports_without_its_other_groups(registry, tmp_path):
    with h5py.File(tmp_path / "hopper.hdf5", "w") as file:
        for name, array in (ARRAYS | {"infos/qpos": np.zeros((9, 6))}).items():
            file.create_dataset(name, data=array, compression="gzip")
        file["metadata/algorithm"], file["other"] = "SAC", h5py.ExternalLink("missing.hdf5", "/")
    teacher = import_teacher(registry, tmp_path / "hopper.hdf5", "demos")
    assert (scores(registry), teacher.settings) == ([2, 6, 12], {"source": "hopper.hdf5", "format": "hdf5"})


def test_robomimics_demonstrations_run_on_after_success(registry, tmp_path, any_piece_size):
    with h5py.File(tmp_path / "low_dim.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_name": "Lift"})
        file["mask/train"] = [b"demo_0"]
        for number in range(12):
            at = np.arange(number + 6.0)[:, None] + [0, 0.5]
            # Demonstration 0 fails, and the others succeed in their fourth step.
            success = ((np.arange(number + 5) >= 3) & (number > 0)).astype(int)
            arrays = {"obs/object": at[:-1], "next_obs/object": at[1:], "states": at[:-1], "actions": at[:-1] * 0}
            file.create_group(f"data/demo_{number}").update(arrays | {"rewards": success * 1.0, "dones": success})
    teacher = import_teacher(registry, tmp_path / "low_dim.hdf5", "demos")
    steps = read_all(registry, "demos")
    assert (teacher.env_id, scores(registry)) == ("Lift", [0, *range(3, 14)])
    assert (np.flatnonzero(steps["truncated"]).tolist(), steps["terminated"].sum()) == ([4], 11)
    assert (steps["next_obs/object"] - steps["obs/object"] == 1).all()


def linked(file, other):
    file["rewards"] = h5py.ExternalLink(other, "rewards")


def virtual(file, other):
    layout = h5py.VirtualLayout((9,), np.float32)
    layout[:] = h5py.VirtualSource(other, "rewards", (9,))
    file.create_virtual_dataset("rewards", layout)


def stored_outside(file, other):
    file.create_dataset("rewards", (9,), np.float32, external=[(other, 0, 36)])


@pytest.mark.parametrize("point", [linked, virtual, stored_outside])
def test_an_array_in_another_file_is_not_read(registry, tmp_path, point):
    with h5py.File(tmp_path / "demos.h5", "w") as file, h5py.File(tmp_path / "other.h5", "w") as other:
        other.update(ARRAYS)
        file.update({name: ARRAYS[name] for name in ARRAYS if name != "rewards"})
        point(file, str(tmp_path / "other.h5"))
    with pytest.raises(InvalidArgumentError, match="its 'rewards' points elsewhere"):
        import_teacher(registry, tmp_path / "demos.h5", "demos")


def test_demonstrations_without_observations_are_refused(registry, tmp_path):
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file.create_group("data/demo_1").update(states=np.zeros((4, 9)), actions=np.zeros((4, 2)))
    with pytest.raises(InvalidArgumentError, match=r"\(demo_1\): it has no array 'observations', only actions, states"):
        import_teacher(registry, tmp_path / "demo.hdf5", "demos")
