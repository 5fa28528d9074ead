"""How a lesson teaches: the one definition and default of each setting, for the registry, the SDK and the learner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval

from zpdrl.errors import InvalidArgumentError
from zpdrl.settings import Count, Fraction, PositiveCount, parse_settings
from zpdrl.teaching.selectors import ZONE_STEPS
from zpdrl.teaching.sync import SyncRule


@dataclass(frozen=True, kw_only=True)
class LessonSettings:
    """The defaults suit observations that are vectors. `lesson_defaults` has those that differ for the others."""

    strategy: str = "zone"
    zone_steps: Count = ZONE_STEPS
    sync: str = "fixed:100"
    max_holds: Annotated[int, Interval(ge=0, le=10**9)] = 4
    seed: Annotated[int, Interval(ge=0, le=2**64 - 1)] = 0
    gamma: Fraction = 0.99
    n_step: Annotated[int, Interval(ge=1, le=100)] = 1
    replay: Literal["local", "hosted"] = "local"
    capacity: Annotated[int, Interval(ge=1, le=10**10)] = 100_000
    share: Fraction = 0.5
    share_floor: Fraction = 0.0
    share_recovers: bool = True
    fading: Literal["evidence", "paper"] = "evidence"
    anneal_steps: PositiveCount = 5_000
    pretrain: Count = 1_000
    min_episodes: Annotated[int, Interval(ge=1, le=10**9)] = 10
    score_window: Annotated[int, Interval(ge=1, le=10_000)] = 100

    def check(self) -> None:
        """Refuses what the types of single values can't."""
        SyncRule.parse(self.sync)
        if 0 < self.share < self.share_floor:
            raise InvalidArgumentError(f"share_floor ({self.share_floor}) must not be above share ({self.share}).")


# Priorities are kept in the learner, so the registry has no such setting.
PRIORITY_EXPONENT = 0.5


def lesson_defaults(family: str, fading: str) -> dict[str, Any]:
    """Those that replace the fields' own. A task that is seen as grids or pictures takes more steps and updates."""
    if family == "vector":
        return {"anneal_steps": 20_000} if fading == "paper" else {}
    return {
        "sync": "fixed:1000",
        "anneal_steps": 200_000 if fading == "paper" else 20_000,
        "pretrain": 4_000 if family == "grid" else 10_000,
    }


def lesson_settings(given: Mapping[str, object], family: str) -> LessonSettings:
    """Checked settings. Those that are not given have the defaults for a "vector", a "grid" or "pixels"."""
    parsed = parse_settings(LessonSettings, given)
    defaults = lesson_defaults(family, parsed.get("fading", LessonSettings.fading))
    if parsed.get("share") == 0:
        defaults["pretrain"] = 0
    settings = LessonSettings(**defaults | parsed)
    settings.check()
    return settings
