import pytest

from tests.study.studying import GRID, plan_of, write_study
from zpdrl.errors import InvalidArgumentError, NotFoundError, ZpdrlError

ARM = "[arms.a]\n"
CASE = GRID + ARM + '[cases.c]\nenv = "Taxi-v4"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = [1]\n" + GRID + ARM, "unknown key 'seed'. Did you mean 'seeds'"),
        (GRID + "learning_rat = 0.1\n" + ARM, r"\[settings\] has the unknown key 'learning_rat'.*'learning_rate'"),
        (GRID + ARM + "taugt = false", r"\[arms.\"a\"\] has the unknown key 'taugt'. Did you mean 'taught'"),
        (GRID + ARM + 'strategy = "bset"', r"\[arms.\"a\"\] in CartPole-v1: Unknown strategy 'bset'"),
        (GRID + ARM + 'sync = "adaptiv:100"', "Did you mean 'adaptive'"),
        (GRID + ARM + 'device = "cdua"', "device must be auto"),
        (GRID + ARM + 'strategy = "absent.py:choose"', "absent.py, which does not exist"),
        (GRID + ARM + 'taught = "false"', "must be true or false"),
        (GRID + ARM + "teacher = false", "write taught = false"),
        (GRID + ARM + "seed = 3", "List it under `seeds`"),
        (GRID + ARM + "share = [0.1, 0.5]", "Give each value an arm"),
        (GRID + "[arms.lr0.1]", "quote a name that has a dot"),
        (GRID + ARM + "strategy = \u201cbest\u201d", "line 15.*straight quotes"),
        (GRID + ARM + '[arms.b]\nsame_rate_as = "aa"', "'aa', which is no arm. Did you mean 'a'"),
        (GRID + ARM + '[arms.b]\nsame_rate_as = "a"\nsync = "fixed:5"', "Give it no other key"),
        (GRID + ARM + '[comparisons]\nall = ["a", "b"]', "'b', which is no arm"),
        (GRID + ARM + "[only_in.Acrobot-v1.settings]\nsteps = 5", "Acrobot-v1, where no arm runs"),
        (GRID + ARM + "[only_in.CartPole-v1]\nsteps = 5", "unknown key 'steps'"),
        (GRID.replace("CartPole", "CartPol") + ARM, "Can't make the environment 'CartPol-v1'"),
        (GRID.replace('"CartPole-v1"', '"Pong", "ALE/Pong-v5"') + ARM, "lists 'ALE/Pong-v5' twice"),
        (GRID.replace("[1, 2]", "5") + ARM, r"`seeds` must be a list such as \[1, 2, 3\]"),
        (GRID, "has no arm"),
        ('environments = ["CartPole-v1"]\nseeds = [1]\n' + ARM + 'strategy = "best"', "a strategy but no teacher"),
        ('environments = ["CartPole-v1"]\nseeds = [1]\nsettings.strategy = "best"\n' + ARM, "but no teacher"),
        ('extends = "study.toml"', "extends itself"),
        (GRID + ARM + "[cases.c]", r'\[cases."c"\] needs one environment'),
        (GRID + ARM + '[cases.CartPole-v1]\nenv = "Taxi-v4"', "Rename the case"),
        (CASE + 'group = ["x"]', "Did you mean 'groups'"),
        (CASE + 'groups = "x"', "`groups` of .* must be a list"),
        (CASE + 'teacher.policy = "mine.py:act"', "needs a number of episodes"),
        (CASE + 'teacher = { policy = "mine.py:act", episodes = 2 }', "mine.py, which does not exist"),
        (CASE + 'teacher = { policy = "mine.py:act", steps = 2 }', "plays a policy, has the unknown key 'steps'"),
        (GRID + ARM + "from_teacher = 1", "must be true or false"),
        (GRID + ARM + "from_teacher = true\ntaught = true", "trains on, untaught"),
    ],
)
def test_a_mistake_is_refused_with_its_place_and_remedy(tmp_path, text, message):
    with pytest.raises(ZpdrlError, match=message):
        plan_of(write_study(tmp_path, text))


def test_the_command_line_cannot_teach_the_controls():
    with pytest.raises(InvalidArgumentError, match="--set can't set `teacher`"):
        plan_of("zpd-small", settings={"teacher": "mine"})


def test_a_misspelt_study_is_refused():
    with pytest.raises(NotFoundError, match="Did you mean 'zpd-small'"):
        plan_of("zpd_small")


def test_a_file_saved_on_windows_gives_the_same_cells(tmp_path):
    text = GRID + '[arms."größer"]\nupdate-every = 2\n'
    plain = plan_of(write_study(tmp_path, text))
    (tmp_path / "study.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert plan_of(tmp_path / "study.toml") == plain
    assert (plain.cells[1].arm, plain.cells[1].settings.update_every) == ("größer", 2)

    (tmp_path / "study.toml").write_text(text, encoding="utf-16")
    with pytest.raises(InvalidArgumentError, match="Save it as UTF-8"):
        plan_of(tmp_path / "study.toml")


def test_later_layers_win_and_the_teacher_has_its_own(tmp_path):
    text = GRID + "gamma = 0.1\nshare = 0.1\nmargin = 0.1\nl2 = 0.1\n"
    text += "[only_in.CartPole-v1]\nsettings = { share = 0.2, margin = 0.2, l2 = 0.2 }\nteacher.steps = 800\n"
    teacher, student, _ = plan_of(
        write_study(tmp_path, text + ARM + "margin = 0.3\nl2 = 0.3"), settings={"l2": "0.4"}
    ).cells
    settings = student.settings
    assert (settings.gamma, settings.share, settings.margin, settings.l2) == (0.1, 0.2, 0.3, 0.4)
    assert (teacher.settings.steps, teacher.settings.gamma, teacher.settings.l2) == (800, 0.99, 0.4)


def test_extending_a_shipped_study_keeps_its_cells(tmp_path):
    extended = plan_of(write_study(tmp_path, 'extends = "zpd-small"\narms.mine.strategy = "ahead:3"'))
    shipped = {cell.name for cell in plan_of("zpd-small").cells}
    assert len(extended.cells) == len(shipped) + 10
    assert {cell.arm for cell in extended.cells if cell.name not in shipped} == {"mine"}
    assert extended.comparisons["Other arms"] == ["mine"]
