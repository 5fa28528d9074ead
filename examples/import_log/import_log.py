"""Makes a teacher of a CSV log of CartPole, which has a row for each step.

python examples/import_log/import_log.py examples/import_log/cartpole.csv
"""

import sys

import pandas as pd

from zpdrl.adapters.data import import_teacher
from zpdrl.client import connect

log = pd.read_csv(sys.argv[1]).dropna(how="all")  # or pd.read_parquet
columns = {
    "episode": log["episode"],
    "observations": log[["position", "velocity", "angle", "spin"]],
    "actions": log["action"],
    "rewards": log["reward"],
    "dones": log["done"],
}
with connect() as registry:
    teacher = import_teacher(registry, columns, "logged", env="CartPole-v1", by_return=True)
    print(f"{teacher.steps} steps, in episodes that score {[each.score for each in registry.episodes('logged')]}")
