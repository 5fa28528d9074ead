"""A lesson's settings as they travel: the same names, with `replay` as an enum."""

from collections.abc import Mapping
from typing import Any

from zpdrl.v1 import resources_pb2 as pb

_REPLAYS = {"local": pb.REPLAY_LOCAL, "hosted": pb.REPLAY_HOSTED}
_REPLAY_NAMES = {number: name for name, number in _REPLAYS.items()}


def as_message(settings: Mapping[str, Any]) -> pb.LessonSettings:
    """Of checked settings, some or all."""
    given = dict(settings)
    return pb.LessonSettings(replay=_REPLAYS.get(given.pop("replay", ""), pb.REPLAY_UNSPECIFIED), **given)


def from_message(message: pb.LessonSettings) -> dict[str, Any]:
    """The settings that it sets, unchecked."""
    return {
        field.name: _REPLAY_NAMES.get(value, value) if field.name == "replay" else value
        for field, value in message.ListFields()
    }
