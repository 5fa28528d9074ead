"""Small studies for the tests."""

import csv
import subprocess
import sys

from zpdrl.study.definition import locate, read_definition
from zpdrl.study.plan import Changes, make_plan

GRID = """
environments = ["CartPole-v1"]
seeds = [1, 2]

[teacher]
steps = 400
hidden = 8

[settings]
steps = 400
hidden = 8
update_every = 8
min_episodes = 1
"""


def write_study(folder, text):
    path = folder / "study.toml"
    path.write_text(text)
    return path


def plan_of(file, **changes):
    return make_plan(read_definition(locate(str(file))), Changes(**changes))


def command(*arguments):
    return [sys.executable, "-m", "zpdrl.cli", *map(str, arguments)]


def zpdrl(*arguments, cwd):
    return subprocess.run(command(*arguments), cwd=cwd, capture_output=True, text=True)


def read_csv(folder, ending):
    (path,) = folder.glob(f"*{ending}.csv")
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
