"""Whole runs with a teacher."""

import gymnasium as gym
import pytest

from tests.learner.toys import LENGTH, echo
from zpdrl.adapters.policies import record_policy
from zpdrl.client import Lesson
from zpdrl.errors import InvalidArgumentError, UnavailableError
from zpdrl.learner import load_policy
from zpdrl.learner.algorithms.q_learning import QLearning
from zpdrl.learner.settings import resolve

STUDENT = echo(teacher="weak", warmup=0, pretrain=40, epsilon="0.2", n_step=1, eval_every=40, eval_episodes=20)
STUDENT |= {"anneal_steps": 2, "min_episodes": 4}  # The teacher can go in two reviews.


@pytest.fixture(autouse=True)
def weak(registry):
    """It always gives the first answer, and so is right half of the time."""
    record_policy(registry, gym.make(STUDENT["env"]), lambda obs: 3, "weak", episodes=40)


def test_a_student_passes_a_weak_teacher_where_a_clone_copies_it(run):
    student, clone = run(STUDENT), run(STUDENT | {"agent": "clone", "steps": 200}, "clone")
    assert student.end["score"] == LENGTH
    assert (student.progress[-1]["imitation"], student.progress[-1]["share"]) == (0, 0)
    assert student.reviews[0]["imitation"] > student.reviews[-1]["imitation"] == 0

    policy = load_policy(clone.folder)
    assert [policy.act(7), policy.act(8)] == [3, 3]
    assert (clone.progress[-1]["imitation"], clone.progress[-1]["share"]) == pytest.approx((1, 1))


def test_a_clone_needs_a_teacher():
    with pytest.raises(InvalidArgumentError, match="--teacher"):
        resolve(echo(agent="clone"))


@pytest.fixture
def updates(monkeypatch):
    """The step of each update, and whether all its rows were the teacher's."""
    seen, update = [], QLearning.update

    def spy(agent, batch, step):
        seen.append((step, batch.is_teacher.all()))
        update(agent, batch, step)

    monkeypatch.setattr(QLearning, "update", spy)
    return seen


SHORT = STUDENT | {"pretrain": 6, "steps": 8, "eval_every": 0, "eval_episodes": 1}
OF_A_SHORT_RUN = [(0, True)] * 6 + [(4, False), (8, False)]


@pytest.mark.parametrize("share", [0.5, 0])
def test_a_run_pretrains_once_even_if_it_is_extended(run, updates, share):
    run(SHORT | {"share": share})
    run(SHORT | {"share": share, "steps": 12}, resume=True)
    assert updates == [*OF_A_SHORT_RUN, (12, False)]


@pytest.mark.parametrize("replay", ["local", "hosted"])
def test_pretraining_goes_on_after_an_outage_with_the_runs_beta(run, updates, monkeypatch, replay):
    settings = SHORT | {"replay": replay, "prioritized": replay == "local", "priority_beta": "0.3"}
    betas, sample = [], Lesson.sample

    def failing_once(lesson, batch_size, beta):
        betas.append(beta)
        if len(betas) == 4:
            raise UnavailableError("The registry has not answered.")
        return sample(lesson, batch_size, beta)

    monkeypatch.setattr(Lesson, "sample", failing_once)
    with pytest.raises(UnavailableError, match="saved at step 0"):
        run(settings)
    assert run(settings, resume=True).end["updates"] == 8
    assert (updates, set(betas)) == (OF_A_SHORT_RUN, {0.3})


def test_a_fraction_of_a_step_for_each_update_gives_several_updates_a_step(run, updates):
    run(SHORT | {"pretrain": 0, "steps": 4, "lanes": 1, "update_every": "0.75"})
    assert [step for step, _ in updates] == [1, 2, 3, 3, 4]
