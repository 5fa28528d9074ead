"""The ZPD paper's 23 snapshots, which overlap in places and are scored by the last 100 episodes."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from zpdrl.client import Recorder

PAPER_STEPS = 6_000_000
PAPER_CENTRES = (400_000, *range(750_000, 5_750_001, 250_000), 5_900_000)
PAPER_WIDTH = 250_000


class Window(NamedTuple):
    start: int
    centre: int
    stop: int


def windows(steps: int) -> list[Window]:
    """The paper's windows, stretched or shrunk to a run of `steps`."""
    scaled = (
        [point * steps // PAPER_STEPS for point in (centre - PAPER_WIDTH // 2, centre, centre + PAPER_WIDTH // 2)]
        for centre in PAPER_CENTRES
    )
    return [Window(start, centre, min(max(stop, start + 1), steps)) for start, centre, stop in scaled]


class ZpdSnapshots:
    """Takes the score and weights at each window's centre, and cuts the snapshot once the window is complete."""

    def __init__(self, steps: int, weights: Callable[[], dict[str, Tensor]], state: Mapping[str, Tensor]) -> None:
        self._windows, self._weights = windows(steps), weights
        self._cut = int(state.get("cut", 0))
        self._waiting: list[tuple[float, dict[str, Tensor]]] = []
        for place, score in enumerate(state["scores"].tolist() if state else []):
            saved = {key.partition("/")[2]: tensor for key, tensor in state.items() if key.startswith(f"{place}/")}
            self._waiting.append((score, saved))

    def advance(self, recorder: Recorder, step: int, recent_scores: Sequence[float]) -> None:
        # In a very short run, a centre that comes before the first episode's end waits for that score.
        for window in self._windows[self._cut + len(self._waiting) :]:
            if window.centre > step or not recent_scores:
                break
            self._waiting.append((fmean(recent_scores), self._weights()))
        while self._waiting and (window := self._windows[self._cut]).stop <= step:
            recorder.snapshot(window.start, window.stop, *self._waiting[0])
            del self._waiting[0]  # only now, so that a checkpoint after a failure still has it
            self._cut += 1

    def state(self) -> dict[str, Tensor]:
        scores = torch.tensor([score for score, _ in self._waiting], dtype=torch.float64)
        state = {"cut": torch.tensor(self._cut), "scores": scores}
        for place, (_, weights) in enumerate(self._waiting):
            state |= {f"{place}/{name}": tensor for name, tensor in weights.items()}
        return state
