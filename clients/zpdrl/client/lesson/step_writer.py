"""The half of a lesson that takes a student's steps: it stores them in the replay, and reports their rewards."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zpdrl.client.lesson.reporter import Reporter
from zpdrl.client.lifecycle.state import Saved
from zpdrl.client.queries.views import Episode
from zpdrl.client.replay.base import Replay
from zpdrl.client.transport.outbox import MOST_REQUESTS
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import check_rewards
from zpdrl.experience.encoding.packer import Step
from zpdrl.v1.resources_pb2 import Lesson


class StepWriter:
    """`before_report` is called before each report, whose reply may change the selection and the share."""

    def __init__(
        self, lesson: Lesson, reporter: Reporter, replay: Replay, before_report: Callable[[], None], saved: Saved
    ) -> None:
        self._reporter, self._replay, self._before_report = reporter, replay, before_report
        self._n_step, self._lane_steps = lesson.settings.n_step, [0] * (lesson.environment.lanes or 1)
        # Whether the student has a complete row.
        self.has_row: bool = saved.header.get("has_row", False)

    def make_room(self) -> None:
        """Raises if too much is unsent to take more steps, and it still can't be sent."""
        if self._reporter.outbox.full or self._replay.backlog >= MOST_REQUESTS:
            self._send_what_is_due()

    def write(self, steps: Iterable[tuple[Step, float | None]], ended: list[Episode]) -> None:
        """Takes steps, each with the score of the episode that it ends. Those go to `ended`, even if sending fails."""
        for step, score in steps:
            if score is not None:
                ended.append(Episode(self._reporter.steps, score))
            self._reporter.add(step.reward, score)
            self._replay.add(step)
            if not self.has_row:
                self._lane_steps[step.lane] += 1
                self.has_row = step.terminated or step.truncated or self._lane_steps[step.lane] >= self._n_step
        self._send_what_is_due()

    def report(self, rewards: Sequence[float], scores: Sequence[float]) -> None:
        """Takes the rewards of steps that are stored elsewhere. The episodes count as ending in the last ones."""
        check_rewards(rewards)
        check_rewards(scores, "score")
        if len(scores) > len(rewards):
            raise InvalidArgumentError(
                f"Got {len(scores)} scores for {len(rewards)} steps. Pass each with its last step."
            )
        for reward, score in zip(rewards, [*[None] * (len(rewards) - len(scores)), *scores], strict=True):
            self._reporter.add(reward, score)
        self._send_what_is_due()

    def flush(self) -> None:
        """Sends every step, due or not."""
        self._before_report()
        self._replay.flush()
        self._reporter.seal()
        self._reporter.send()

    def save(self, final: bool) -> Saved:
        """Its part of the lesson's state, with the reports that are unsent and the replay."""
        reporter, replay = self._reporter, self._replay.save(final)
        header: dict[str, Any] = {"sync_pending": reporter.sync_pending, "chosen_for": reporter.chosen_for}
        return Saved(header | {"has_row": self.has_row} | replay.header, {**reporter.save(), **replay.parts})

    def _send_what_is_due(self) -> None:
        self._reporter.seal_if_due()
        if self._reporter.outbox.requests:
            self._before_report()
            self._reporter.send()
        if self._replay.backlog:
            self._replay.flush()
