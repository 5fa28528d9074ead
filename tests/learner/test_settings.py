from dataclasses import asdict, fields
from pathlib import Path

import pytest

from zpdrl.errors import InvalidArgumentError, NotFoundError
from zpdrl.learner.settings import QLearningSettings, resolve
from zpdrl.learner.settings.presets import PRESETS
from zpdrl.learner.settings.schedule import Schedule
from zpdrl.learner.settings.strategies import load_strategy


def test_later_layers_win_and_text_is_parsed():
    settings = resolve({"env": "Pong", "agent": "rainbow", "n-step": "5", "noisy": "False", "steps": "2.4e6"})
    assert (settings.hidden, settings.atoms, settings.n_step, settings.noisy) == (512, 51, 5, False)
    assert (settings.steps, settings.snapshot_every) == (2_400_000, 100_000)


def test_a_short_run_still_gets_past_its_warmup_unless_that_is_given():
    assert resolve({"env": "Pong", "preset": "zpd-teacher", "steps": 2000}).warmup == 500
    assert resolve({"env": "Pong", "steps": 2000, "warmup": 2000}).warmup == 2000


@pytest.mark.parametrize(
    ("name", "env", "sticky"),
    [
        ("ALE/Pong-v5", "ALE/Pong-v5", 0.25),
        ("pong", "ALE/Pong-v5", 0.25),
        ("ale_py:ALE/Pong-v5", "ALE/Pong-v5", 0.25),
        ("PongNoFrameskip-v4", "ALE/Pong-v5", 0.0),
        ("space_invaders", "ALE/SpaceInvaders-v5", 0.25),
    ],
)
def test_atari_has_many_spellings(name, env, sticky):
    settings = resolve({"env": name})
    assert (settings.env, settings.sticky_actions) == (env, sticky)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"agent": "ppo"}, "one of dqn, ddqn, rainbow"),
        ({"preset": "zpd-studnt"}, "Did you mean 'zpd-student'"),
        ({"strategy": "zome"}, "Did you mean 'zone'"),
        ({"strategy": "ahead:x"}, "ahead:K"),
        ({"sync": "adaptiv:10"}, "Did you mean 'adaptive'"),
        ({"steps": 0}, "steps is 0, but should be greater than or equal to 1"),
        ({"steps": 1.5}, "valid integer"),
        ({"gamma": "nan"}, "finite number"),
        ({"share": 2}, "less than or equal to 1"),
        ({"seed": -1}, "greater than or equal to 0"),
        ({"noisy": "maybe"}, "noisy is .maybe., but should be a valid boolean"),
        ({"epsilon": "10:1,5:0"}, "points in order"),
        ({"agent": "rainbow", "replay": "hosted"}, "prioritized=false"),
        ({"env": "Pendulum-v1"}, "needs a Discrete space"),
    ],
)
def test_a_wrong_setting_is_named(overrides, message):
    with pytest.raises(InvalidArgumentError, match=message):
        resolve({"env": "CartPole-v1"} | overrides)


@pytest.mark.parametrize(("env", "message"), [("CartPol-v1", "Did you mean: `CartPole`"), ("nowhere:X-v0", "nowhere")])
def test_an_unknown_environment_is_named(env, message):
    with pytest.raises(NotFoundError, match=message):
        resolve({"env": env})


@pytest.mark.parametrize("preset", PRESETS)
def test_resolved_settings_resolve_to_themselves(preset):
    settings = resolve({"env": "Breakout", "preset": preset})
    assert resolve(asdict(settings)) == settings


def differing(first, second):
    return set(resolve({"env": "Pong"} | first).differences(resolve({"env": "Pong"} | second)))


def test_a_student_has_the_base_learner_of_a_run_without_a_teacher():
    assert differing({"teacher": "t"}, {}) == {"teacher", "pretrain", "warmup", "epsilon", "score_window"}
    assert differing({"teacher": "t", "share": 0}, {}) == {"teacher", "share"}
    assert resolve({"env": "Pong", "teacher": "t", "steps": 400}).pretrain == 100


