"""How good a teacher is."""

from bisect import bisect
from collections.abc import Sequence
from statistics import fmean, mean, median


def level_of(scores: Sequence[float]) -> float:
    """The mean score of a teacher's best snapshots, which are picked by their neighbours' scores and not their own.

    The highest score is partly luck. As in double Q-learning, one half of the data picks and the other gives the value:
    the odd snapshots pick among the even ones, and the reverse. So where scores differ only by chance, the level is on
    average the teacher's mean.
    """
    if len(scores) == 1:
        return scores[0]
    even, odd = range(0, len(scores), 2), range(1, len(scores), 2)
    return mean(mean(scores[i] for i in _best(scores, *halves)) for halves in ((even, odd), (odd, even)))


def _best(scores: Sequence[float], candidates: range, judges: range) -> list[int]:
    """Each candidate is rated by its two nearest judges. The best are those within chance of the top rating."""
    firsts = (max(min(bisect(judges, i) - 1, len(judges) - 2), 0) for i in candidates)
    nearest = [[scores[judge] for judge in judges[first : first + 2]] for first in firsts]
    chance = median(max(pair) - min(pair) for pair in nearest) / 2
    least = max(map(fmean, nearest)) - chance
    return [i for i, pair in zip(candidates, nearest, strict=True) if fmean(pair) >= least]
