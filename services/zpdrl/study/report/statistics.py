"""Means over runs, and their bootstrap intervals. Resampling is seeded, so a report repeats."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Numbers = NDArray[np.float64]

RESAMPLES = 2_000
_PERCENTILES = (2.5, 97.5)


class Interval(NamedTuple):
    """An estimate with its 95% interval. The ends are NaN where one run is all there is."""

    value: Numbers
    low: Numbers
    high: Numbers


class Bound(NamedTuple):
    """An estimate that is known to err to one side. Its interval has only the end that still holds."""

    side: Literal["at least", "at most"]
    value: float
    end: float


def bounded(estimate: Interval, too_low: bool, too_high: bool = False) -> Interval | Bound | None:
    """What an estimate still says, if runs that were cut short have pulled it down, or up. With both, nothing."""
    if too_low and too_high:
        return None
    if too_low:
        return Bound("at least", float(estimate.value), float(estimate.low))
    return Bound("at most", float(estimate.value), float(estimate.high)) if too_high else estimate


def mean_interval(runs: ArrayLike) -> Interval:
    """The mean over the first axis, which holds the runs. Whole runs are resampled."""
    values = np.asarray(runs, float)
    count = len(values)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return _interval(values.mean(0), draws @ values / count, count > 1)


def interquartile_mean(values: ArrayLike) -> Numbers:
    """The mean of the last axis without its lowest and highest quarter, rounded down to whole values."""
    ordered = np.sort(np.asarray(values, float))
    cut = ordered.shape[-1] // 4
    return np.asarray(ordered[..., cut : ordered.shape[-1] - cut].mean(-1))


def interquartile_interval(by_case: Sequence[Sequence[float]]) -> Interval:
    """The interquartile mean of all runs. Each resample draws as many runs of each case as it has."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(runs, (RESAMPLES, len(runs))) for runs in by_case])
    repeated = any(len(runs) > 1 for runs in by_case)
    return _interval(interquartile_mean(np.concatenate(by_case)), interquartile_mean(resampled), repeated)


def geometric_ratio(ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]] | None = None) -> Interval:
    """The geometric mean over cases of that over their runs, divided by that of `theirs`."""
    rng = np.random.default_rng(0)
    value, resampled = 0.0, np.zeros(RESAMPLES)
    for sign, by_case in ((1, ours), (-1, theirs or [])):
        for logs in map(np.log, by_case):
            value += sign * logs.mean() / len(by_case)
            resampled += sign * rng.choice(logs, (RESAMPLES, len(logs))).mean(1) / len(by_case)
    return _interval(np.exp(np.asarray(value)), np.exp(resampled), any(len(runs) > 1 for runs in ours))


def ratio_of_means(ours: Sequence[Sequence[float]], theirs: Sequence[Sequence[float]]) -> Interval:
    """The geometric mean over cases of our runs' mean over theirs. Every mean must be above 0.

    A resampled one that is not counts as 0, so the interval may reach to 0 or to infinity.
    """
    rng = np.random.default_rng(0)
    value, resampled = 0.0, np.zeros(RESAMPLES)
    with np.errstate(divide="ignore", invalid="ignore"):
        for sign, by_case in ((1, ours), (-1, theirs)):
            for runs in by_case:
                value += sign * np.log(np.mean(runs)) / len(by_case)
                means = rng.choice(runs, (RESAMPLES, len(runs))).mean(1)
                resampled += sign * np.log(means.clip(0)) / len(by_case)
    ratios = np.exp(resampled)
    # Nothing over nothing could be any ratio, so it counts against both ends.
    low = np.percentile(np.where(np.isnan(ratios), 0, ratios), _PERCENTILES[0], method="nearest")
    high = np.percentile(np.where(np.isnan(ratios), np.inf, ratios), _PERCENTILES[1], method="nearest")
    ends = (low, high) if any(len(runs) > 1 for runs in ours) else (np.nan, np.nan)
    return Interval(*map(np.asarray, (np.exp(value), *ends)))


def winner(scores: Mapping[str, float]) -> str | None:
    """The arm with the highest score, or None for a tie."""
    best = [arm for arm, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 else None


def _interval(value: Numbers, resampled: Numbers, repeated: bool) -> Interval:
    low, high = np.percentile(resampled, _PERCENTILES, axis=0) if repeated else (value * np.nan, value * np.nan)
    return Interval(value, low, high)
