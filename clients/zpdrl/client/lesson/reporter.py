"""Reports a student's rewards at fixed step counts, and holds the registry's last decisions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zpdrl.client.lifecycle.state import Saved
from zpdrl.client.transport.outbox import Outbox, join
from zpdrl.client.transport.rpc import Rpc
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import MAX_STEPS_A_CALL
from zpdrl.teaching.selection import level
from zpdrl.teaching.sync import SyncRule
from zpdrl.v1 import teaching_pb2 as pb
from zpdrl.v1.experience_pb2 import Episode
from zpdrl.v1.resources_pb2 import Lesson, Selection

# From the snapshots' scores and the student's, to an index or one weight per snapshot.
StrategyFunction = Callable[[Sequence[float], float], Any]


class Reporter:
    def __init__(
        self,
        rpc: Rpc,
        lesson: Lesson,
        every: int,
        ladder: list[float],
        strategy: StrategyFunction | None,
        saved: Saved,
    ) -> None:
        self._rpc, self._id, self.epoch = rpc, lesson.id, len(lesson.cuts)
        rule = SyncRule.parse(lesson.settings.sync)
        # A rule that syncs at every check needs no reply, and so no report and no write to disk.
        self._certain_period = rule.period if rule.is_fixed else 0
        self._periods = (every,) if rule.is_fixed else (every, rule.period)
        self._ladder, self._strategy = ladder, strategy if ladder else None
        self.progress, self.share, self.imitation = lesson.progress, lesson.share, lesson.imitation
        self.score = lesson.score if lesson.HasField("score") else None
        self.sync_pending: bool = saved.header.get("sync_pending", False)
        # The level for which the user's strategy last chose.
        self.chosen_for: float | None = saved.header.get("chosen_for")
        self._level = level(ladder, lesson.score, lesson.progress.episodes, lesson.settings.min_episodes)
        self.outbox = Outbox(rpc, pb.ReportRewardsRequest, pb.ReportRewardsResponse, self.epoch, saved.parts["reports"])
        self.steps = lesson.progress.steps + sum(len(request.rewards) for request in self.outbox.requests)
        self._begin_report()
        pending = pb.ReportRewardsRequest.FromString(saved.parts["unreported"])
        self._rewards, self._episodes = list(pending.rewards), list(pending.episodes)
        self.steps += len(self._rewards)
        self._select()

    @property
    def selection(self) -> Selection:
        return self.progress.selection

    def _begin_report(self) -> None:
        self._rewards, self._episodes = [], []
        self._due = min((self.steps // period + 1) * period for period in self._periods)

    def add(self, reward: float, score: float | None) -> None:
        if score is not None:
            self._episodes.append(Episode(step=self.steps, score=score))
        self._rewards.append(reward)
        self.steps += 1
        if self._certain_period and self.steps % self._certain_period == 0:
            self.sync_pending = True
        if len(self._rewards) == MAX_STEPS_A_CALL:
            self.seal()

    def seal_if_due(self) -> None:
        if self.steps >= self._due:
            self.seal()

    def seal(self) -> None:
        if self._rewards:
            self.outbox.requests.append(self._pending())
            self._begin_report()

    def _pending(self) -> pb.ReportRewardsRequest:
        offset = self.steps - len(self._rewards)
        return pb.ReportRewardsRequest(
            lesson=self._id, epoch=self.epoch, offset=offset, rewards=self._rewards, episodes=self._episodes
        )

    def send(self) -> None:
        """Sends the sealed reports."""
        for reply in self.outbox.send() if self.outbox.requests else ():
            self.progress, self.share, self.imitation = reply.progress, reply.share, reply.imitation
            self.score = reply.score if reply.HasField("score") else None
            self.sync_pending |= reply.sync and not self._certain_period
            self._level = reply.level
        if self._strategy:
            self._select()

    def save(self) -> dict[str, bytes]:
        """With the steps that are not due yet. Reporting them now would let a checkpoint change the run."""
        return {"reports": join(self.outbox.requests), "unreported": self._pending().SerializeToString()}

    def _select(self) -> None:
        """Runs the user's strategy here, and tells the registry its result."""
        if not self._strategy or self.chosen_for == self._level:
            return
        name = getattr(self._strategy, "__name__", "The strategy")
        result = self._strategy(list(self._ladder), self._level)
        weights = np.asarray(result)
        if weights.ndim == 0 and weights.dtype.kind in "iu" and -len(self._ladder) <= weights < len(self._ladder):
            weights = np.arange(len(self._ladder)) == weights % len(self._ladder)
        if weights.shape != (len(self._ladder),) or weights.dtype.kind not in "biuf":
            raise InvalidArgumentError(
                f"{name} returned {result!r:.200}. Return the index of one of the {len(self._ladder)} snapshots, "
                "or one weight for each."
            )
        reason = f"{name} chose this for score {self._level:.5g}."
        request = pb.SetSelectionRequest(
            lesson=self._id, epoch=self.epoch, weights=weights.astype(float), reason=reason
        )
        self.progress = self._rpc.call(pb.SetSelectionResponse, request).progress
        self.chosen_for = self._level
