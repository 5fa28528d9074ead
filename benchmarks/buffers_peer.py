"""The in-process buffers of TorchRL and Stable-Baselines3. This runs in their own environment."""

import itertools
import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from answering import answer
from gymnasium import spaces
from stable_baselines3.common import buffers
from tensordict import TensorDict
from timing import rate
from torchrl.data import PrioritizedSampler, ReplayBuffer, ReplayBufferEnsemble, TensorStorage

Ways = list[Callable[[], object]]


class Peer:
    def load(self, file: str, depth: int) -> int:
        self.ways: dict[str, Ways] = {}
        obs = np.load(file)
        if depth > 1:
            obs = np.moveaxis(np.lib.stride_tricks.sliding_window_view(obs, depth, 0), -1, 1)
        steps, space = len(obs) - 1, spaces.Box(0, 1, obs.shape[1:], obs.dtype.type)
        # The first keeps obs and next_obs in one array, and the second apart.
        self.plain = [
            buffers.ReplayBuffer(steps, space, spaces.Discrete(6), "cpu", 1, shared, handle_timeout_termination=False)
            for shared in (True, False)
        ]
        apart = self.plain[1]
        apart.observations[:, 0], apart.next_observations[:, 0] = obs[:-1], obs[1:]
        for buffer in self.plain:
            buffer.observations, buffer.full = apart.observations, True
        columns = {"obs": apart.observations, "next_obs": apart.next_observations, "action": apart.actions}
        columns |= {"reward": apart.rewards, "done": apart.dones}
        self.rows = TensorDict({key: torch.from_numpy(value[:, 0]) for key, value in columns.items()}, steps)
        return steps

    def prepare(self, kind: str, batch: int) -> int:
        """Returns how many ways there are to take such a batch."""
        self.ways[kind] = getattr(self, kind)(batch)
        return len(self.ways[kind])

    def sb3(self, batch: int) -> Ways:
        return [partial(buffer.sample, batch) for buffer in self.plain]

    def blend(self, batch: int) -> Ways:
        """Half a batch from each of two buffers: by TorchRL's own ensemble, and by hand."""
        halves = [ReplayBuffer(storage=TensorStorage(half, len(half))) for half in self.rows.chunk(2)]
        ensemble = ReplayBufferEnsemble(*halves, sample_from_all=True, batch_size=batch)
        return [ensemble.sample, lambda: torch.cat([half.sample(batch // 2) for half in halves])]

    def prioritized(self, batch: int) -> Ways:
        steps, priorities = len(self.rows), itertools.cycle(torch.empty(64, batch).exponential_())
        buffer = ReplayBuffer(storage=TensorStorage(self.rows, steps), sampler=PrioritizedSampler(steps, 0.5, 0.5))
        buffer.update_priority(torch.arange(steps), torch.ones(steps))
        return [lambda: buffer.update_priority(buffer.sample(batch, return_info=True)[1]["index"], next(priorities))]

    def sample(self, kind: str, way: int, threads: int, batch: int, milliseconds: int) -> float:
        """Rows a second."""
        torch.set_num_threads(threads)
        take = self.ways[kind][way]
        take()
        return rate(take, batch, milliseconds / 1000)


if __name__ == "__main__":
    logging.disable()  # TorchRL logs to the standard output
    answer(Peer())
