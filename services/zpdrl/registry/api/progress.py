"""Applies the rules of teaching to a lesson's record. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.layout import Layout
from zpdrl.experience.schema.pictures import family_of_shape
from zpdrl.teaching import Choice, Strategy, fading, selection
from zpdrl.teaching.blend import Annealing
from zpdrl.teaching.levels import level_of
from zpdrl.teaching.messages import as_message, from_message
from zpdrl.teaching.selectors import Candidate, Selector, StudentReport
from zpdrl.teaching.settings import lesson_settings
from zpdrl.teaching.sync import RewardQueue, SyncRule, push
from zpdrl.v1 import resources_pb2 as pb

Ladder = Sequence[pb.Snapshot]


def with_defaults(given: pb.LessonSettings, layout: Layout) -> pb.LessonSettings:
    """All the settings of a lesson in this environment, checked, and each in its one spelling."""
    families = {family_of_shape(spec.shape) for spec in layout.obs}
    family = next((each for each in ("pixels", "grid") if each in families), "vector")
    settings, lanes = as_message(asdict(lesson_settings(from_message(given), family))), layout.lanes
    settings.strategy = str(Strategy.parse(settings.strategy))
    settings.sync = str(SyncRule.parse(settings.sync))
    if settings.capacity < (least := lanes * settings.n_step):
        raise InvalidArgumentError(
            f"capacity is {settings.capacity:,}, too small to hold a whole row of the student's. Use at least n_step "
            f"times the number of lanes, {settings.n_step} x {lanes} = {least:,}."
        )
    return settings


def as_selection(choice: Choice, ladder: Ladder) -> pb.Selection:
    snapshots = [ladder[i] for i in choice.indices]
    return pb.Selection(matched=choice.matched, snapshots=snapshots, weights=choice.weights, reason=choice.reason)


def whole(ladder: Ladder) -> Choice:
    """The choice where there are no scores to choose by."""
    sizes = [each.stop - each.start for each in ladder]
    return selection.by_hand([0.0] * len(ladder), 0.0, sizes, "The teacher has no scores, so all its steps teach.")


def level(lesson: pb.Lesson, ladder: Ladder) -> float:
    first = [snapshot.score for snapshot in ladder[:1]]
    return selection.level(first, lesson.score, lesson.progress.episodes, lesson.settings.min_episodes)


def begin(lesson: pb.Lesson, ladder: Ladder, has_scores: bool = True) -> list[pb.Event]:
    """Makes the first selection, unless the lesson goes on from an earlier one's progress. Its history is its own."""
    lesson.progress.events = 0
    check_restored(lesson.progress, lesson, ladder)
    refresh(lesson)
    selector = None if lesson.progress.selection.snapshots else _selector(lesson)
    if not (ladder and selector):
        return []
    return _select(lesson, ladder, selector) if has_scores else adopt(lesson, ladder, whole(ladder))


def advance(
    lesson: pb.Lesson, ladder: Ladder, rewards: Sequence[float], scores: Sequence[float], has_scores: bool = True
) -> list[pb.Event]:
    """Takes in one report: its steps' rewards and its episodes' scores. Returns the decisions."""
    settings, progress = lesson.settings, lesson.progress
    queue = RewardQueue(progress.old_sum if progress.HasField("old_sum") else None, progress.new_sum, progress.holds)
    queue, checks = push(SyncRule.parse(settings.sync), queue, progress.steps, rewards, settings.max_holds)
    progress.new_sum, progress.holds = queue.new_sum, queue.holds
    if queue.old_sum is not None:
        progress.old_sum = queue.old_sum

    before = _report(lesson, ladder)
    progress.steps += len(rewards)
    progress.episodes += len(scores)
    progress.recent_scores[:] = [*progress.recent_scores, *scores][-settings.score_window :]
    if settings.fading != "evidence":
        progress.annealed = _annealing(settings).advance(progress.annealed, progress.annealing, len(rewards))
    refresh(lesson)
    events = [
        _event(lesson, check.step, pb.EVENT_KIND_SYNC if check.sync else pb.EVENT_KIND_HOLD, check.reason)
        for check in checks
    ]
    rungs = [each.score for each in ladder] if has_scores else []
    if ladder and settings.fading == "evidence":
        events += _review_if_due(lesson, rungs, scores)
    if rungs:
        if settings.fading != "evidence":
            reached = progress.episodes >= settings.min_episodes and lesson.score >= max(rungs)
            progress.annealing = _annealing(settings).is_falling(progress.annealing, reached)
        selector, now = _selector(lesson), _report(lesson, ladder)
        if selector and selector.is_due(_candidates(ladder), progress.selection.matched, before, now):
            events += _select(lesson, ladder, selector)
    return events


