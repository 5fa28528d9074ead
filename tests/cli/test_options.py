"""What every command does with its options and its messages."""

import pytest
import typer.main

from tests import serving
from zpdrl.cli.main import app
from zpdrl.cli.options import parse_arguments
from zpdrl.errors import InvalidArgumentError


def single_valued(command, words=()):
    for name, each in getattr(command, "commands", {}).items():
        yield from single_valued(each, (*words, name))
    for option in command.params if words else ():
        if option.param_type_name == "option" and not (option.multiple or option.is_flag):
            yield words, option.opts[0]


def test_no_option_of_any_command_drops_a_value(zpdrl):
    options = list(single_valued(typer.main.get_command(app)))
    assert (("train",), "--teacher") in options and (("teachers", "import"), "--name") in options
    for words, option in options:
        with pytest.raises(InvalidArgumentError, match=f"{option} takes one value, and was given '1' and '2'"):
            zpdrl(*words, option, "1", f"{option}=2")


@pytest.mark.parametrize(
    "words", [["--set", "n_step=2", "--set", "n-step=3"], ["--steps", "5", "--set", "steps=6"], ["--set", "env=Pong"]]
)
def test_a_setting_with_two_values_is_refused(zpdrl, words):
    with pytest.raises(InvalidArgumentError, match="Give one of them"):
        zpdrl("train", "CartPole-v1", "--dry-run", *words)


def test_an_argument_that_a_runs_settings_cannot_hold_is_refused(zpdrl):
    with pytest.raises(InvalidArgumentError, match="Use a list"):
        zpdrl("train", "CartPole-v1", "--dry-run", "--env-arg", "holes={1}")


def test_the_same_value_twice_is_no_mistake(zpdrl):
    assert '"steps": 5,' in zpdrl("train", "CartPole-v1", "--dry-run", "--steps=5", "--steps=5", "--set=steps=5").stdout


def test_arguments_are_read_as_json_or_python_or_text():
    typed = ["a=false", "b=False", "c=-1e-2", 'd=["SF", "HG"]', "e=('x', 1)", "f=8x8", "g=a=b"]
    assert list(parse_arguments(typed).values()) == [False, False, -0.01, ["SF", "HG"], ("x", 1), "8x8", "a=b"]


@pytest.mark.parametrize("words", [["report", "a\x1b[2Jb"], ["store", "backup", "x", "--registry", "a\x1b[2Jb"]])
def test_control_characters_are_spelt_out(words):
    message = serving.zpdrl(*words).stderr
    assert "a\\x1b[2Jb" in message and "\x1b" not in message
