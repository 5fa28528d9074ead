"""Finds a saved policy, and reads what its file says of it. That needs no torch, and imports none of a user's code."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import spaces
from safetensors import SafetensorError, safe_open

from zpdrl.errors import DataLossError, InvalidArgumentError, NotFoundError
from zpdrl.learner.policies.space_formats import space_from_json
from zpdrl.learner.runs.reading import CHECKPOINT, POLICIES, read_settings, refusing_damage
from zpdrl.learner.settings import Settings
from zpdrl.learner.settings.stored import from_stored, require_known_format

FORMAT = 1
METADATA_KEY = "zpdrl policy"
# The settings that may name code: those that a policy needs to act, and those that it needs to play.
POLICY_CODE, ENVIRONMENT_CODE = ("agent", "network"), ("env", "wrappers")


@dataclass(frozen=True)
class Description:
    path: Path
    settings: Settings
    # The observations' and the actions'. None for a run of format 1, whose policy is in its checkpoint.
    spaces: tuple[spaces.Space[Any], spaces.Space[Any]] | None
    step: int = 0
    # That of the evaluation which made it the best. Being the best of several, it is partly luck.
    selection_score: float | None = None


def read_description(source: str | os.PathLike[str], which: str = "best") -> Description:
    """`source` is a policy's file or a run's folder. Where a run has evaluated no policy, its best is its last."""
    if which not in POLICIES:
        raise InvalidArgumentError(f'which is {which!r}. Use "best" or "last".')
    path = Path(source).expanduser()
    if not path.exists():
        raise NotFoundError(f"There is no run or policy {path}. Name a run's folder, or a policy's file in one.")
    if path.is_dir():
        saved = [path / POLICIES[each] for each in (which, "last") if (path / POLICIES[each]).is_file()]
        if not saved:
            return Description(path / CHECKPOINT, read_settings(path), None)
        path = saved[0]
    try:
        with safe_open(path, "np") as file:  # type: ignore[no-untyped-call, unused-ignore]
            text = (file.metadata() or {}).get(METADATA_KEY)
    except SafetensorError as error:
        raise DataLossError(
            f"{path} is no policy, or is damaged ({error}). Name a run's folder, or restore it."
        ) from None
    if text is None:
        raise InvalidArgumentError(f"{path} is not a zpdrl policy. Name a run's folder, or a policy's file in one.")
    with refusing_damage(path):
        facts = json.loads(text)
        require_known_format(facts["format"], path, FORMAT)
        both = space_from_json(facts["observation_space"]), space_from_json(facts["action_space"])
        return Description(path, from_stored(facts["settings"]), both, facts["step"], facts["selection_score"])
