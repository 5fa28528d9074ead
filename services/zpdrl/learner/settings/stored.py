"""Settings as run folders, policies, study plans and teachers' notes keep them, and the one migration of those."""

import json
from collections.abc import Mapping
from dataclasses import asdict, field, fields, make_dataclass
from typing import Any

from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.settings.agents import BUILT_IN, settings_class
from zpdrl.learner.settings.run import NO_EXPERIMENT, Layer, Settings
from zpdrl.settings import parse_settings

FORMAT = 2
# The settings that format 1 may lack, each with the value that does what such a run did. Its default may be another.
# When you add a setting, add it here, so that stored runs keep their meaning and study cells their names.
_BEFORE: Layer = {
    "recipe": "plain",
    "margin_decay": "1",
    "pretrain": 0,
    "layer_norm": False,
    "env_args": {},
    "wrappers": [],
    "network": None,
    "start_from": None,
    "schedule_steps": 0,
    "learning_rate_decay": "1",
    "zone_steps": 0,
    "fading": "paper",
    "munchausen": 0.0,
    "target_rate": 0.0,
    "imitation": "margin",
    "weight_decay": 0.0,
    "centred": False,
}


def as_stored(settings: Settings) -> Layer:
    return {"format": FORMAT, **asdict(settings)}


def from_stored(stored: Mapping[str, Any], trusted: bool = False) -> Settings:
    """Settings of any format so far. No environment is made, and unless they are `trusted` no code is imported.

    Without its code, the settings of a user's own algorithm are kept as they are, unchecked.
    """
    values = dict(stored)
    require_known_format(version := values.pop("format", 1), "The run")
    if version == 1 and values.get("recipe") == "tuned":
        values["recipe"] = "0.1.0"
    agent = values.get("agent", Settings.agent)
    kind = settings_class(agent) if trusted or agent in BUILT_IN else _with_fields(values)
    known = {each.name for each in fields(kind)}
    return kind(**parse_settings(kind, {key: value for key, value in _BEFORE.items() if key in known} | values))


def require_known_format(version: int, subject: object, newest: int = FORMAT) -> None:
    if version > newest:
        raise FailedPreconditionError(
            f"{subject} has format {version}, and this zpdrl reads up to {newest}. Upgrade it."
        )


def experiment(settings: Settings) -> Layer:
    """The settings that make a run the experiment that it is. A setting that is added later does not change them."""
    values = {key: value for key, value in asdict(settings).items() if key not in NO_EXPERIMENT}
    return {key: value for key, value in values.items() if key not in _BEFORE or value != _BEFORE[key]}


def _with_fields(values: Layer) -> type[Settings]:
    own = values.keys() - {each.name for each in fields(Settings)}
    extra = [(name, Any, field(default=None)) for name in sorted(own)]
    return make_dataclass("StoredSettings", extra, bases=(Settings,), frozen=True, kw_only=True)


def recorded_settings(notes: Mapping[str, str]) -> Settings | None:
    """Those of the run that made a recording, from its notes. None if `zpdrl train` did not make it."""
    try:
        return from_stored(json.loads(notes["learner"]))
    except (LookupError, TypeError, ValueError):  # anyone may write a note under that key
        return None
