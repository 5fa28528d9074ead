"""When to sync the target network."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from zpdrl.errors import InvalidArgumentError, did_you_mean

_RULES = ("fixed", "adaptive", "adaptive-paper")


@dataclass(frozen=True)
class SyncRule:
    name: str
    period: int

    @classmethod
    def parse(cls, text: str) -> "SyncRule":
        name, _, period = "".join(text.split()).lower().partition(":")
        if name not in _RULES or not re.fullmatch(r"[1-9][0-9]{0,11}", period):
            raise InvalidArgumentError(
                f"Unknown sync rule {text[:80]!r}. Use fixed:C, adaptive:C or adaptive-paper:C, where C is a whole "
                "number of steps above 0, as in adaptive:1000."
                + ("" if name in _RULES else did_you_mean(name[:80], _RULES))
            )
        return cls(name, int(period))

    @property
    def is_fixed(self) -> bool:
        return self.name == "fixed"

    def __str__(self) -> str:
        return f"{self.name}:{self.period}"


@dataclass(frozen=True)
class RewardQueue:
    """The paper's queue of 2C rewards. Checks fall on the halves' borders, so two weighted sums stand for all of it."""

    old_sum: float | None = None
    new_sum: float = 0.0
    holds: int = 0


@dataclass(frozen=True)
class Check:
    step: int
    sync: bool
    reason: str


def decide(rule: SyncRule, old: float | None, new: float, holds: int, max_holds: int) -> tuple[bool, str]:
    """Whether to sync at a check, and why, given the weighted mean rewards of the old and the new half."""
    if rule.is_fixed:
        return True, "The rule syncs at every check."
    if old is None:
        return rule.name == "adaptive", "The reward queue is not full yet."
    if new < old:
        return True, f"Mean reward fell from {old:.4g} to {new:.4g}."
    if new == old:
        return rule.name == "adaptive", f"Mean reward stayed at {new:.4g}."
    if rule.name == "adaptive" and holds >= max_holds:
        return True, f"Mean reward rose from {old:.4g} to {new:.4g}, but the target was held {holds} times in a row."
    return False, f"Mean reward rose from {old:.4g} to {new:.4g}."


def push(
    rule: SyncRule, queue: RewardQueue, step: int, rewards: Iterable[float], max_holds: int
) -> tuple[RewardQueue, list[Check]]:
    """The queue after the rewards that follow `step`, and the checks that fall among them."""
    old_sum, new_sum, holds = queue.old_sum, queue.new_sum, queue.holds
    period, checks = rule.period, []
    total_weight = period * (period + 1) / 2
    # One by one and in order, so that equal halves tie exactly however the rewards were split into reports.
    for reward in rewards:
        weight = step % period + 1
        new_sum += weight * reward
        step += 1
        if weight == period:
            old = None if old_sum is None else old_sum / total_weight
            checks.append(Check(step, *decide(rule, old, new_sum / total_weight, holds, max_holds)))
            old_sum, new_sum, holds = new_sum, 0.0, 0 if checks[-1].sync else holds + 1
    return RewardQueue(old_sum, new_sum, holds), checks
