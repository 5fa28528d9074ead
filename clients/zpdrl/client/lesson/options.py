"""The settings of a lesson that concern the learner's side alone."""

from dataclasses import dataclass
from numbers import Real

from zpdrl.client.lesson.reporter import StrategyFunction
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import MAX_STEPS_A_CALL


@dataclass(frozen=True)
class LearnerOptions:
    strategy: StrategyFunction | None
    report_every: int
    priority_exponent: float
    memory_limit: int | None
    decoded_limit: int | None

    def __post_init__(self) -> None:
        if not isinstance(self.report_every, int) or not 0 < self.report_every <= MAX_STEPS_A_CALL:
            raise InvalidArgumentError(f"report_every is {self.report_every}. Use 1 to {MAX_STEPS_A_CALL:,} steps.")
        if not isinstance(self.priority_exponent, Real) or not 0 <= float(self.priority_exponent) <= 1:
            raise InvalidArgumentError(f"priority_exponent is {self.priority_exponent}. Use a value from 0 to 1.")
        for name, limit in (("memory_limit", self.memory_limit), ("decoded_limit", self.decoded_limit)):
            if limit is not None and not (isinstance(limit, Real) and float(limit) >= 0):
                raise InvalidArgumentError(f"{name} is {limit!r}. Give a number of bytes.")