def _review_if_due(lesson: pb.Lesson, rungs: Sequence[float], scores: Sequence[float]) -> list[pb.Event]:
    """A review needs enough episodes to judge by, and enough steps for the last one's change to show in them."""
    settings, progress, evidence = lesson.settings, lesson.progress, lesson.progress.evidence
    tally = fading.Tally(evidence.count, evidence.mean, evidence.spread).plus(scores)
    evidence.count, evidence.mean, evidence.spread = tally.count, tally.mean, tally.spread
    halving = settings.anneal_steps / fading.HALVINGS
    if tally.count < settings.min_episodes or progress.steps - evidence.reviewed_at < halving:
        return []
    standing = fading.Standing(evidence.smoothed, evidence.best) if evidence.HasField("smoothed") else None
    halvings, standing, reason = fading.review(tally, standing, level_of(rungs) if rungs else None)
    evidence.CopyFrom(pb.Evidence(reviewed_at=progress.steps, smoothed=standing.smoothed, best=standing.best))
    before, least = progress.annealed, 0 if settings.share_recovers else progress.annealed
    progress.annealed = min(max(before + math.ceil(halvings * halving), least), settings.anneal_steps)
    refresh(lesson)
    return [_event(lesson, progress.steps, pb.EVENT_KIND_REVIEW, reason)] if progress.annealed != before else []


def imitation(lesson: pb.Lesson) -> float:
    faded = lesson.progress.annealed / lesson.settings.anneal_steps if lesson.settings.fading == "evidence" else 0
    return fading.imitation_at(faded) if lesson.teacher_id else 0.0


def refresh(lesson: pb.Lesson) -> None:
    """Sets the fields that follow from the lesson's progress."""
    recent = lesson.progress.recent_scores
    lesson.ClearField("score")
    if recent:
        lesson.score = math.fsum(recent) / len(recent)
    lesson.share = _annealing(lesson.settings).share_at(lesson.progress.annealed) if lesson.teacher_id else 0.0
    lesson.imitation = imitation(lesson)


def adopt(lesson: pb.Lesson, ladder: Ladder, choice: Choice) -> list[pb.Event]:
    """Makes a choice the lesson's selection. It is an event if the snapshots differ, not if only weights moved."""
    progress = lesson.progress
    changed = choice.indices != tuple(snapshot.index for snapshot in progress.selection.snapshots)
    progress.selection.CopyFrom(as_selection(choice, ladder))
    progress.selections += 1
    return [_event(lesson, progress.steps, pb.EVENT_KIND_SELECTION, choice.reason, choice)] if changed else []


def check_restored(progress: pb.Progress, lesson: pb.Lesson, ladder: Ladder) -> None:
    """Refuses progress that this lesson cannot have had."""
    chosen, evidence = progress.selection, progress.evidence
    numbers = [*progress.recent_scores, *chosen.weights, progress.old_sum, progress.new_sum]
    if not (
        all(map(math.isfinite, [*numbers, evidence.mean, evidence.spread, evidence.smoothed, evidence.best]))
        and evidence.spread >= 0
        and evidence.count <= progress.episodes
        and progress.annealed <= lesson.settings.anneal_steps
        and progress.events <= lesson.progress.events
        and len(chosen.weights) == len(chosen.snapshots)
        and chosen.matched < max(len(ladder), 1)
        and all(each.index < len(ladder) and each == ladder[each.index] for each in chosen.snapshots)
    ):
        raise InvalidArgumentError("The checkpoint does not fit its lesson. Pass it as the registry returned it.")


def _selector(lesson: pb.Lesson) -> Selector | None:
    settings = lesson.settings
    seed = f"{settings.seed}:{lesson.progress.selections}"
    return Strategy.parse(settings.strategy).selector(seed, settings.zone_steps)


def _candidates(ladder: Ladder) -> list[Candidate]:
    return [Candidate(each.score, each.episodes, each.stop - each.start) for each in ladder]


def _report(lesson: pb.Lesson, ladder: Ladder) -> StudentReport:
    return StudentReport(level(lesson, ladder), lesson.progress.episodes, lesson.progress.steps)


def _select(lesson: pb.Lesson, ladder: Ladder, selector: Selector) -> list[pb.Event]:
    return adopt(lesson, ladder, selection.choose(selector, _candidates(ladder), _report(lesson, ladder)))


def _annealing(settings: pb.LessonSettings) -> Annealing:
    return Annealing(settings.share, settings.share_floor, settings.anneal_steps, settings.share_recovers)


def _event(
    lesson: pb.Lesson, step: int, kind: "pb.EventKind.ValueType", reason: str, choice: Choice | None = None
) -> pb.Event:
    return pb.Event(
        step=step,
        kind=kind,
        reason=reason,
        score=lesson.score if lesson.HasField("score") else None,
        share=lesson.share,
        imitation=lesson.imitation,
        indices=choice.indices if choice else (),
        weights=choice.weights if choice else (),
    )
