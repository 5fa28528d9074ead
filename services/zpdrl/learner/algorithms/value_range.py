"""The range of a distributional network's atoms, which widens to cover the returns that the task turns out to have."""

from collections.abc import Sequence

from zpdrl.learner.settings import QLearningSettings

# Each widening shifts what the network has learnt, so it leaves room for more.
_HEADROOM = 1.5


class ValueRange:
    def __init__(self, settings: QLearningSettings) -> None:
        self.low, self.high, self._gamma = settings.v_min, settings.v_max, settings.gamma
        self._low_moves, self._high_moves = settings.range_can_widen()
        self.restart()

    def restart(self) -> None:
        # For each lane, the lowest and the highest discounted sum of a run of rewards that ends at its last step.
        self._sums: dict[int, tuple[float, float]] = {}

    def cover(self, lanes: Sequence[int], rewards: Sequence[float], terminated: Sequence[bool]) -> bool:
        """Takes in steps, and says whether the range has moved. Values go on past a time limit, and so do the sums."""
        before = self.low, self.high
        for lane, reward, ended in zip(lanes, rewards, terminated, strict=True):
            low, high = self._sums.get(lane, (0.0, 0.0))
            low, high = reward + self._gamma * min(low, 0), reward + self._gamma * max(high, 0)
            self._sums[lane] = (0.0, 0.0) if ended else (low, high)
            if low < self.low and self._low_moves:
                self.low = _HEADROOM * low
            if high > self.high and self._high_moves:
                self.high = _HEADROOM * high
        return (self.low, self.high) != before
