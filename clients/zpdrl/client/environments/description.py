"""Describes a Gymnasium environment: its game, spaces and what its wrappers do."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zpdrl.client.environments.arguments import FRAME_LIMIT, TIME_LIMIT, Task, task_of, wrapper_arguments
from zpdrl.client.environments.last_observations import protect_lanes
from zpdrl.client.environments.spaces import Flattening, stored_form
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.experience.sampling.batch import Batch
from zpdrl.experience.schema.layout import Layout
from zpdrl.v1.experience_pb2 import Environment

_REWARD_WRAPPERS = {"RewardWrapper", "VectorRewardWrapper"}
_LOST_SCORE = (
    "The environment has lost the game's score: {cause}. Put RecordEpisodeStatistics (or Monitor) below the wrappers "
    "that change rewards or end an episode at each life, and pass `info` to observe()."
)


@dataclass(frozen=True)
class Description:
    layout: Layout
    # None for a single environment; otherwise "NextStep", "SameStep" or "Disabled".
    autoreset: str | None
    # Whether learning rewards or terminals differ from the game's, so that only `info` knows the score.
    altered: bool
    # The key in `info` of the episode statistics, if a wrapper keeps them.
    statistics: str | None
    # Whether a single environment resets itself, with a dummy step.
    resets_itself: bool = False
    # Set for a space that has a Tuple in it, which is stored flat.
    flat_obs: Flattening | None = None
    flat_action: Flattening | None = None

    def restore(self, batch: Batch) -> Batch:
        """Gives stored rows the environment's own layout."""
        if self.flat_obs:
            batch.obs, batch.next_obs = self.flat_obs.unflatten(batch.obs), self.flat_obs.unflatten(batch.next_obs)
        if self.flat_action:
            batch.action = self.flat_action.unflatten(batch.action)
        return batch

    @property
    def scored_by_game(self) -> bool:
        """False where an episode's score is just the sum of its learning rewards."""
        return self.layout.environment.preprocessing.get("score") != "learning"


@dataclass
class Findings:
    id: str = ""
    game: str = ""
    task: Task = field(default_factory=lambda: Task({}, [], ""))
    preprocessing: dict[str, str] = field(
        default_factory=lambda: {"reward": "raw", "life_terminal": "false", "score": "game"}
    )
    statistics: str | None = None
    # Why the game's score cannot be had, with the remedy.
    lost: str | None = None
    # The wrappers whose scale changes as a run goes on, by what they scale.
    drifting: dict[str, str] = field(default_factory=dict)
    resets_itself: bool = False

    @property
    def altered(self) -> bool:
        return (self.preprocessing["reward"], self.preprocessing["life_terminal"]) != ("raw", "false")

    def change_reward(self, change: str) -> None:
        before = self.preprocessing["reward"]
        self.preprocessing["reward"] = change if before == "raw" else f"{before}, {change}"

    def limit_time(self, steps: int) -> None:
        arguments, skip = self.task.arguments, self.preprocessing.get("frame_skip", "")
        # An Atari game has a limit of its own, in frames, which a wrapper's only shortens.
        name, limit = (
            (FRAME_LIMIT, steps * int(skip)) if FRAME_LIMIT in arguments and skip.isdigit() else (TIME_LIMIT, steps)
        )
        below = arguments.get(name, "")
        arguments[name] = str(min(int(below), limit) if below.isdigit() else limit)

    def skip_frames(self, skip: int) -> None:
        below = self.preprocessing.get("frame_skip", "1")
        self.preprocessing["frame_skip"] = str(int(below) * skip) if below.isdigit() else f"{below} x {skip}"


def clipping(low: object, high: object) -> str:
    """The name of a clipping of rewards, for `Findings.change_reward`."""
    return "clipped" if (low, high) == (-1, 1) else f"clipped to {low}..{high}"


@dataclass(frozen=True)
class Outline:
    """What `describe` needs to know. An adapter passes one in place of an environment that is not Gymnasium's."""

    findings: Findings
    # Of one lane.
    observation_space: Any
    action_space: Any
    lanes: int = 1
    autoreset: str | None = None


