"""What each kernel trick gives alone, in a `zpdrl train` run of the task and precision that it is for.

    python benchmarks/kernels.py ["Pong bf16" "Pong fp32" MinAtar CartPole "Pong Rainbow"]

Each contender is a process with one trick replaced by its stock form, and they train in turns. A gain is the speed
with every trick over the speed without that one: the geometric mean of the rounds, with its 95% interval. The control
replaces nothing, so it shows how far two equal processes differ, which the intervals leave out.

Flushing denormal numbers is not timed, because they appear only late in a run.
"""

import argparse
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from measuring import ask, in_turns, process, row, scratch, serving, spread, table
from torch.nn import functional
from training import RUN, TASKS, contend

from zpdrl.learner.acceleration import cpu_graph
from zpdrl.learner.algorithms.optimizer import Optimizer
from zpdrl.learner.networks import encoders, layers
from zpdrl.learner.networks.encoders import Picture
from zpdrl.study.report.statistics import mean_interval

_graph_exit = cpu_graph.CpuGraph.__exit__


def noisy_matrix(self, x):
    normal = torch.randn(self.in_features + self.out_features, generator=self.generator)
    inputs, outputs = normal.abs().sqrt_().copysign_(normal).to(x.dtype).split([self.in_features, self.out_features])
    weight = torch.addcmul(self.weight, self.weight_sigma, outputs.outer(inputs))
    return layers.linear(x, weight, torch.addcmul(self.bias, self.bias_sigma, outputs))


def keeping_every_call(self, *error):
    _graph_exit(self, *error)
    self._calls = [step.call for step in self._steps]


def stock_adam(self, gradients):
    """PyTorch's clipping and its fastest Adam, on each of the exact weights."""
    weights, settings = list(self.weights.values()), self._settings
    if not hasattr(self, "adam"):
        self.adam = torch.optim.Adam(weights, settings.learning_rate, eps=settings.optimizer_epsilon, fused=True)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient.float()
    torch.nn.utils.clip_grad_norm_(weights, settings.max_grad_norm, foreach=False)
    self.adam.step()
    self._round()


# For each trick, the attributes that its stock form replaces.
STOCK = {
    "control": [],
    "small grid as one product": [(encoders, "SmallGrid", Picture)],
    "large layer as a convolution": [(layers, "linear", functional.linear)],
    "noise without a matrix": [(layers.NoisyLinear, "forward", noisy_matrix)],
    "direct bindings": [
        (cpu_graph, "_BOUND", frozenset()),
        (cpu_graph, "_in_place", lambda op, args, kwargs: partial(op, *args, **kwargs)),
    ],
    "constant kernels dropped": [(cpu_graph.CpuGraph, "__exit__", keeping_every_call)],
    "flat optimizer": [(Optimizer, "step", stock_adam)],
}
_SMALL = ["direct bindings", "constant kernels dropped", "flat optimizer"]
# Each run's settings, which are otherwise the defaults, and the tricks that are for it.
RUNS = {
    "Pong bf16": ({"env": TASKS["Pong"], "precision": "bf16"}, ["flat optimizer"]),
    "Pong fp32": ({"env": TASKS["Pong"], "precision": "fp32"}, ["large layer as a convolution"]),
    "MinAtar": ({"env": TASKS["MinAtar"]}, ["small grid as one product", *_SMALL]),
    "CartPole": ({"env": TASKS["CartPole"]}, _SMALL),
    "Pong Rainbow": ({"env": TASKS["Pong"], "agent": "rainbow"}, ["noise without a matrix"]),
}


def train_without(trick, run, address, out):
    with ExitStack() as patches:
        for replacement in STOCK[trick]:
            patches.enter_context(patch.object(*replacement))
        contend(RUN | {"device": "cpu", "epsilon": 0.05} | RUNS[run][0], address, out)


def compare(run, address, folder, options):
    tricks = {"none": "control"} | {trick: trick for trick in ["control", *RUNS[run][1]]}
    with ExitStack() as stack:
        children = {
            name: stack.enter_context(
                process(sys.executable, __file__, "--one", trick, run, address, folder / f"{run} {name}")
            )
            for name, trick in tricks.items()
        }
        for child in children.values():
            ask(child)
        turns = {name: lambda child=child: float(ask(child, options.seconds)[0]) for name, child in children.items()}
        rates = in_turns(turns, options.repeats)
    with_all = rates.pop("none")
    row(run, "every trick", spread(with_all), "")
    for trick, without in rates.items():
        gain, low, high = np.exp(mean_interval(np.log(with_all) - np.log(without)))
        row(run, trick, spread(without), f"{gain:.3f} ({low:.3f} to {high:.3f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="*", default=list(RUNS))
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.4, help="of one turn")
    parser.add_argument("--one", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        train_without(*options.one[:3], Path(options.one[3]))
        return
    table("Kernel tricks", "Run", "Trick", "Steps/s without it", "Gain")
    with scratch() as folder, serving(folder / "registry") as (address, _):
        for run in options.runs:
            compare(run, address, folder, options)


if __name__ == "__main__":
    main()
