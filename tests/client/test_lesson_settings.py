"""A lesson's settings are the same in the proto, the registry, the SDK and the learner."""

import subprocess
import sys
from dataclasses import fields

import gymnasium as gym
import numpy as np
import pytest

from tests.counting import Counting
from zpdrl.client.lesson.options import LearnerOptions, LessonKeywords
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.learner.settings import resolve
from zpdrl.teaching.settings import LessonSettings
from zpdrl.v1 import resources_pb2

NAMES = {field.name for field in fields(LessonSettings)}


def test_the_proto_and_the_keywords_have_the_fields_of_the_class():
    assert set(resources_pb2.LessonSettings.DESCRIPTOR.fields_by_name) == NAMES
    assert set(LessonKeywords.__annotations__) == NAMES | {field.name for field in fields(LearnerOptions)}


@pytest.mark.parametrize(
    ("env", "sync", "anneal_steps"),
    [("CartPole-v1", "fixed:100", 20_000), ("MinAtar/Breakout-v1", "fixed:1000", 200_000)],
)
def test_a_lessons_defaults_are_the_learners(registry, env, sync, anneal_steps):
    learners = resolve({"env": env, "teacher": "any"})
    with registry.lesson(None, gym.make(env)) as lesson, registry.lesson(None, gym.make(env), fading="paper") as paper:
        settings, papers = (registry.lesson_summary(each.id).settings for each in (lesson, paper))
    assert (settings["sync"], papers["anneal_steps"]) == (sync, anneal_steps)
    assert papers["anneal_steps"] == resolve({"env": env, "fading": "paper"}).anneal_steps
    assert settings["score_window"] == resolve({"env": env}).score_window
    own = {"n_step", "capacity", "score_window"}  # An algorithm or a student's recipe may choose these.
    assert {name: settings[name] for name in NAMES - own} == {name: getattr(learners, name) for name in NAMES - own}


def test_numbers_may_be_numpys_and_none_means_the_default(registry):
    given = {"capacity": 1e3, "n_step": np.int64(3), "gamma": np.float32(0.5), "seed": 2**63, "share": None}
    with registry.lesson(None, Counting(), **given) as lesson:
        settings = registry.lesson_summary(lesson.id).settings
    assert [settings[name] for name in given] == [1000, 3, 0.5, 2**63, 0.5]


def test_a_floor_above_the_share_is_refused(registry):
    with pytest.raises(InvalidArgumentError, match="must not be above share"):
        registry.lesson(None, Counting(), share_floor=0.75)


def test_a_resume_takes_a_difference_only_if_it_is_allowed(registry):
    state = registry.lesson(None, gym.make("Pendulum-v1")).state_dict()
    moon = gym.make("Pendulum-v1", g=1.6)
    with pytest.raises(FailedPreconditionError, match=r"began in.*allow_different=\['g'\]"):
        registry.lesson(None, moon, resume=state)
    assert registry.lesson(None, moon, resume=state, allow_different="g").steps == 0
    with pytest.raises(FailedPreconditionError, match="observations: "):
        registry.lesson(None, gym.make("CartPole-v1"), resume=state, allow_different="game")


def test_a_query_does_not_import_pydantic(address):
    script = f"import sys, zpdrl.client as c; c.connect({address!r}).lessons(); print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
