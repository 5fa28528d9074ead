"""Exported graphs, run in onnxruntime as a user would, against `Policy.act`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

from tests.learner.exportable import untrained
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.policies.export import export_onnx
from zpdrl.learner.policies.files import policy_bytes

OWN = "tests.learner.exportable:"
MANY = spaces.Discrete(9, start=-2)
PARTS = {
    "vector": spaces.Box(-1, 1, (3,), np.float64),
    "scalar": spaces.Box(0, 9, (), np.uint8),
    "action": spaces.Discrete(5, start=7),
    "relu": spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32),
    "bits": spaces.MultiBinary(3),
    "small grid": spaces.Box(0, 1, (10, 10, 4), bool),
    "large grid": spaces.Box(0, 9, (3, 20, 20), np.uint8),
    "channels last": spaces.Box(0, 255, (40, 44, 3), np.uint8),
    "grey": spaces.Box(0, 1, (36, 36)),
    "stack": spaces.Box(0, 255, (2, 36, 40, 3), np.uint8),
}


def assert_acts_the_same(policy, path, inputs=lambda obs: {"obs": obs}):
    export_onnx(policy, path)
    session = onnxruntime.InferenceSession(path)
    policy.observation_space.seed(3)
    observations = [policy.observation_space.sample() for _ in range(37)]
    rows = [inputs(obs) for obs in observations]
    (actions,) = session.run(None, {name: np.stack([row[name] for row in rows]) for name in rows[0]})
    assert actions.dtype == policy.action_space.dtype
    np.testing.assert_allclose(actions, [policy.act(obs) for obs in observations], atol=1e-5)
    assert len(np.unique(actions, axis=0)) > 1
    assert list(path.parent.iterdir()) == [path]


def test_a_dict_has_an_input_for_each_key_but_text_whatever_its_encoder(tmp_path):
    policy = untrained(spaces.Dict(PARTS | {"mission": spaces.Text(5)}), MANY, padded=True)
    assert_acts_the_same(policy, tmp_path / "p.onnx", lambda obs: {key: obs[key] for key in PARTS})


def test_a_tuple_has_an_input_for_each_part(tmp_path):
    space = spaces.Tuple([PARTS["action"], spaces.Text(3), spaces.Dict(a=PARTS["vector"], b=PARTS["relu"])])
    assert_acts_the_same(
        untrained(space, spaces.MultiBinary(3)),
        tmp_path / "p.onnx",
        lambda obs: {"obs.0": obs[0], "obs.2.a": obs[2]["a"], "obs.2.b": obs[2]["b"]},
    )


def test_rainbow_with_layer_norm_gives_a_box_its_whole_numbers(tmp_path):
    actions = spaces.Box(-1, 2, (2,), np.int16)
    policy = untrained(PARTS["action"], actions, agent="rainbow", layer_norm=True, precision="bf16")
    assert_acts_the_same(policy, tmp_path / "p.onnx")


def test_an_atari_graph_has_the_three_convolutions_and_no_local_path(tmp_path):
    assert_acts_the_same(untrained(env="Seaquest"), tmp_path / "p.onnx")
    model = onnx.load(tmp_path / "p.onnx")
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    strides = [onnx.helper.get_node_attr_value(node, "strides") for node in convolutions]
    assert strides == [[4, 4], [2, 2], [1, 1]]
    assert {node.domain for node in model.graph.node} == {""}
    assert b"encoders.py" not in model.SerializeToString()


@pytest.mark.parametrize(
    ("actions", "own"),
    [
        (MANY, {"network": OWN + "Normalised"}),
        (None, {"agent": OWN + "Own"}),
        (spaces.Box(-1, 1, (2,)), {"agent": OWN + "Continuous"}),
    ],
)
def test_a_users_network_or_algorithm(tmp_path, actions, own):
    assert_acts_the_same(untrained(spaces.Box(-1, 1, (4,)), actions, **own), tmp_path / "p.onnx")


def test_a_near_tie_is_no_failure(tmp_path):
    policy, obs = untrained(agent=OWN + "Undecided"), np.ones((1, 4), np.float32)
    export_onnx(policy, tmp_path / "p.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "p.onnx").run(None, {"obs": obs})[0] != policy.act_batch(obs)


def test_a_wrong_graph_is_refused_even_where_it_takes_the_same_actions(tmp_path):
    policy, path = untrained(network=OWN + "Mistranslated"), tmp_path / "p.onnx"
    policy.network.advantage.output.bias[0] = 10
    path.write_text("earlier")
    with pytest.raises(FailedPreconditionError, match="acts otherwise"):
        export_onnx(policy, path, overwrite=True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_a_network_that_cannot_be_exported_is_refused_quietly(tmp_path, capfd):
    with pytest.raises(FailedPreconditionError, match="no branch on a tensor's values"):
        export_onnx(untrained(network=OWN + "Branching"), tmp_path / "p.onnx")
    assert not any(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_a_file_is_replaced_only_on_request(tmp_path):
    policy, path = untrained(), tmp_path / "p.onnx"
    path.write_text("earlier")
    with pytest.raises(AlreadyExistsError, match="--overwrite"):
        export_onnx(policy, path)
    with pytest.raises(InvalidArgumentError, match=r"ends in \.onnx"):
        export_onnx(policy, tmp_path / "policy-best.safetensors", overwrite=True)
    assert path.read_text() == "earlier"
    export_onnx(policy, path, overwrite=True)
    onnx.checker.check_model(path, full_check=True)


def python(folder, *words):
    return subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [("onnxscript", "onnx", "export p.safetensors p.onnx"), ("av", "video", "eval p.safetensors --video p.mp4")],
)
def test_a_missing_extra_is_named(tmp_path, module, extra, command):
    (tmp_path / "p.safetensors").write_bytes(policy_bytes(untrained()))
    program = f"import sys; sys.modules[{module!r}] = None; from zpdrl.cli.main import main; main()"
    assert python(tmp_path, "-c", program, *command.split()).stderr == (
        f"Error: This command needs {module}. Install the {extra} extra: pip install '.[{extra}]' in a clone.\n"
    )


def test_the_command_prints_one_line_and_the_pages_examples_run(tmp_path):
    python(tmp_path, "-m", "zpdrl.cli", "train", "CartPole-v1", "--steps=200", "--set=threads=1", "--out=runs/cartpole")
    exported = python(tmp_path, "-m", "zpdrl.cli", "export", "runs/cartpole", "policy.onnx")
    assert (exported.stdout.count("\n"), exported.stderr) == (1, "")
    (tmp_path / "runs/pong").mkdir()
    (tmp_path / "runs/pong/policy-last.safetensors").write_bytes(policy_bytes(untrained(env="Pong")))
    page = (Path(__file__).parents[2] / "docs" / "policies.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    result = python(tmp_path, "-c", f"for example in {examples!r}: exec(example, {{}})")
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"\d+\.0\n\[[0-5]\]\n\[[01]\]\n", result.stdout)