def describe(env: Any, declared: Mapping[str, object] | None = None) -> Description:
    outline = env if isinstance(env, Outline) else _outline(env)
    findings = deepcopy(outline.findings)
    _declare(declared, findings)
    if findings.preprocessing["score"] == "learning":
        findings.lost, findings.statistics = None, "episode"
    for what, wrapper in findings.drifting.items():
        raise FailedPreconditionError(
            f"{wrapper} scales the {what} by running statistics, so stored rows would not agree with each other or "
            f"with a teacher's. Observe below it. If its statistics are frozen, pass preprocessing={{{what!r}: NAME}}."
        )
    if findings.lost:
        raise FailedPreconditionError(findings.lost)
    if findings.altered and not findings.statistics:
        cause = "rewards are {reward}, and life_terminal is {life_terminal}".format_map(findings.preprocessing)
        raise FailedPreconditionError(_LOST_SCORE.format(cause=cause))
    observation, flat_obs = stored_form("obs", outline.observation_space)
    action, flat_action = stored_form("action", outline.action_space)
    environment = Environment(
        id=findings.id,
        game=findings.game,
        observation=observation,
        action=action,
        preprocessing=findings.preprocessing,
        lanes=outline.lanes,
        **findings.task._asdict(),
    )
    return Description(
        Layout(environment),
        outline.autoreset,
        findings.altered,
        findings.statistics,
        findings.resets_itself,
        flat_obs,
        flat_action,
    )


def survey(env: Any) -> Findings:
    """The game of a Gymnasium environment, and what its wrappers do."""
    return _survey(_layers(env))


def note(layer: Any, findings: Findings) -> None:
    """Adds what one more wrapper does."""
    _inspect(layer, findings)
    _declare(getattr(layer, "zpdrl_preprocessing", None), findings)


def _outline(env: Any) -> Outline:
    vector = hasattr(env, "single_observation_space")
    if not vector and not (hasattr(env, "observation_space") and hasattr(env, "action_space")):
        raise InvalidArgumentError(
            f"{env!r:.100} is not an environment. Pass what gymnasium.make or make_vec returned."
        )
    if not vector and hasattr(env, "env_is_wrapped"):
        raise InvalidArgumentError(
            "This is a Stable-Baselines3 VecEnv. Use zpdrl.adapters.sb3, or pass a Gymnasium environment."
        )
    layers = _layers(env)
    if vector:
        spaces = env.single_observation_space, env.single_action_space
        autoreset = _autoreset(layers)
        if autoreset == "SameStep":
            protect_lanes(env.unwrapped)
        return Outline(_survey(layers), *spaces, env.num_envs, autoreset)
    return Outline(_survey(layers), env.observation_space, env.action_space)


def _survey(layers: list[Any]) -> Findings:
    spec = getattr(layers[0], "spec", None)
    rom = spec.kwargs.get("game") if spec and "ale_py" in str(spec.entry_point) else None
    game = re.sub(r"[\W_]", "", str(rom or getattr(spec, "name", "")).lower())
    findings = Findings(getattr(spec, "id", ""), game, task_of(layers[0]))
    findings.task.arguments.setdefault(TIME_LIMIT, "null")
    for layer in layers:
        note(layer, findings)
    return findings


def _layers(env: Any) -> list[Any]:
    """The environment and its wrappers, innermost first. One lane stands for all of a vector environment's."""
    if hasattr(env, "env") and getattr(env, "unwrapped", env) is not env:
        return [*_layers(env.env), env]
    if hasattr(env, "envs"):
        return [*_layers(env.envs[0]), env]
    if hasattr(env, "env_fns"):  # The lanes are in other processes.
        lane = env.env_fns[0]()
        lane.close()
        return [*_layers(lane), env]
    return [env]


def _autoreset(layers: list[Any]) -> str:
    # The attribute first, because vector environments share one metadata dict.
    modes = [getattr(layer, "autoreset_mode", None) for layer in reversed(layers)]
    mode = next(filter(None, modes), None) or layers[-1].metadata.get("autoreset_mode", "NextStep")
    return str(getattr(mode, "value", mode))


