"""A learner that is killed, replaced or left without its registry. `make chaos` runs the first test with 20 kills."""

import logging
import math
import os
import random
import signal
import time
from contextlib import closing
from itertools import cycle, islice, pairwise

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.learner.evicting import REPLACED, learner
from tests.learner.test_resume import recorded, signal_at
from tests.learner.toys import LENGTH, echo
from tests.registry.test_access import TOKEN, get
from tests.serving import Served
from zpdrl.client import connect
from zpdrl.errors import AlreadyExistsError, ResourceExhaustedError, UnavailableError
from zpdrl.learner.runs import CHECKPOINT, METRICS, monitor
from zpdrl.learner.runs.checkpoint import load_checkpoint
from zpdrl.learner.runs.ownership import OWNERS_DRAFTS, FolderOwner
from zpdrl.learner.settings import resolve
from zpdrl.learner.signals import StoppedError
from zpdrl.learner.training import train
from zpdrl.registry.storage.space import Space

KILLS = int(os.environ.get("ZPDRL_TEST_KILLS", "5"))
NO_SIGNAL = 0


def settings_of(**overrides):
    """Checkpoints fall inside episodes and between reports."""
    return resolve(echo("dict", record="echo", snapshot_every=200, checkpoint_every=168, update_every=8) | overrides)


