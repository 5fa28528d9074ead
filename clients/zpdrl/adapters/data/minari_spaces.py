"""An environment in the terms of Minari's metadata, and back."""

import json
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import parse_env_id
from minari.serialization import deserialize_space  # type: ignore[import-untyped]

from zpdrl.client.environments import describe
from zpdrl.experience.layout import nest
from zpdrl.experience.leaf import Leaf
from zpdrl.v1.experience_pb2 import Environment


def environment_of(metadata: Mapping[str, Any]) -> Environment:
    """The env_spec is read as text only. Making it would import and call whatever its entry points name."""
    spec = json.loads(metadata.get("env_spec") or "{}")
    name = parse_env_id(spec["id"])[1] if spec else ""
    has_spaces = "observation_space" in metadata and "action_space" in metadata
    stand_in = SimpleNamespace(
        observation_space=deserialize_space(metadata["observation_space"]) if has_spaces else spaces.Discrete(1),
        action_space=deserialize_space(metadata["action_space"]) if has_spaces else spaces.Discrete(1),
        spec=SimpleNamespace(
            id=spec.get("id", ""), name=name, entry_point=spec.get("entry_point"), kwargs=spec.get("kwargs") or {}
        ),
    )
    described = describe(stand_in).layout.environment
    found = Environment(
        id=described.id, game=described.game, preprocessing=_preprocessing(spec.get("additional_wrappers") or [])
    )
    if has_spaces:
        found.MergeFrom(Environment(observation=described.observation, action=described.action))
    return found


def _preprocessing(wrappers: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """What the wrappers' names say about rewards and terminals."""
    found, changes = {}, []
    for wrapper in wrappers:
        name, settings = wrapper["name"], wrapper.get("kwargs") or {}
        if "Reward" in name:
            limits = (settings.get("min_reward", -1), settings.get("max_reward", 1))
            changes.append("clipped" if "Clip" in name and limits == (-1, 1) else name)
            found["reward"] = ", ".join(changes)
        if name == "EpisodicLifeEnv" or settings.get("terminal_on_life_loss"):
            found["life_terminal"] = "true"
    return found


def leaf_space(leaf: Leaf) -> Space[Any]:
    """A recording keeps a space's dtype, shape and bounds, but not its class, so this takes the usual one."""
    low, high = np.broadcast_to(leaf.low, leaf.shape), np.broadcast_to(leaf.high, leaf.shape)
    if leaf.dtype.kind == "f":
        return spaces.Box(low.astype(leaf.dtype), high.astype(leaf.dtype), leaf.shape, leaf.dtype.type)
    if leaf.dtype == np.int64 and max(np.abs(low).max(), np.abs(high).max()) < 2**31:
        counts, start = (high - low + 1).astype(np.int64), low.astype(np.int64)
        return (
            spaces.MultiDiscrete(counts, start=start) if leaf.shape else spaces.Discrete(int(counts), start=int(start))
        )
    if leaf.dtype == np.int8 and leaf.shape and (low == 0).all() and (high == 1).all():
        return spaces.MultiBinary(leaf.shape if len(leaf.shape) > 1 else leaf.shape[0])
    least, most = (0, 1) if leaf.dtype == bool else (np.iinfo(leaf.dtype).min, np.iinfo(leaf.dtype).max)
    # Through Python's integers, because the largest int64 is no float.
    bounds = [[int(min(max(value, least), most)) for value in bound.ravel().tolist()] for bound in (low, high)]
    low, high = (np.array(bound, leaf.dtype).reshape(leaf.shape) for bound in bounds)
    return spaces.Box(low, high, leaf.shape, leaf.dtype.type)


def space_of(leaves: Sequence[Leaf], of_leaf: Callable[[Leaf], Any] = leaf_space) -> Any:
    def as_space(tree: Any) -> Any:
        return spaces.Dict({key: as_space(tree[key]) for key in tree}) if isinstance(tree, dict) else tree

    return as_space(nest(leaves, [of_leaf(leaf) for leaf in leaves]))
