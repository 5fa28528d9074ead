"""An environment in the terms of Minari's metadata, and back."""

import json
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import parse_env_id
from minari.serialization import deserialize_space  # type: ignore[import-untyped]

from zpdrl.adapters.data.source import Origin
from zpdrl.client.environments.arguments import FRAME_LIMIT, TIME_LIMIT, Task, task_arguments
from zpdrl.client.environments.description import Findings, note, survey
from zpdrl.client.environments.spaces import stored_form
from zpdrl.experience.schema.array_spec import ArraySpec
from zpdrl.experience.schema.layout import nest
from zpdrl.v1.experience_pb2 import Environment


def origin_of(metadata: Mapping[str, Any]) -> Origin:
    """The env_spec is read as text only. Making it would import and call whatever its entry points name."""
    environment, known = Environment(), {}
    if spec := json.loads(metadata.get("env_spec") or "{}"):
        found = _findings(spec)
        environment = Environment(
            id=found.id, game=found.game, arguments=found.task.arguments, preprocessing=found.preprocessing
        )
    if "observation_space" in metadata and "action_space" in metadata:
        known = {"obs": deserialize_space(metadata["observation_space"])}
        known["action"] = deserialize_space(metadata["action_space"])
        environment.observation.extend(stored_form("obs", known["obs"])[0])
        environment.action.extend(stored_form("action", known["action"])[0])
    return Origin(environment, known)


def _findings(spec: Mapping[str, Any]) -> Findings:
    given, is_atari = dict(spec.get("kwargs") or {}), "ale_py" in str(spec.get("entry_point"))
    name = (is_atari and given.get("game")) or parse_env_id(spec["id"])[1]
    found = survey(SimpleNamespace(spec=SimpleNamespace(id=spec["id"], name=name, entry_point=None, kwargs={})))
    if is_atari:
        if isinstance(given.get("frameskip"), int):
            found.skip_frames(given["frameskip"])
        if "repeat_action_probability" in given:
            found.preprocessing["sticky_actions"] = f"{given['repeat_action_probability']:g}"
        given = {key: given.get(key) or None for key in ("mode", "difficulty", FRAME_LIMIT)}
    # None stands for a value that the environment works out, and a path for a file that is not here.
    given = {key: value for key, value in given.items() if value is not None and "/" not in str(value)}
    found.task = Task(task_arguments(given | {TIME_LIMIT: None}), [], "")
    if spec.get(TIME_LIMIT):
        found.limit_time(spec[TIME_LIMIT])

    is_all_known = True
    for wrapper in spec.get("additional_wrappers") or []:
        is_all_known &= _note_wrapper(wrapper["name"], wrapper.get("kwargs") or {}, found)
    del found.preprocessing["score"]
    found.preprocessing |= found.drifting
    if not is_all_known:  # Such a wrapper may have changed anything.
        unchanged = {"reward": "raw", "life_terminal": "false"}.items()
        found.preprocessing = dict(found.preprocessing.items() - unchanged)
    return found


def _note_wrapper(name: str, given: Mapping[str, Any], found: Findings) -> bool:
    """Notes a stand-in, so that a wrapper gets the name that it gets live. Returns whether it is Gymnasium's own."""
    changes_reward = "Reward" in name and not name.startswith("Normalize")
    stand_in = type(name, (type("RewardWrapper", (), {}),) if changes_reward else (), {})()
    vars(stand_in).update({f"_{key}": value for key, value in given.items()}, **given, _saved_kwargs=given)
    try:
        note(stand_in, found)
    except AttributeError:  # It skips frames, but the spec does not say how many.
        found.preprocessing.pop("frame_skip", None)
    if given.get("terminal_on_life_loss"):
        found.preprocessing["life_terminal"] = "true"
    return name in wrappers.__all__ or name == "DataCollector"


def _leaf_space(leaf: ArraySpec) -> Any:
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


def space_of(leaves: Sequence[ArraySpec]) -> Any:
    def as_space(tree: Any) -> Any:
        return spaces.Dict({key: as_space(tree[key]) for key in tree}) if isinstance(tree, dict) else tree

    return as_space(nest(leaves, [_leaf_space(leaf) for leaf in leaves]))
