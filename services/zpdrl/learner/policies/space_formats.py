"""A Gymnasium space as JSON, so that a policy's file describes its own observations and actions."""

from typing import Any

import numpy as np
from gymnasium import spaces

from zpdrl.client.environments.spaces import parts_of
from zpdrl.errors import InvalidArgumentError


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"kind": "Dict", "parts": [[key, space_to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
        return {"kind": kind, "parts": [space_to_json(part) for part in space.spaces]}
    if not any(parts_of(space)):
        return {"kind": "Text"}
    array = {"shape": space.shape, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"kind": "Box", **array, "low": _compact(space.low), "high": _compact(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", **array, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "MultiDiscrete", **array, "n": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", **array}
    raise InvalidArgumentError(f"A policy can't describe the space {space}. Use Gymnasium's own, through a wrapper.")


def space_from_json(form: dict[str, Any]) -> spaces.Space[Any]:
    match form["kind"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in form["parts"]])
        case "Tuple" | "OneOf":
            return (spaces.Tuple if form["kind"] == "Tuple" else spaces.OneOf)(map(space_from_json, form["parts"]))
        case "Text":
            return spaces.Text(1)  # A policy reads no text.
        case "Box":
            low, high = (np.full(form["shape"], form[end], form["dtype"]) for end in ("low", "high"))
            return spaces.Box(low, high, dtype=form["dtype"])
        case "Discrete":
            return spaces.Discrete(form["n"], start=form["start"], dtype=form["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(form["n"], form["dtype"], start=form["start"])
        case "MultiBinary":
            return spaces.MultiBinary(form["shape"] if len(form["shape"]) > 1 else form["shape"][0])
    raise ValueError(f"the kind of space {form['kind']!r} is unknown")


def _compact(bound: Any) -> Any:
    return bound.flat[0].item() if (bound == bound.flat[0]).all() else bound.tolist()