@pytest.mark.parametrize(
    ("chosen", "replaced"),
    [({"sync": "fixed:7"}, "target_rate"), ({"l2": 1e-5}, "weight_decay"), ({"optimizer": "rmsprop"}, "weight_decay")],
)
def test_choosing_a_mechanism_turns_off_the_recipes_alternative(chosen, replaced):
    assert differing(chosen, {}) == {*chosen, replaced}
    assert getattr(resolve({"env": "Pong"} | chosen), replaced) == 0


def test_the_first_recipe_is_that_of_its_release():
    first = resolve({"env": "Pong", "teacher": "t", "recipe": "0.1.0"})
    assert (first.pretrain, first.warmup, first.n_step, first.layer_norm) == (10_000, 0, 3, True)
    assert (first.imitation, first.margin_weight, first.fading, first.zone_steps) == ("margin", 10, "paper", 0)
    assert differing({"recipe": "0.1.0"}, {"recipe": "plain"}) == set()


def test_the_tuned_recipe_does_not_reach_the_papers():
    assert differing({"teacher": "t", "recipe": "plain"}, {"recipe": "plain"}) == {"teacher", "l2"}
    for preset in PRESETS:
        own = resolve({"env": "Pong", "preset": preset, "teacher": "t"})
        assert (own.fading, own.imitation, own.learning_rate_decay) == ("paper", "margin", "1")
        assert not any(
            (own.pretrain, own.zone_steps, own.munchausen, own.target_rate, own.weight_decay, own.layer_norm)
        )
    for preset in PRESETS:
        with_teacher, without = (resolve({"env": "Pong", "preset": preset, "teacher": name}) for name in ("t", None))
        assert set(with_teacher.differences(without)) <= {"teacher", "l2"}


def test_the_zpd_student_has_the_papers_table_1():
    pong, alien = (resolve({"env": game, "preset": "zpd-student"}) for game in ("Pong", "Alien"))
    assert (pong.margin_weight, alien.margin_weight) == (0.01, 0.1)
    assert (pong.steps, pong.capacity, pong.update_every, pong.sync) == (6_000_000, 250_000, 2, "fixed:10000")
    assert (pong.l2, pong.margin, pong.share, pong.double, pong.sticky_actions) == (1e-5, 0.8, 0.5, True, 0)


@pytest.mark.parametrize("agent", ["dqn", "rainbow"])
def test_the_adaptive_agents_differ_from_dopamines_only_in_their_sync(agent):
    plain, adaptive = (resolve({"env": "Alien", "preset": f"{paper}-{agent}"}) for paper in ("dopamine", "as"))
    assert set(plain.differences(adaptive)) == {"preset", "sync"}
    assert (adaptive.sync, adaptive.double, adaptive.noisy) == ("adaptive-paper:8000", False, False)


def test_a_schedule_is_linear_between_points_and_flat_outside():
    schedule = Schedule.parse("epsilon", "100:1, 200:0.5, 50%:0", steps=800)
    assert [schedule(step) for step in (0, 100, 150, 200, 300, 400, 999)] == [1, 1, 0.75, 0.5, 0.25, 0, 0]
    assert Schedule.parse("epsilon", "0.1", steps=800)(5) == 0.1


def test_a_strategy_loads_from_a_file_or_a_module(tmp_path):
    (tmp_path / "mine.py").write_text("def last(scores, reward):\n    return len(scores) - 1\n")
    assert load_strategy(f"{tmp_path}/mine.py:last")([1, 2, 3], 0) == 2
    assert load_strategy("zpdrl.teaching.selection:closest")([1, 2, 3], 1.9) == 1
    with pytest.raises(NotFoundError, match="Did you mean 'last'"):
        load_strategy(f"{tmp_path}/mine.py:lats")
    with pytest.raises(NotFoundError, match="does not exist"):
        load_strategy(f"{tmp_path}/yours.py:last")


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert [field.name for field in fields(QLearningSettings) if f"`{field.name}`" not in manual] == []
