"""Every setting of a training run, and how a few overrides become all of them."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

from zpdrl.errors import InvalidArgumentError, did_you_mean
from zpdrl.learner import presets
from zpdrl.learner.catalogue import identify
from zpdrl.learner.schedule import Schedule
from zpdrl.learner.strategies import load_strategy
from zpdrl.teaching.sync import SyncRule
from zpdrl.teaching.windows import window_for


@dataclass(frozen=True)
class Settings:
    """Build these with `resolve`. The defaults here suit vector observations; `presets` holds the others."""

    env: str
    agent: Literal["dqn", "ddqn", "rainbow"] = "ddqn"
    preset: str | None = None
    seed: int = 0
    steps: int = 100_000
    lanes: int = 4

    # Being taught
    teacher: str | None = None
    allow_different: str = ""
    recipe: Literal["tuned", "plain"] = "tuned"
    strategy: str = "zone"
    share: float = 0.5
    share_floor: float = 0.0
    share_recovers: bool = True
    anneal_steps: int = 20_000
    min_episodes: int = 10
    score_window: int = 100
    margin: float = 0.8
    margin_weight: float = 1.0
    margin_decay: str = "1"
    l2: float = 0.0
    pretrain: int = 0

    # Becoming a teacher
    record: str | None = None
    snapshots: Literal["even", "zpd"] = "even"
    snapshot_every: int = 1  # resolved to 1/24 of the run

    # Replay and target network
    replay: Literal["local", "hosted"] = "local"
    capacity: int = 100_000
    sync: str = "fixed:100"
    max_holds: int = 4

    # Updates
    warmup: int = 1_000
    update_every: int = 2
    batch_size: int = 64
    gamma: float = 0.99
    loss: Literal["squared", "huber"] = "squared"
    optimizer: Literal["adam", "rmsprop"] = "adam"
    learning_rate: float = 1e-3
    optimizer_epsilon: float = 1e-8
    max_grad_norm: float = 10.0
    epsilon: str = "0:1,10%:0.05"
    hidden: int = 128
    padded: bool = False
    layer_norm: bool = False

    # Rainbow's components
    double: bool = True
    dueling: bool = False
    noisy: bool = False
    n_step: int = 1
    atoms: int = 1
    v_min: float = -100.0
    v_max: float = 100.0
    prioritized: bool = False
    priority_exponent: float = 0.5
    priority_beta: str = "0:0.4,100%:1"

    # Atari only
    sticky_actions: float = 0.0
    clip_rewards: bool = True
    life_terminal: bool = False
    fire_reset: bool = True
    noop_max: int = 30

    # Evaluation phases
    max_episode_steps: int = 0
    eval_every: int = 0
    eval_episodes: int = 10
    eval_steps: int = 0
    eval_epsilon: float = 0.01

    # The machine
    device: str = "auto"
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    threads: int = 0
    capture: Literal["auto", "on", "off"] = "auto"
    overlap: bool = False
    log_every: int = 1_000
    checkpoint_every: int = 25_000

    def differences(self, other: "Settings") -> dict[str, tuple[object, object]]:
        """The settings that make `other` a different experiment, each with both values."""
        theirs = asdict(other)
        return {k: (v, theirs[k]) for k, v in asdict(self).items() if v != theirs[k] and k not in _NO_EXPERIMENT}


MACHINE = frozenset({"device", "precision", "threads", "capture", "overlap", "log_every", "checkpoint_every"})
# A recipe only chooses the defaults of other settings, and `allow_different` only lifts a refusal.
_NO_EXPERIMENT = MACHINE | {"recipe", "allow_different"}
# Stored runs, teachers and cells' names may lack these. Add each new setting here, with a default that changes nothing.
_OPTIONAL = frozenset({"margin_decay", "pretrain", "layer_norm"})

_TYPES = get_type_hints(Settings)
_POSITIVE = {
    *("steps", "lanes", "capacity", "update_every", "batch_size", "hidden", "n_step", "atoms", "learning_rate"),
    *("snapshot_every", "log_every", "checkpoint_every", "eval_episodes", "score_window", "optimizer_epsilon"),
}
_FRACTIONS = {"share", "share_floor", "gamma", "sticky_actions", "eval_epsilon"}
_LARGEST = {
    "threads": 1024,
    "lanes": 4096,
    "hidden": 65_536,
    "atoms": 10_000,
    "noop_max": 10**6,
    "max_episode_steps": 10**8,
}
_SIGNED = {"v_min", "v_max"}


def experiment(values: Mapping[str, Any]) -> dict[str, Any]:
    """Of all a run's settings, those that make it the experiment that it is."""
    unused = {key for key in _OPTIONAL if values.get(key) == getattr(Settings, key)}
    return {key: value for key, value in values.items() if key not in _NO_EXPERIMENT | unused}


