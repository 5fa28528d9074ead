"""Turns what an environment returned into real transitions and the game's scores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from zpdrl.client.environments.description import Description
from zpdrl.client.environments.spaces import Path
from zpdrl.errors import InvalidArgumentError
from zpdrl.experience.encoding.checks import check_rewards
from zpdrl.experience.encoding.packer import Step
from zpdrl.experience.schema.array_spec import Array, as_array

Info = Mapping[str, Any] | None


@dataclass(slots=True)
class _Lane:
    next_obs: list[bytes] | None = None
    done: bool = False
    total: float = 0.0


class Observer:
    def __init__(self, description: Description) -> None:
        self._description, self._layout = description, description.layout
        self._lanes = [_Lane() for _ in range(self._layout.lanes)]
        self._shape = (self._layout.lanes,) if description.autoreset else ()
        self._statistics, self._scored_by_game = description.statistics, description.scored_by_game
        self._has_dummy_steps = description.autoreset == "NextStep" or description.resets_itself
        self._last_next_obs: Any = None
        self._float_obs, self._float_action = (
            [i for i, spec in enumerate(specs) if spec.dtype.kind == "f"]
            for specs in (self._layout.obs, self._layout.action)
        )

    def restart(self, lanes: Iterable[int] | None = None) -> None:
        for lane in range(len(self._lanes)) if lanes is None else lanes:
            if lane not in range(len(self._lanes)):
                raise InvalidArgumentError(f"There is no lane {lane}. Count the {len(self._lanes)} lanes from 0.")
            self._lanes[lane] = _Lane()

    def observe(
        self, obs: Any, action: Any, reward: Any, next_obs: Any, terminated: Any, truncated: Any, info: Info
    ) -> list[tuple[Step, float | None]]:
        """Copies of the real transitions, each with a score if it ended a game. A refused call changes nothing."""
        layout, shape = self._layout, self._shape
        if info is None and self._description.altered and self._scored_by_game:
            raise InvalidArgumentError(
                "This environment's rewards or terminals are not the game's, so its score is in `info`. "
                "Pass `info` to observe()."
            )
        if info is not None and not isinstance(info, dict | Mapping):
            raise InvalidArgumentError(
                f"info is a {type(info).__name__}, and must be a dict. With DictInfoToList, observe below that wrapper."
            )
        before, after = self._specs(obs, shape), self._specs(next_obs, shape)
        if self._description.flat_action:
            action = self._description.flat_action.flatten(action, shape)
        chosen = [spec.coerce(action, shape) for spec in layout.action]
        for spec, array in zip(layout.action, chosen, strict=True):
            spec.check_action(array)
        rewards = self._per_lane("reward", reward, float)
        check_rewards(rewards)
        ends = zip(
            self._per_lane("terminated", terminated, bool), self._per_lane("truncated", truncated, bool), strict=True
        )

        found: list[tuple[Step, float | None]] = []
        resetting = []
        for lane, (ended, cut_short) in enumerate(ends):
            state, done = self._lanes[lane], ended or cut_short
            seen = self._bytes(before, lane)
            if seen != state.next_obs:
                self._check_not_overwritten(state, seen, obs, next_obs)
            elif state.done and self._has_dummy_steps:
                resetting.append(lane)  # A dummy step, which is no transition.
                continue
            else:
                seen = state.next_obs  # The same objects, which later compare at no cost.
            final = done and self._description.autoreset == "SameStep"
            result = self._final_obs(info, lane) if final else self._bytes(after, lane)
            first = state.done or seen is not state.next_obs
            taken = self._bytes(chosen, lane)
            for i in self._float_obs:
                layout.obs[i].check_not_nan(seen[i] + result[i] if first else result[i])
            for i in self._float_action:
                layout.action[i].check_not_nan(taken[i])
            step = Step(lane, seen, b"".join(taken), rewards[lane], result, ended, cut_short, first)
            found.append((step, self._reported_score(info or {}, step) if done else None))
        self._last_next_obs = next_obs
        self.restart(resetting)
        return [(step, self._advance(step, reported, info)) for step, reported in found]

    def _advance(self, step: Step, reported: float | None, info: Info) -> float | None:
        """Moves a lane on by one step. Returns the game's score if it ended there."""
        state = self._lanes[step.lane]
        state.total = step.reward if step.first else state.total + step.reward
        state.next_obs, state.done = step.next_obs, step.terminated or step.truncated
        if not self._scored_by_game:
            return state.total if state.done else None
        if reported is not None:
            self._statistics = self._statistics or "episode"
            return reported
        # A terminal that the statistics pass over is a lost life.
        lost_life = step.terminated and self._statistics and info
        return state.total if state.done and not lost_life and not self._description.altered else None

    def _specs(self, obs: Any, shape: tuple[int, ...]) -> list[Array]:
        if self._description.flat_obs:
            return [self._description.flat_obs.flatten(obs, shape)]
        return [spec.coerce(obs, shape) for spec in self._layout.obs]

    def _bytes(self, arrays: list[Array], lane: int) -> list[bytes]:
        return [array[lane].tobytes() for array in arrays] if self._shape else [array.tobytes() for array in arrays]

    def _per_lane(self, name: str, value: Any, kind: type) -> list[Any]:
        if type(value) is kind and not self._shape:
            return [value]
        array = as_array(value)
        if array.size != len(self._lanes) or array.dtype.kind not in "biuf":
            raise InvalidArgumentError(
                f"{name} is {value!r:.100}, but must be one {kind.__name__} for each of the {len(self._lanes)} "
                "lanes. The order is obs, action, reward, next_obs, terminated, truncated, info."
            )
        values: list[Any] = array.astype(kind).ravel().tolist()
        return values

    def _final_obs(self, info: Info, lane: int) -> list[bytes]:
        if not info or "final_obs" not in info:
            raise InvalidArgumentError(
                "With same-step autoreset, an episode's last observation is in info['final_obs']. "
                "Pass `info` to observe()."
            )
        return [array.tobytes() for array in self._specs(info["final_obs"][lane], ())]

    def _reported_score(self, info: Mapping[str, Any], step: Step) -> float | None:
        key, lane = self._statistics or "episode", step.lane
        for place in (info, info.get("final_info", {})):
            statistics = place.get(key)
            if isinstance(statistics, Mapping) and "r" in statistics and (not self._shape or place[f"_{key}"][lane]):
                score = float(np.ravel(statistics["r"])[lane])
                check_rewards([score], "score")
                return score
        lost_life = step.terminated and self._layout.environment.preprocessing.get("life_terminal") == "true"
        if self._description.altered and self._scored_by_game and not lost_life:
            raise InvalidArgumentError(
                f"A game ended with no score in info[{key!r}]. Put RecordEpisodeStatistics above any time limit and "
                "below the wrappers that change rewards, and pass its `info`."
            )
        return None

    def _check_not_overwritten(self, state: _Lane, seen: list[bytes], obs: Any, next_obs: Any) -> None:
        """Refuses an obs that the environment wrote the next one over. Its first value is gone."""
        for path in self._changed_parts(seen, state.next_obs) if state.next_obs else ():
            places = {_place(reduce(getitem, path, value)) for value in (obs, next_obs, self._last_next_obs)}
            if len(places) == 1 and None not in places:
                label = "obs" + "".join(f"[{key!r}]" for key in path)
                raise InvalidArgumentError(
                    f"The environment writes each {label} into the same array, so obs is overwritten before "
                    "observe() sees it. Copy obs before step(), or use the record() wrapper."
                )

    def _changed_parts(self, now: list[bytes], last: list[bytes]) -> list[Path]:
        if flat := self._description.flat_obs:
            changed = np.not_equal(*(np.frombuffer(each[0], self._layout.obs[0].dtype) for each in (now, last)))
            return [path for path, span in zip(flat.paths, flat.spans, strict=True) if changed[span].any()]
        return [spec.path for spec, a, b in zip(self._layout.obs, now, last, strict=True) if a != b]


def _place(value: Any) -> int | None:
    """Where the values of an array, a tensor or a list lie. A number can't be overwritten."""
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return value.data_ptr() if hasattr(value, "data_ptr") else id(value) if isinstance(value, list) else None
