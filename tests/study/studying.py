"""Small studies for the tests."""

import csv
import json
import subprocess
import sys
from dataclasses import asdict

from zpdrl.learner.runs import METRICS, SETTINGS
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
LADDER = [10, 10, 90, 90, 90, 90, 90, 90]  # so the level is 90


def write_study(folder, text):
    path = folder / "study.toml"
    path.write_text(text)
    return path


def plan_of(file, **changes):
    return make_plan(read_definition(locate(str(file))), Changes(**changes))


def write_run(folder, settings, scores, ladder=LADDER):
    """With a score every 100 steps."""
    rows = [
        {"kind": "teacher_snapshot", "index": index, "score": score, "start": 100 * index, "stop": 100 * index + 100}
        for index, score in enumerate(ladder if settings.teacher else [])
    ]
    for place, score in enumerate(scores, 1):
        at = {"step": 100 * place, "updates": 10 * place, "seconds": place / 2, "score": score}
        rows += [at | {"kind": "episode"}, at | {"kind": "progress", "teacher_score": 110, "share": 1 / place}]
        rows.append(at | {"kind": "hold" if place == 2 and settings.sync.startswith("adaptive") else "sync"})
        rows += [at | {"kind": "evaluation"}] if settings.eval_every else []
    folder.mkdir(parents=True)
    (folder / SETTINGS).write_text(json.dumps(asdict(settings)))
    (folder / METRICS).write_text("".join(json.dumps(row) + "\n" for row in rows))


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def command(*arguments):
    return [sys.executable, "-m", "zpdrl.cli", *map(str, arguments)]


def zpdrl(*arguments, cwd):
    return subprocess.run(command(*arguments), cwd=cwd, capture_output=True, text=True)


def read_csv(folder, ending):
    (path,) = folder.glob(f"*{ending}.csv")
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
