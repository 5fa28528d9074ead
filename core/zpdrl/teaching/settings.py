"""How a lesson teaches: the one definition and default of each setting, for the registry, the SDK and the learner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval

from zpdrl.errors import InvalidArgumentError
from zpdrl.settings import Fraction, PositiveCount, parse_settings
from zpdrl.teaching.sync import SyncRule


@dataclass(frozen=True, kw_only=True)
class LessonSettings:
    """The defaults suit observations that are vectors. `PICTURE_DEFAULTS` has those that differ for the others."""

    strategy: str = "zone"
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
    anneal_steps: PositiveCount = 20_000
    min_episodes: Annotated[int, Interval(ge=1, le=10**9)] = 10
    score_window: Annotated[int, Interval(ge=1, le=10_000)] = 100

    def check(self) -> None:
        """Refuses what the types of single values can't."""
        SyncRule.parse(self.sync)
        if 0 < self.share < self.share_floor:
            raise InvalidArgumentError(f"share_floor ({self.share_floor}) must not be above share ({self.share}).")


# A task that is seen as grids or pictures takes ten times as many steps.
PICTURE_DEFAULTS: dict[str, Any] = {"sync": "fixed:1000", "anneal_steps": 200_000}
# Priorities are kept in the learner, so the registry has no such setting.
PRIORITY_EXPONENT = 0.5


def lesson_settings(given: Mapping[str, object], pictures: bool) -> LessonSettings:
    """Checked settings. Those that are not given have the defaults for vectors, or for grids and `pictures`."""
    settings = LessonSettings(**(PICTURE_DEFAULTS if pictures else {}) | parse_settings(LessonSettings, given))
    settings.check()
    return settings