def assert_consistent(run, registry):
    settings, teacher = run.settings, registry.teacher("echo")
    steps = settings.steps
    assert (run.end["step"], teacher.steps, teacher.finished) == (steps, steps, True)
    assert not any(finding.problem for finding in registry.verify())

    lanes = recorded(registry)
    for lane in lanes:
        assert len(set(lane)) == len(lane) == steps // 4
        assert all(now[1] == 0 or now == (last[0], last[1] + 1) for last, now in pairwise(lane))
    assert len(run.episodes) == sum(step == LENGTH - 1 for lane in lanes for _, step in lane)
    assert [(row["step"], row["score"]) for row in run.episodes] == [
        (episode.step // 4 * 4 + 4, episode.score) for episode in registry.episodes("echo")
    ]
    assert [row["score"] for row in run.ladder] == [snapshot.score for snapshot in teacher.snapshots]
    assert all(snapshot.has_weights for snapshot in teacher.snapshots)

    hundreds = [*range(100, steps + 1, 100)]
    assert [row["step"] for row in run.progress] == [row["step"] for row in run.syncs] == hundreds
    assert [row["step"] for row in run.evaluations] == hundreds[2::3]
    assert (run.folder / METRICS).read_text().count('"kind": "end"') == 1

    position, saved = load_checkpoint(run.folder / CHECKPOINT)
    assert position.step == steps
    assert position.updates == saved["optimizer"]["steps"] == run.end["updates"]
    assert position.updates == settings.pretrain + (steps - 100) // 8
    assert position.recent_scores == [row["score"] for row in run.episodes][-settings.score_window :]
    assert not list(run.folder.glob(OWNERS_DRAFTS))


@pytest.mark.timeout(120 + 10 * KILLS)
@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_a_learner_that_is_killed_again_and_again_finishes_consistently(registry, address, tmp_path, replay):
    train(resolve(echo("dict", record="teacher", steps=200)), registry, tmp_path / "teacher")
    settings, folder = settings_of(steps=600 * KILLS, teacher="teacher", replay=replay, pretrain=20), tmp_path / "run"
    rng, resumed_at = random.Random(replay), []
    moments = [
        *islice(cycle(["progress", "write", "start", "rename", "progress"]), KILLS - 1),
        "FinishRecordingRequest",
    ]
    for kill, moment in enumerate(moments):
        at_random, after = moment in ("start", "progress"), 0 if moment == "start" else 600 * kill + 200
        with learner(settings, address, folder, moment, after, NO_SIGNAL if at_random else signal.SIGKILL) as process:
            process.join(rng.uniform(0, 0.05) if at_random else 60)
        assert process.exitcode == (-signal.SIGXFSZ if moment == "write" else -signal.SIGKILL)
        if moment in ("write", "rename"):
            assert len(list(folder.glob(f"{OWNERS_DRAFTS}/{CHECKPOINT}"))) == 1
        resumed_at.append(load_checkpoint(folder / CHECKPOINT)[0].step)
    assert resumed_at == sorted(resumed_at)
    assert_consistent(train(settings, registry, folder, resume=True), registry)
    assert len(registry.lessons()) == 2
    print(f"{KILLS} kills, resumed at steps {resumed_at}")


def test_a_learner_that_is_killed_before_its_first_checkpoint_starts_again(registry, address, tmp_path):
    with learner(settings_of(), address, tmp_path / "run", "rename"):
        assert not (tmp_path / "run" / CHECKPOINT).exists()
    assert_consistent(train(settings_of(), registry, tmp_path / "run", resume=True), registry)


@pytest.mark.parametrize(
    ("moment", "after"),
    [
        ("CreateRecordingRequest", 0),
        ("rename", 0),
        ("ResumeLessonRequest", 0),
        ("ResumeRecordingRequest", 0),
        ("AppendStepsRequest", 200),
        ("progress", 300),  # next it writes an evaluation row, with no call that the registry could refuse
        ("rename", 200),
    ],
)
def test_a_frozen_learner_that_wakes_after_a_newer_one_began_changes_nothing(
    registry, address, tmp_path, moment, after
):
    settings, folder = settings_of(replay="hosted"), tmp_path / "run"
    if moment.startswith("Resume"):
        with pytest.raises(StoppedError):
            train(settings, registry, folder, on_progress=signal_at(100, signal.SIGTERM))

    def written():
        files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        return files, registry.teacher("echo"), registry.episodes("echo")

    def wake(row):
        if row["step"] == 500:
            before = written()
            os.kill(older.pid, signal.SIGCONT)
            older.join(60)
            assert written() == before

    with learner(settings, address, folder, moment, after) as older:
        run = train(settings, registry, folder, resume=True, on_progress=wake)
    assert older.exitcode == REPLACED
    assert_consistent(run, registry)


def test_a_running_learner_is_stopped_by_a_newer_one(registry, address, tmp_path):
    settings = settings_of(steps=3000)
    with learner(settings, address, tmp_path / "run", "progress", 200, NO_SIGNAL) as older:
        run = train(settings, registry, tmp_path / "run", resume=True)
        older.join(60)
    assert older.exitcode == REPLACED
    assert_consistent(run, registry)


def test_a_run_without_resume_gives_way_to_one_that_has_written_nothing_yet(registry, tmp_path):
    with FolderOwner(tmp_path, take_over=False) as first:
        with pytest.raises(AlreadyExistsError, match="has begun"):
            train(settings_of(), registry, tmp_path)
        first.check()


@pytest.mark.parametrize(
    ("overrides", "gone_at", "saved_at"),
    [
        ({}, 300, 336),  # noticed by a checkpoint
        ({"checkpoint_every": 1000}, 300, 400),  # by a report, just as episodes end
        ({"replay": "hosted", "checkpoint_every": 1000, "steps": 400}, 300, None),  # by a batch
        ({"snapshots": "zpd"}, 300, 312),  # by a snapshot
        ({}, 600, 600),  # by the lesson's end
    ],
)
def test_when_the_registry_stays_away_the_run_is_saved_and_loses_nothing(tmp_path, overrides, gone_at, saved_at):
    settings, folder = settings_of(**overrides), tmp_path / "run"
    with Served(tmp_path / "store") as served:
        with connect(served.address, patience=0.1) as registry, pytest.raises(UnavailableError) as failure:
            train(settings, registry, folder, on_progress=lambda row: row["step"] == gone_at and served.kill())
        step = load_checkpoint(folder / CHECKPOINT)[0].step
        assert step == saved_at if saved_at else gone_at < step < 400
        assert "has not answered" in str(failure.value)
        assert f"saved at step {step}. Continue with the same registry and: zpdrl train --resume --out {folder}" in str(
            failure.value
        )
        before = (folder / METRICS).read_text()
        served.start()
        with connect(served.address) as registry:
            run = train(settings, registry, folder, resume=True)
            assert_consistent(run, registry)
    assert (folder / METRICS).read_text().startswith(before)  # with its timings, so no step was taken again
    assert len(run.ladder) == (23 if settings.snapshots == "zpd" else settings.steps // 200)


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_a_full_registry_stops_the_run_where_it_is_until_there_is_room(registry, tmp_path, monkeypatch, replay):
    settings, folder, saved_at = settings_of(replay=replay), tmp_path / "run", []

    def fill(row):
        if row["step"] == 300:
            monkeypatch.setattr(Space, "_free_bytes", lambda space: 0)

    for _ in range(3):
        with pytest.raises(ResourceExhaustedError, match=r"nearly full.*The run is saved at step"):
            train(settings, registry, folder, resume=True, on_progress=fill)
        saved_at.append(load_checkpoint(folder / CHECKPOINT)[0].step)
    assert 300 < min(saved_at) == max(saved_at) <= 400
    monkeypatch.undo()
    assert_consistent(train(settings, registry, folder, resume=True), registry)


def test_the_monitor_shows_the_run_to_the_tokens_holder_and_notices_a_stall(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("ZPDRL_TOKEN", TOKEN[::-1])
    monkeypatch.setenv("ZPDRL_MONITOR_TOKEN", TOKEN)
    monkeypatch.setattr(monitor, "STALLED_SECONDS", 0.5)
    health = []

    def stall(row):
        if row["step"] == 200:
            time.sleep(0.5)
        if row["step"] in (200, 400):
            health.append(get(f"{url}/healthz")[0])

    with closing(monitor.Monitor("127.0.0.1:0")) as watched:
        url = f"http://{watched.endpoint.address}"
        run = train(settings_of(), registry, tmp_path / "run", on_progress=stall, monitor=watched)
        assert (health, get(f"{url}/metrics", TOKEN[::-1])[0]) == ([503, 200], 401)
        families = text_string_to_metric_families(get(f"{url}/metrics", TOKEN)[1])
        shown = {family.name.removeprefix("zpdrl_learner_"): family.samples[0].value for family in families}
    assert [shown[name] for name in ("steps", "planned_steps", "checkpoint_step", "updates")] == [600, 600, 600, 62]
    assert (shown["loss"], shown["evaluation_score"]) == (run.progress[-1]["loss"], run.evaluations[-1]["score"])
    assert math.isnan(shown["teacher_score"])


def test_the_log_says_why_a_run_stopped(registry, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("zpdrl"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "zpdrl"), pytest.raises(StoppedError):
        train(settings_of(), registry, tmp_path / "run", on_progress=signal_at(100, signal.SIGTERM))
    last = caplog.records[-1]
    assert (last.getMessage(), last.fields, last.exc_info) == ("stopped", {"step": 100, "cause": "a signal"}, None)
