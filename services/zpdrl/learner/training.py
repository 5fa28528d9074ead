"""The training loop."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from zpdrl.client import Lesson, Recorder, Registry
from zpdrl.errors import FailedPreconditionError
from zpdrl.learner.agent import Agent
from zpdrl.learner.attempts import Attempt
from zpdrl.learner.checkpoint import Position, Sections, as_bytes, as_tensors, load_checkpoint, save_checkpoint
from zpdrl.learner.environments import make_lanes, start
from zpdrl.learner.evaluation import play
from zpdrl.learner.folders import claim, how_to_resume
from zpdrl.learner.machine import tuned_for
from zpdrl.learner.metrics import Metrics
from zpdrl.learner.monitor import Monitor
from zpdrl.learner.opening import open_lesson, open_recorder
from zpdrl.learner.outage import Outage
from zpdrl.learner.runs import CHECKPOINT, Row, Run, read_run
from zpdrl.learner.schedule import Schedule
from zpdrl.learner.settings import Settings
from zpdrl.learner.signals import StoppedError, stop_requests
from zpdrl.learner.value_range import ValueRange
from zpdrl.learner.zpd_snapshots import ZpdSnapshots
from zpdrl.teaching.sync import SyncRule

_MOST_BATCHES_AT_ONCE = 8
_TEACHER_STEPS_READ = 10_000


def train(
    settings: Settings,
    registry: Registry,
    out: Path,
    resume: bool = False,
    on_progress: Callable[[Row], None] = lambda row: None,
    monitor: Monitor | None = None,
    on_start: Callable[[Position], None] = lambda position: None,
) -> Run:
    """Train in the folder `out`. With `resume`, carry on from whatever an earlier attempt left there."""
    with claim(out, settings, resume) as attempt:
        if not read_run(out).end:
            with stop_requests() as stop_requested, tuned_for(settings), ExitStack() as resources:
                training = _Training(settings, registry, attempt, monitor or Monitor(), stop_requested, resources)
                on_start(training.at)
                training.run(on_progress)
    return read_run(out)


class _Training:
    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        attempt: Attempt,
        monitor: Monitor,
        stop_requested: Callable[[], bool],
        resources: ExitStack,
    ) -> None:
        self.settings, self.registry, self.attempt, self.monitor = settings, registry, attempt, monitor
        self.stop_requested, self.outage = stop_requested, Outage()
        fresh = not (attempt.folder / CHECKPOINT).exists()
        self.at, saved = (Position(), {}) if fresh else load_checkpoint(attempt.folder / CHECKPOINT)
        self.epsilon = Schedule.parse("epsilon", settings.epsilon, settings.steps)
        self.beta = Schedule.parse("priority_beta", settings.priority_beta, settings.steps)
        self.imitation = Schedule.parse("margin_decay", settings.margin_decay, settings.steps)
        self.env = resources.enter_context(closing(make_lanes(settings, settings.lanes)))
        self.agent = Agent(settings, self.env.single_observation_space, self.env.single_action_space)
        if not fresh:
            self.agent.restore(saved)
        # An emulator's state can't be saved, so a resumed run starts new episodes, with randomness of its own.
        self.rng = np.random.default_rng([settings.seed, self.at.step])
        self.agent.seed_noise(int(self.rng.integers(2**62)))
        self.lesson, self.recorder = self._open(saved, resources)
        self.value_range = self._open_value_range(saved) if settings.atoms > 1 else None
        self.zpd_snapshots = None
        if settings.snapshots == "zpd":
            self.zpd_snapshots = ZpdSnapshots(settings.steps, self.agent.weights, saved.get("zpd_snapshots", {}))

        self.metrics = resources.enter_context(closing(Metrics(attempt, monitor, self.at.metrics_bytes, self.at.step)))
        self.clock_zero = time.perf_counter() - self.at.seconds
        self.last_logged = self._now()
        monitor.note("started", {"run": str(attempt.folder), "step": self.at.step, "steps": settings.steps})
        if fresh:
            self._write_ladder("teacher_snapshot", settings.teacher)
            self._checkpoint()

    def _open(self, saved: Sections, resources: ExitStack) -> tuple[Lesson | None, Recorder | None]:
        """A run that died after its last step needs no lesson, and no recorder if its teacher was finished."""
        settings, registry = self.settings, self.registry
        trained = self.at.step >= settings.steps and "lesson" not in saved
        lesson = recorder = None
        with ExitStack() as undo:
            if not trained:
                lesson = open_lesson(registry, settings, self.env, self.attempt, as_bytes(saved.get("lesson")))
                if not saved:
                    undo.callback(registry.delete_lesson, lesson.id)
                undo.callback(lesson.close)
            if settings.record and not (trained and registry.teacher(settings.record).finished):
                state = as_bytes(saved.get("recorder"))
                recorder = open_recorder(registry, settings, self.env, self.attempt, state, self.agent.weights)
            undo.pop_all()
        return lesson and resources.enter_context(lesson), recorder and resources.enter_context(recorder)

    def _open_value_range(self, saved: Sections) -> ValueRange:
        """A new student's covers the returns of its teacher's best snapshot, which it meets before its own."""
        atoms, teacher = ValueRange(self.settings), self.settings.teacher
        if "value_range" in saved:
            atoms.low, atoms.high = saved["value_range"]["ends"].tolist()
        elif teacher and not saved:
            best = max(self.registry.snapshots(teacher), key=lambda snapshot: snapshot.score)
            for steps in self.registry.read(teacher, max(best.start, best.stop - _TEACHER_STEPS_READ), best.stop):
                atoms.cover(steps.lane.tolist(), steps.reward.tolist(), steps.terminated.tolist())
            atoms.restart()
        self.agent.move_atoms(atoms.low, atoms.high)
        return atoms

    def run(self, on_progress: Callable[[Row], None]) -> None:
        if self.lesson:
            self._loop(self.lesson, on_progress)
            self._checkpoint(last=self._is_trained())
        if self._is_trained() and not self.outage.error:
            with self.outage:
                return self._finish()
        self.monitor.note("stopped", {"step": self.at.step, "cause": str(self.outage.error or "a signal")})
        advice = f"at step {self.at.step:,}. Continue with {how_to_resume(self.attempt.folder)}"
        if error := self.outage.error:
            raise type(error)(f"{error} The run is saved {advice}")
        raise StoppedError(f"Stopped {advice}")

    def _loop(self, lesson: Lesson, on_progress: Callable[[Row], None]) -> None:
        settings, at, outage = self.settings, self.at, self.outage
        obs = start(self.env, self.rng)
        self._pretrain(lesson)
        self._catch_up(lesson)
        while at.step < settings.steps and not self._must_stop():
            action = self.agent.act(obs, settings.lanes, self._epsilon(), self.rng)
            next_obs, reward, terminated, truncated, info = self.env.step(action)
            transition = obs, action, reward, next_obs, terminated, truncated, info
            obs = next_obs
            at.step += settings.lanes
            if (atoms := self.value_range) and atoms.cover(range(settings.lanes), reward.tolist(), terminated.tolist()):
                self.agent.move_atoms(atoms.low, atoms.high)

            with outage:  # a failed `observe` has taken its step, so the recorder must take it too
                lesson.observe(*transition)
            for episode in lesson.ended:
                at.recent_scores = [*at.recent_scores, float(episode.score)][-settings.score_window :]
                self.metrics.write("episode", self._now() | {"score": at.recent_scores[-1]})
            if self.recorder:
                with outage:
                    self.recorder.observe(*transition)
            self._digest(lesson)

            if self._passed(settings.log_every) or at.step >= settings.steps:
                on_progress(self._log(lesson))
            self._evaluate_if_due()
            if self._passed(settings.checkpoint_every) and at.step < settings.steps:
                self._checkpoint()

    def _catch_up(self, lesson: Lesson) -> None:
        """Complete the step that an outage or a signal cut short, before taking another."""
        with self.outage:
            lesson.report([])
            if self.recorder:
                self.recorder.flush()
        self._digest(lesson)
        self._evaluate_if_due()

    def _digest(self, lesson: Lesson) -> None:
        """Take the snapshots, updates and sync that the steps so far call for. In an outage they stay owed."""
        if self.outage.error:
            return
        with self.outage:
            if self.recorder and self.zpd_snapshots:
                self.zpd_snapshots.advance(self.recorder, self.at.step, self.at.recent_scores)
            self._learn(lesson)
            if lesson.should_sync():
                self.agent.sync()

    def _pretrain(self, lesson: Lesson) -> None:
        """Updates on teacher rows before the first step. The target follows as often as `sync` would check."""
        settings, at = self.settings, self.at
        period = max(SyncRule.parse(settings.sync).period // settings.update_every, 1)
        while at.updates < settings.pretrain and not self._must_stop():
            with self.outage:
                self._update(lesson, min(settings.pretrain - at.updates, period - at.updates % period))
                if at.updates % period == 0 or at.updates == settings.pretrain:
                    self.agent.sync()

    def _learn(self, lesson: Lesson) -> None:
        settings, at = self.settings, self.at
        due = (at.step - settings.warmup) // settings.update_every
        while (owed := due - max(at.updates - settings.pretrain, 0)) > 0 and lesson.ready:
            self._update(lesson, owed)

    def _update(self, lesson: Lesson, most: int) -> None:
        # A prioritized batch hands its errors back before the next is drawn.
        count = 1 if self.settings.prioritized else min(most, _MOST_BATCHES_AT_ONCE)
        batches = [lesson.sample(self.settings.batch_size, self.beta(self.at.step)) for _ in range(count)]
        self.agent.learn(batches, self.imitation(self.at.step))
        self.at.updates += count
        if self.settings.prioritized:
            self._require_finite(np.isfinite(priorities := self.agent.errors()).all())
            lesson.update_priorities(batches[0].key, priorities)

    def _evaluation_is_due(self) -> bool:
        every = self.settings.eval_every
        return every > 0 and self.at.step // every > self.at.evaluated_at // every

    def _evaluate_if_due(self) -> None:
        if not self._evaluation_is_due():
            return
        # With its own environments and randomness, and off the clock, a phase leaves training as it would be.
        row, rng = self._now(), np.random.default_rng([self.settings.seed, self.at.step, 1])
        if scores := play(self.settings, self.agent.weights(), rng, self._must_stop):
            self.metrics.write("evaluation", row | {"score": fmean(scores), "scores": scores})
            self.at.evaluated_at = self.at.step
        self.clock_zero = time.perf_counter() - row["seconds"]

    def _log(self, lesson: Lesson) -> Row:
        loss = self.agent.mean_loss()
        self._require_finite(loss is None or math.isfinite(loss))
        before, now, chosen = self.last_logged, self._now(), lesson.selection
        row = now | {
            "score": self._score(),
            "share": float(lesson.share) if chosen else 0.0,
            "teacher_score": fmean([s.score for s in chosen.snapshots], chosen.weights) if chosen else None,
            "snapshots": [snapshot.index for snapshot in chosen.snapshots] if chosen else [],
            "loss": loss,
            "epsilon": self._epsilon(),
            "steps_per_second": (now["step"] - before["step"]) / (now["seconds"] - before["seconds"]),
        }
        self.metrics.write("progress", row)
        self.last_logged = now
        return row

    def _checkpoint(self, last: bool = False) -> None:
        """The last needs no replay, unless the lesson's end has yet to reach the registry."""
        assert self.lesson
        sections = self.agent.state()
        # Never over the last good checkpoint.
        self._require_finite(all(weights.isfinite().all() for weights in sections["online"].values()))
        with self.outage:
            if last:
                self.lesson.close()
            self._write_events(self.lesson)
        if self.outage.error or not last:
            sections["lesson"] = as_tensors(self.lesson.state_dict())
        if self.recorder:
            sections["recorder"] = as_tensors(self.recorder.state_dict())
        if atoms := self.value_range:
            sections["value_range"] = {"ends": torch.tensor([atoms.low, atoms.high], dtype=torch.float64)}
        if self.zpd_snapshots:
            sections["zpd_snapshots"] = self.zpd_snapshots.state()
        self.at.seconds, self.at.metrics_bytes = self._now()["seconds"], self.metrics.make_durable()
        save_checkpoint(self.attempt, self.at, sections)
        self.monitor.note("checkpoint", {"step": self.at.step})

    def _require_finite(self, finite: object) -> None:
        if not finite:
            raise FailedPreconditionError(
                f"The loss became nan or inf by step {self.at.step:,}. Lower learning_rate, or scale the inputs."
            )

    def _finish(self) -> None:
        if self.lesson:  # only now that the last checkpoint, which needs no replay, is saved
            self.lesson.finish()
        if self.recorder:
            self.recorder.finish()
        self._write_ladder("snapshot", self.settings.record)
        self.metrics.write("end", self._now() | {"seconds": self.at.seconds, "score": self._score()})
        self.metrics.make_durable()

    def _write_events(self, lesson: Lesson) -> None:
        for event in lesson.history(skip=self.at.events_written):
            row = {"step": event.step, "score": event.score, "share": event.share, "reason": event.reason}
            chosen = {"indices": list(event.indices), "weights": list(event.weights)}
            self.metrics.write(event.kind, row | chosen if event.kind == "selection" else row)
            self.at.events_written += 1

    def _write_ladder(self, kind: str, teacher: str | None) -> None:
        if teacher:
            recording = self.registry.teacher(teacher)
            scale = {"lost_score": True} if recording.lost_score else {}
            for snapshot in recording.snapshots:
                row = {key: getattr(snapshot, key) for key in ("index", "score", "start", "stop")}
                self.metrics.write(kind, row | scale)

    def _must_stop(self) -> bool:
        """Asked at each tick of training and of evaluation, which makes it the run's heartbeat."""
        self.monitor.beat()
        return self.stop_requested() or self.outage.error is not None

    def _is_trained(self) -> bool:
        return self.at.step >= self.settings.steps and not self._evaluation_is_due()

    def _passed(self, every: int) -> bool:
        """Whether the last tick of the lanes reached a multiple of `every`."""
        return self.at.step % every < self.settings.lanes

    def _epsilon(self) -> float:
        return 1.0 if self.at.step < self.settings.warmup else self.epsilon(self.at.step)

    def _score(self) -> float | None:
        return fmean(self.at.recent_scores) if self.at.recent_scores else None

    def _now(self) -> Row:
        return {"step": self.at.step, "updates": self.at.updates, "seconds": time.perf_counter() - self.clock_zero}
