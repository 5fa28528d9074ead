"""The CPU's counterpart of a CUDA graph: a function's kernels, recorded once and replayed on the same memory.

A small network spends most of an update in Python, autograd and the allocator, and a replay has none of them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from zpdrl.errors import FailedPreconditionError

# Their Python bindings take the operator's own arguments, and cost a third of a call through torch.ops.
_BOUND = frozenset({
    "add", "addcmul", "addmm", "argmax", "cat", "clamp", "div", "dot", "gather", "max", "mm", "mul", "neg", "scatter",
    "scatter_add", "sqrt", "sub", "sum",
})  # fmt: skip


# These read only their input's shape and type.
_FILLS = frozenset({"full_like", "new_zeros", "ones_like", "zeros_like"})


class _Step(NamedTuple):
    op: OpOverload
    call: Callable[[], object]
    reads: set[int]
    writes: set[int]


class CpuGraph(TorchDispatchMode):
    """Records what runs inside its `with` block. Control flow and Python numbers are fixed as they were there."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._steps: list[_Step] = []
        self._calls: list[Callable[[], object]] = []
        # Each call's operator and its Python numbers. Two recordings of a function must agree in these.
        self.kernels: list[tuple[str, list[float]]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first recording would import the compiler, which takes a second

    def __exit__(self, *error: Any) -> None:
        """Keeps the calls whose results can change. The others' are still in their memory."""
        super().__exit__(*error)  # type: ignore[no-untyped-call, unused-ignore]
        overwritten = {memory for step in self._steps if step.op._schema.is_mutable for memory in step.writes}
        constant: set[int] = set()
        for op, call, reads, writes in self._steps:
            fixed = op.overloadpacket.__name__ in _FILLS or reads <= constant
            if fixed and not writes & overwritten and torch.Tag.nondeterministic_seeded not in op.tags:
                constant |= writes
            else:
                self._calls.append(call)

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags:
            raise FailedPreconditionError(
                f"{op} reads a tensor's values on the host, so it can't be captured. Use --set capture=off."
            )
        result = op(*args, **(kwargs or {}))
        self.kernels.append((str(op), [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, int | float)]))
        if op is torch.ops.aten.lift_fresh.default:  # as in torch.tensor(number)
            self.kernels.append(("tensor", result.flatten().tolist()))
        # Aliases, which keep their present shapes and no autograd graph.
        args, kwargs, kept = tree_map_only(Tensor, Tensor.detach, (args, dict(kwargs or {}), result))
        reads, writes = _memory((args, kwargs)), _memory(kept)
        if op._schema.is_mutable:
            if torch.Tag.inplace_view not in op.tags:
                self._steps.append(_Step(op, _in_place(op, args, kwargs), reads, writes or reads))
        elif not writes <= reads:  # a view stays one, and needs no replay
            self._steps.append(_Step(op, _into(op, args, kwargs, kept), reads, writes))
        return result


def _memory(values: object) -> set[int]:
    return {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(values) if isinstance(leaf, Tensor)}


def _in_place(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[], object]:
    name = op.overloadpacket.__name__
    return partial(getattr(Tensor, name, None) or getattr(torch, name, op), *args, **kwargs)


def _into(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Callable[[], object]:
    """The call again, with its results landing where they did."""
    name = op.overloadpacket.__name__
    if name in ("_to_copy", "clone"):
        return partial(result.copy_, args[0])
    if name in _BOUND:
        return partial(getattr(torch, name), *args, **kwargs, out=result)
    inputs = [(argument.name, argument.type) for argument in op._schema.arguments]
    for other in (getattr(op.overloadpacket, overload) for overload in op.overloadpacket.overloads()):
        outputs = [argument.name for argument in other._schema.arguments if argument.is_out]
        same = [(argument.name, argument.type) for argument in other._schema.arguments[: -len(outputs)]] == inputs
        if outputs and same and torch.Tag.generated not in other.tags:  # a generated one computes, then copies
            return partial(other._op, *args, **kwargs, **dict(zip(outputs, tree_leaves(result), strict=True)))

    def compute_and_copy() -> None:
        fresh = op(*args, **kwargs)
        for kept, new in zip(result, fresh, strict=True) if isinstance(fresh, tuple) else [(result, fresh)]:
            if kept is not None:
                kept.copy_(new)

    return compute_and_copy
