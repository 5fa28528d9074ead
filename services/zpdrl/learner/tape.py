"""The CPU's counterpart of a CUDA graph: a function's kernels, recorded once and replayed on the same memory.

A small network spends most of an update in Python, autograd and the allocator, and a replay has none of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Their Python bindings take the operator's own arguments, and cost a third of a call through torch.ops.
_BOUND = frozenset({
    "add", "addcmul", "addmm", "argmax", "cat", "clamp", "div", "dot", "gather", "mm", "mul", "sqrt", "sub", "sum",
})  # fmt: skip


class Tape(TorchDispatchMode):
    """Records what runs inside its `with` block. Control flow and Python numbers are fixed as they were there."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._calls: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first recording would import the compiler, which takes a second

    def replay(self) -> None:
        with torch.inference_mode():
            for call in self._calls:
                call()

    def __torch_dispatch__(
        self, op: OpOverload, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags:
            raise RuntimeError(f"{op} reads a tensor's values on the host, so it can't be captured.")
        result = op(*args, **(kwargs or {}))
        # Aliases, which keep their present shapes and no autograd graph.
        args, kwargs, kept = tree_map_only(Tensor, Tensor.detach, (args, dict(kwargs or {}), result))
        if op._schema.is_mutable:
            if torch.Tag.inplace_view not in op.tags:
                self._calls.append(_in_place(op, args, kwargs))
        elif not set(_memory(kept)) <= set(_memory((args, kwargs))):  # a view stays one, and needs no replay
            self._calls.append(_into(op, args, kwargs, kept))
        return result


def _memory(values: object) -> Iterator[int]:
    return (leaf.untyped_storage().data_ptr() for leaf in tree_leaves(values) if isinstance(leaf, Tensor))


def _in_place(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[], object]:
    name = op.overloadpacket.__name__
    return partial(getattr(Tensor, name, None) or getattr(torch, name, op), *args, **kwargs)


def _into(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Callable[[], object]:
    """The call again, with its results landing where they did."""
    name = op.overloadpacket.__name__
    if name == "_to_copy":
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
