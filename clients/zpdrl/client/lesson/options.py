"""The keywords of `Registry.lesson`: the lesson's settings, and the options that concern the learner's side alone."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Literal, TypedDict

from annotated_types import Interval

from zpdrl.client.lesson.reporter import StrategyFunction
from zpdrl.experience.encoding.checks import MAX_STEPS_A_CALL
from zpdrl.settings import Fraction, NotNegative, parse_settings
from zpdrl.teaching.messages import as_message
from zpdrl.teaching.settings import PRIORITY_EXPONENT, LessonSettings
from zpdrl.v1 import resources_pb2


class LessonKeywords(TypedDict, total=False):
    """For type checkers and editors. The defaults and ranges are in `LessonSettings` and `LearnerOptions`."""

    strategy: str | StrategyFunction
    zone_steps: int
    sync: str
    max_holds: int
    seed: int
    gamma: float
    n_step: int
    replay: Literal["local", "hosted"]
    capacity: int
    share: float
    share_floor: float
    share_recovers: bool
    fading: Literal["evidence", "paper"]
    anneal_steps: int
    pretrain: int
    min_episodes: int
    score_window: int
    report_every: int
    priority_exponent: float
    memory_limit: float | None
    decoded_limit: float | None


@dataclass(frozen=True, kw_only=True)
class LearnerOptions:
    """What the registry never sees. A resume may change them."""

    report_every: Annotated[int, Interval(ge=1, le=MAX_STEPS_A_CALL)] = 250
    priority_exponent: Fraction = PRIORITY_EXPONENT
    memory_limit: NotNegative | None = None
    decoded_limit: NotNegative | None = None


@dataclass(frozen=True, kw_only=True)
class _Keywords(LessonSettings, LearnerOptions):
    pass


def parse_keywords(
    keywords: Mapping[str, object],
) -> tuple[resources_pb2.LessonSettings, LearnerOptions, StrategyFunction | None]:
    """The settings that were given, the options, and the strategy if it is a function. None means left out."""
    given = {key: value for key, value in keywords.items() if value is not None}
    strategy = given.get("strategy")
    function = strategy if callable(strategy) else None
    if function is not None:
        given["strategy"] = "manual"
    given |= {key: sys.maxsize for key in ("memory_limit", "decoded_limit") if given.get(key) == math.inf}
    parsed = parse_settings(_Keywords, given, "See docs/sdk.md.")
    own = {field.name: parsed.pop(field.name) for field in fields(LearnerOptions) if field.name in parsed}
    return as_message(parsed), LearnerOptions(**own), function
