"""Refuses the collectors whose batches would give wrong rows or scores in silence."""

from collections.abc import Iterable

from tensordict import TensorDictBase

from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.schema.array_spec import as_array


class CollectorCheck:
    """Follows each lane's trajectory from one batch to the next. `has_scores` is whether a RewardSum keeps them."""

    def __init__(self, has_scores: bool, observation_keys: Iterable[str]) -> None:
        self._has_scores, self._keys = has_scores, list(observation_keys)
        self.restart()

    def restart(self) -> None:
        # For each lane, the id of its last trajectory and whether that was done.
        self._ends: list[tuple[int, bool]] = []
        self._last_obs: list[list[bytes]] = []
        self._interrupted: set[int] = set()

    def __call__(self, steps: TensorDictBase) -> None:
        """Takes steps of the shape (lanes, time)."""
        if "steps_to_next_obs" in steps:
            raise InvalidArgumentError("The steps are n-step returns already. Leave out MultiStep, and pass n_step.")
        if (ids := steps.get(("collector", "traj_ids"), None)) is None:
            return
        for lane, ((last, done), first) in enumerate(zip(self._ends, ids[:, 0].tolist(), strict=False)):
            # The id alone may be that of a new collector's first trajectory.
            if done and first == last and self._obs_bytes(steps[lane, 0]) == self._last_obs[lane]:
                raise InvalidArgumentError(
                    "An episode goes on after it was done, so its parts would be scored. Leave out set_truncated."
                )
            if not done and first != last and not self._has_scores:
                if first in self._interrupted:
                    raise InvalidArgumentError(
                        "Several environments take turns in a lane, as with an asynchronous collector, so parts of "
                        "episodes would be scored. Add a RewardSum to the environment."
                    )
                self._interrupted.add(last)
        self._ends = list(zip(ids[:, -1].tolist(), steps["next", "done"][:, -1].ravel().tolist(), strict=True))
        # Needed only for the lanes that were done.
        self._last_obs = [
            self._obs_bytes(steps["next"][n, -1]) if done else [] for n, (_, done) in enumerate(self._ends)
        ]

    def _obs_bytes(self, step: TensorDictBase) -> list[bytes]:
        leaves = step.select(*self._keys).values(include_nested=True, leaves_only=True, sort=True)
        return [as_array(leaf).tobytes() for leaf in leaves]