def _inspect(layer: Any, findings: Findings) -> None:
    """Notes what one layer does. Classes go by name, so that Stable-Baselines3's and CleanRL's need no import."""
    kinds = {kind.__name__ for kind in type(layer).__mro__}
    found, name = findings.preprocessing, type(layer).__name__
    if kinds & {"RecordEpisodeStatistics", "Monitor", "VecMonitor"}:
        findings.statistics = getattr(layer, "_stats_key", "episode")
        if findings.altered:
            findings.lost = _LOST_SCORE.format(cause=f"{name} sees the learning rewards and terminals")
    elif kinds & {"NormalizeReward", "NormalizeObservation"}:
        findings.drifting["reward" if "NormalizeReward" in kinds else "observation"] = name
    elif "TimeLimit" in kinds:
        findings.limit_time(layer._max_episode_steps)
    elif kinds & {"FrameStackObservation", "VecFrameStack"}:
        found["stack_padding"] = getattr(layer, "padding_type", "zero").lstrip("_")
    elif "Autoreset" in kinds:
        findings.resets_itself = True
    elif kinds & _REWARD_WRAPPERS:
        limits = getattr(layer, "_saved_kwargs", None) or getattr(layer, "kwargs", {})
        low, high = limits.get("min_reward", -1), limits.get("max_reward", 1)
        findings.change_reward(clipping(low, high) if "Clip" in name else _probed(layer))
        if not type(layer).__module__.startswith("gymnasium."):
            findings.task.arguments.update(wrapper_arguments(layer))
    elif "EpisodicLifeEnv" in kinds:
        found["life_terminal"] = "true"
    elif kinds & {"StickyAction", "StickyActionEnv"}:
        chance = getattr(layer, "repeat_action_probability", None) or getattr(layer, "action_repeat_probability", 0)
        found["sticky_actions"] = f"{chance:g}"
    elif kinds & {"AtariPreprocessing", "MaxAndSkipEnv", "MaxAndSkipObservation"}:
        findings.skip_frames(getattr(layer, "frame_skip", None) or layer._skip)
        if getattr(layer, "terminal_on_life_loss", False):
            findings.lost = _LOST_SCORE.format(cause="with terminal_on_life_loss, a reset restarts the whole game")
    elif "AtariEnv" in kinds:
        found["frame_skip"] = str(layer._frameskip)
        found["sticky_actions"] = f"{layer.ale.getFloat('repeat_action_probability'):g}"
    elif "AtariVectorEnv" in kinds:
        # It does not show its settings, so they are known only where make_vec noted them.
        given = layer.spec.kwargs if layer.spec else {}
        found["frame_skip"] = str(given.get("frameskip", 4))
        found["sticky_actions"] = f"{given.get('repeat_action_probability', 0):g}"
        found["stack_padding"] = "zero"
        if given.get("reward_clipping", True) or given.get("episodic_life") or given.get("life_loss_info"):
            findings.lost = (
                "ALE's vector environment loses the game's score unless reward_clipping, episodic_life and "
                "life_loss_info are off. Make it with gymnasium.make_vec(..., reward_clipping=False), and clip in a "
                "wrapper above RecordEpisodeStatistics. If they are off, pass preprocessing={'reward': 'raw'}."
            )


def _probed(layer: Any) -> str:
    """A name for a wrapper's change of reward, which differs if its function does."""
    function = getattr(getattr(layer, "wrapper", layer), "func", None)
    if not function:
        return type(layer).__name__
    lanes = layer.num_envs if hasattr(layer, "num_envs") and not hasattr(layer, "wrapper") else None
    results = [
        np.ravel(function(np.full(lanes, reward) if lanes else reward))[0] for reward in (-100.0, 0.0, 1.0, 100.0)
    ]
    return "clipped" if results == [-1, 0, 1, 1] else "-100, 0, 1, 100 become " + ", ".join(f"{r:.4g}" for r in results)


def as_declared(declared: object) -> Mapping[str, object]:
    if not isinstance(declared, Mapping | None) or not all(isinstance(key, str) for key in declared or ()):
        raise InvalidArgumentError(f"preprocessing is {declared!r:.100}. Pass a dict, such as {{'reward': 'clipped'}}.")
    return declared or {}


def _declare(declared: Mapping[str, object] | None, findings: Findings) -> None:
    """Takes the word of a wrapper or a caller over what was found below."""
    if declared := as_declared(declared):
        findings.preprocessing |= {key: str(value).lower() for key, value in declared.items()}
        findings.drifting = {what: name for what, name in findings.drifting.items() if what not in declared}
        if declared.keys() & {"reward", "life_terminal"}:
            findings.lost = None
            findings.statistics = findings.statistics or ("episode" if findings.altered else None)