def resolve(overrides: Mapping[str, object]) -> Settings:
    """Checked settings. Later layers win: the environment's defaults, agent, recipe, preset and overrides.

    A value may be text, as typed on a command line, and a key may use dashes.
    """
    given = dict(_parse(key.replace("-", "_"), value) for key, value in overrides.items())
    if "env" not in given:
        raise InvalidArgumentError("Name the environment, as in CartPole-v1 or ALE/Pong-v5.")
    env = identify(given["env"])
    preset = presets.preset(given["preset"], env.id) if given.get("preset") else {}
    agent: Any = given.get("agent", preset.get("agent", Settings.agent))
    if agent != preset.get("agent", agent):
        preset |= presets.AGENTS[agent]

    values = {"sticky_actions": env.sticky_actions, "l2": presets.STUDENT_L2 if given.get("teacher") else 0.0}
    taught = given.get("teacher") and given.get("share", Settings.share) > 0
    tuned = taught and (preset | given).get("recipe", Settings.recipe) == "tuned"
    recipe = presets.TAUGHT[env.family] if tuned else {}
    layered: dict[str, Any] = values | presets.FAMILIES[env.family] | presets.AGENTS[agent] | recipe | preset
    if (layered | given)["noisy"] and "epsilon" not in preset:
        layered["epsilon"] = "0"  # the noisy layers explore
    steps = given.get("steps", layered.get("steps", Settings.steps))
    layered |= {
        "warmup": min(layered.get("warmup", Settings.warmup), steps // 4),
        "pretrain": min(layered.get("pretrain", Settings.pretrain), steps // 4),
        "snapshot_every": window_for(steps),
        "log_every": min(Settings.log_every, math.ceil(steps / 100)),
    }
    given["env"] = env.id
    if not given.get("teacher"):
        given["pretrain"] = 0  # a study's controls may share it with the taught arms
    settings = Settings(**layered | given)
    _check_together(settings)
    return settings


def _parse(key: str, value: object) -> tuple[str, Any]:
    if key not in _TYPES:
        hint = did_you_mean(key, _TYPES) or " `zpdrl train ENV --dry-run` lists them."
        raise InvalidArgumentError(f"There is no setting {key!r}.{hint}")
    kind, text = (
        _TYPES[key],
        ",".join(map(str, value)) if key == "allow_different" and isinstance(value, list) else str(value),
    )
    if get_origin(kind) is Literal:
        if text not in get_args(kind):
            raise InvalidArgumentError(f"{key} must be one of {', '.join(get_args(kind))}, not {value!r}.")
        return key, text
    if kind is bool:
        if text.lower() not in ("true", "false"):
            raise InvalidArgumentError(f"{key} must be true or false, not {value!r}.")
        return key, text.lower() == "true"
    if kind in (int, float):
        return key, _number(key, text, kind)
    return key, None if kind is not str and value in (None, "") else text


def _number(key: str, text: str, kind: type) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        raise InvalidArgumentError(f"{key} must be a {'whole ' if kind is int else ''}number, not {text!r}.")
    if key in _POSITIVE and number <= 0:
        raise InvalidArgumentError(f"{key} must be above 0, not {text}.")
    if key in _FRACTIONS and not 0 <= number <= 1:
        raise InvalidArgumentError(f"{key} must be between 0 and 1, not {text}.")
    if key not in _SIGNED and number < 0:
        raise InvalidArgumentError(f"{key} can't be negative, and is {text}.")
    if kind is int and number > (most := _LARGEST.get(key, 10**15)):
        raise InvalidArgumentError(f"{key} must be at most {most:,}, not {text}.")
    return int(number) if kind is int else number


def _check_together(settings: Settings) -> None:
    SyncRule.parse(settings.sync)
    load_strategy(settings.strategy)
    Schedule.parse("epsilon", settings.epsilon, settings.steps)
    Schedule.parse("margin_decay", settings.margin_decay, settings.steps)
    Schedule.parse("priority_beta", settings.priority_beta, settings.steps)
    if settings.v_min >= settings.v_max:
        raise InvalidArgumentError(f"v_min ({settings.v_min}) must be below v_max ({settings.v_max}).")
    if 0 < settings.share < settings.share_floor:
        raise InvalidArgumentError(f"share_floor ({settings.share_floor}) must not be above share ({settings.share}).")
    if settings.prioritized and settings.replay == "hosted":
        raise InvalidArgumentError("Prioritized replay is local only. Use replay=local, or prioritized=false.")
