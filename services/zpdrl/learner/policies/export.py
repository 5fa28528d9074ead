"""A policy as an ONNX graph, from observations as the environment returns them to its actions."""

import io
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import onnx
import torch
from gymnasium import spaces
from onnxscript import ir
from torch import Tensor, nn

from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.networks.encoders import OneHot, encoder_for
from zpdrl.learner.networks.tensors import copies
from zpdrl.learner.policies.export_check import GraphInputs, require_same_actions
from zpdrl.learner.policies.outputs import drafted
from zpdrl.learner.policies.policy import Policy

OPSET = 18


def export_onnx(policy: Policy, target: str | os.PathLike[str], *, overwrite: bool = False) -> list[str]:
    """Writes one .onnx file, once onnxruntime has acted by it as `policy` does. Returns the names of its inputs."""
    with drafted(target, ".onnx", overwrite) as draft:
        weights = copies(policy.network.state_dict())
        on_cpu = Policy(policy.settings, policy.observation_space, policy.action_space, weights)
        inputs = GraphInputs(on_cpu)
        with _quiet():
            model = _convert(_Acting(on_cpu, inputs), inputs)
        require_same_actions(model, on_cpu, inputs)
        onnx.save(model, draft)
    return inputs.names


class _Acting(nn.Module):
    """`Policy.act` for a batch, with the flattening of a Tuple or a nested Dict inside the graph."""

    def __init__(self, policy: Policy, inputs: GraphInputs) -> None:
        super().__init__()
        self.network, view = policy.network, policy.view.space
        self._keys = list(view.keys()) if isinstance(view, spaces.Dict) else None
        self._flat_dtype = getattr(torch, view.dtype.name) if inputs.is_nested and not self._keys else None
        discrete = spaces.Discrete | spaces.MultiDiscrete
        self.one_hots = nn.ModuleList(
            encoder_for(part, padded=False) if isinstance(part, discrete) else nn.Identity() for part in inputs.spaces
        )

    def forward(self, parts: Sequence[Tensor]) -> Any:
        if self._keys:
            return self.network.act(dict(zip(self._keys, parts, strict=True)))
        if self._flat_dtype is None:
            return self.network.act(parts[0])
        rows = [
            one_hot.input(part, torch.float32) if isinstance(one_hot, OneHot) else part.reshape(part.shape[0], -1)
            for one_hot, part in zip(self.one_hots, parts, strict=True)
        ]
        return self.network.act(torch.cat([row.to(self._flat_dtype) for row in rows], 1))


def _convert(acting: _Acting, inputs: GraphInputs) -> onnx.ModelProto:
    example = [torch.from_numpy(part) for part in inputs.sample(5)[0]]
    shapes = ([{0: torch.export.Dim("batch")}] * len(example),)
    try:
        with torch.no_grad():
            try:
                program = torch.export.export(acting.eval(), (example,), dynamic_shapes=shapes, strict=False)
            except Exception:  # The slower tracer also follows `len(x)`, which the other takes for a constant.
                program = torch.export.export(acting, (example,), dynamic_shapes=shapes, strict=True)
        converted = torch.onnx.export(program, dynamic_shapes=shapes, opset_version=OPSET, dynamo=True, verbose=False)
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, torch.onnx.OnnxExporterError) and cause.__cause__:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0]
        raise FailedPreconditionError(
            f"PyTorch can't export the network ({type(cause).__name__}: {reason:.300}). Write it with tensor "
            "operations that ONNX has, for any batch size, and with no branch on a tensor's values."
        ) from error
    assert converted
    _name_ends(converted.model.graph, inputs.names)
    return converted.model_proto


def _name_ends(graph: ir.Graph, inputs: list[str]) -> None:
    """All of a graph's values share one set of names, and a Dict's key may be any word, even "action"."""
    for node in graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this computer
    ends = dict(zip(graph.inputs, inputs, strict=True))
    ends[graph.outputs[0]] = "next_action" if "action" in inputs else "action"
    inner = [*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)]
    for value in inner:
        if value.name in ends.values():
            value.name = f"inner/{value.name}"
    for value, name in ends.items():
        value.name = name


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, logs, and prints half-made graphs."""
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
