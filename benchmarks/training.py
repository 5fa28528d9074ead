"""DQN in `zpdrl train` beside Stable-Baselines3's, with the same network, batch, lanes and update ratio.

    python benchmarks/training.py [Pong CartPole MinAtar] [--device cuda]

Each contender is a process that trains in its turn and waits in the others'. The clock runs while it acts, steps,
stores, samples and updates. Stable-Baselines3 runs with the fastest of three vector environments in Pong, and
with the faster of one thread and all elsewhere.
"""

import argparse
import json
import os
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
from measuring import ask, in_turns, process, ratio, row, scratch, serving, spread, table
from timing import rate
from torch.utils.flop_counter import FlopCounterMode

from zpdrl.client import connect
from zpdrl.learner.acceleration.machine import tuned_for
from zpdrl.learner.algorithms.q_learning import QLearning
from zpdrl.learner.environments.lanes import make_lanes
from zpdrl.learner.networks.layers import linear
from zpdrl.learner.settings import Settings, resolve
from zpdrl.learner.training import train

TASKS = {"Pong": "PongNoFrameskip-v4", "CartPole": "CartPole-v1", "MinAtar": "MinAtar/Breakout-v1"}
# What Stable-Baselines3's DQN is. The rest are zpdrl's defaults for each kind of environment.
DQN = {"agent": "dqn", "loss": "huber", "epsilon": 0.05, "recipe": "plain"}
RUN = {"steps": 10**8, "warmup": 4000, "capacity": 20_000, "log_every": 80, "anneal_steps": 10**12, "eval_every": 0}


class Turns:
    """Called with the step count as a run goes on. Trains for the seconds on each input line, and prints its speed."""

    def __init__(self) -> None:
        self._began, self._until = (0, 0.0), None

    def __call__(self, step: int) -> None:
        if step < RUN["warmup"] + 160 or (self._until and time.perf_counter() < self._until):
            return
        print((step - self._began[0]) / (time.perf_counter() - self._began[1]), flush=True)
        seconds = float(input())
        self._began = step, time.perf_counter()
        self._until = self._began[1] + seconds


def contend(overrides: dict[str, Any], address: str, out: Path) -> None:
    vector, turns = overrides.pop("sb3", None), Turns()
    if vector:
        import sb3_peer

        sb3_peer.train(resolve(overrides), vector, turns)
    else:
        train(resolve(overrides), connect(address), out, on_progress=lambda progress: turns(progress["step"]))


def matmul_limit(settings: Settings) -> float:
    """Steps a second if every product ran at the best rate of a large one, and all else were free."""
    env = make_lanes(settings, 1)
    agent = QLearning(replace(settings, capture="off"), env.single_observation_space, env.single_action_space)
    inputs = agent.network.inputs([torch.from_numpy(env.reset()[0]).to(agent.device)])
    with FlopCounterMode(display=False) as forward:
        value = agent.network(inputs).sum()
    with FlopCounterMode(display=False) as backward:
        value.backward()
    rows = settings.batch_size / settings.update_every
    flops = forward.get_total_flops() * (1 + 2 * rows) + backward.get_total_flops() * rows

    side = 8192 if agent.device.type == "cuda" else 1024
    square = torch.randn(side, side, dtype=agent.network.dtype, device=agent.device)
    with tuned_for(settings):
        rates = [rate(lambda: linear(square, square, square[0])[0, 0].item(), 2 * side**3, 0.1) for _ in range(30)]
    return max(rates) / flops


def compare(task: str, address: str, folder: Path, options: argparse.Namespace) -> None:
    shared = DQN | RUN | {"env": TASKS[task], "device": options.device}
    with connect(address) as registry:
        train(resolve(shared | {"steps": 10_000, "warmup": 10_000, "record": task}), registry, folder / task)
    ours: dict[str, dict[str, Any]] = {"zpdrl": {}, "zpdrl, taught": {"teacher": task}}
    if task != "CartPole":
        ours["zpdrl, fp32"] = {"precision": "fp32"}
    if task == "Pong":
        ours["zpdrl, frames not kept"] = {"capacity": 10**8}
    if options.device != "cpu":
        ours |= {"zpdrl, captured": {"capture": "on"}, "zpdrl, overlapped too": {"capture": "on", "overlap": True}}
    peers = {f"SB3, {vector}": {"sb3": vector} for vector in ("ale", "in-process", "subprocess")}
    if task != "Pong":
        peers = {f"SB3, threads={n}": {"sb3": "in-process", "threads": n} for n in {1, os.cpu_count() or 1}}

    with ExitStack() as stack:
        children = {
            name: stack.enter_context(
                process(sys.executable, __file__, "--one", json.dumps(shared | own), address, folder / f"{task} {name}")
            )
            for name, own in (peers | ours).items()
        }
        for child in children.values():
            ask(child)
        turns = {name: lambda child=child: float(ask(child, options.seconds)[0]) for name, child in children.items()}
        rates = in_turns(turns, options.repeats)
    peer = max(peers, key=lambda name: median(rates[name]))
    row(task, peer, spread(rates[peer]), 1, "", "")
    for name, own in ours.items():
        best = matmul_limit(resolve(shared | own))
        share = f"{best:,.0f} ({median(rates[name]) / best:.0%})"
        row(task, name, spread(rates[name]), ratio(rates[name], rates[peer]), ratio(rates[name], rates["zpdrl"]), share)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=1.0, help="of one turn")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        contend(json.loads(options.one[0]), options.one[1], Path(options.one[2]))
        return
    table("Training", "Task", "Learner", "Steps/s", "To SB3", "To zpdrl", "Matmul limit (reached)")
    with scratch() as folder, serving(folder / "registry") as (address, _):
        for task in options.tasks:
            compare(task, address, folder, options)


if __name__ == "__main__":
    main()
