"""From the few settings that a user gives to all of them."""

import math
from collections.abc import Mapping
from dataclasses import fields

from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.environments.identity import identify
from zpdrl.learner.settings import presets
from zpdrl.learner.settings.agents import settings_class
from zpdrl.learner.settings.q_learning import AGENTS
from zpdrl.learner.settings.run import Layer, Settings, Situation
from zpdrl.settings import parse_settings
from zpdrl.teaching.windows import window_for

# The defaults that follow from a run's length, and decide what it learns or records.
SIZED_BY_STEPS = frozenset({"warmup", "pretrain", "snapshot_every"})
_COMMON = {field.name for field in fields(Settings)}
# As in the papers. Phases that come by themselves judge the policy as its user will get it, with no random action.
_FIXED_PHASES_EPSILON = 0.01


def resolve(overrides: Mapping[str, object]) -> Settings:
    """Checked settings. Later layers win: the environment's defaults, agent, recipe, preset and overrides.

    A value may be text, as typed on a command line, and a key may use dashes.
    """
    typed = {key.replace("-", "_"): value for key, value in overrides.items()}
    common = parse_settings(Settings, {key: value for key, value in typed.items() if key in _COMMON})
    if "env" not in common:
        raise InvalidArgumentError("Name the environment, as in CartPole-v1 or ALE/Pong-v5.")
    env = identify(common["env"], common.get("env_args", {}), common.get("wrappers", []))
    preset = presets.preset(common["preset"], env.id) if common.get("preset") else {}
    inherited = _network_of(common["start_from"], typed) if common.get("start_from") else {}
    named = preset | inherited | common
    # Munchausen targets, which the tuned recipe has for all but vectors, take the place of double ones.
    munchausen = env.family != "vector" and named.get("recipe", Settings.recipe) == "tuned"
    agent = named.get("agent", "dqn" if munchausen else Settings.agent)
    if agent != preset.get("agent", agent):
        preset |= AGENTS.get(agent, {})
    kind, hint = settings_class(agent), "`zpdrl train ENV --dry-run` lists them."
    given: Layer = parse_settings(kind, inherited | typed, hint) | {"env": env.id, "agent": agent}
    preset = parse_settings(kind, preset, f"The preset {given.get('preset')} is for Q-learning.")

    chosen = preset | given
    taught = bool(given.get("teacher")) and given.get("share", kind.share) > 0
    situation = Situation(env.family, chosen.get("recipe", kind.recipe), taught, chosen)
    layered: Layer = {"sticky_actions": env.sticky_actions} | kind.defaults(situation) | preset
    steps = (layered | given).get("steps", kind.steps)
    layered |= {
        "warmup": min(layered.get("warmup", kind.warmup), steps // 4),
        "pretrain": min(layered.get("pretrain", kind.pretrain), steps // 4),
        "snapshot_every": window_for(steps),
        "log_every": min(kind.log_every, math.ceil(steps / 100)),
    }
    if chosen.get("eval_every", "auto") != "auto":
        layered.setdefault("eval_epsilon", _FIXED_PHASES_EPSILON)
    if not given.get("teacher"):
        given["pretrain"] = 0  # a study's controls may share it with the taught arms
    settings = kind(**layered | given)
    settings.check()
    return settings


def _network_of(source: str, typed: Layer) -> Layer:
    """The settings that make a saved policy's network, unless the user has given them all, as a resume does."""
    from zpdrl.learner.policies.descriptions import read_description

    if "agent" in typed and typed.keys() >= settings_class(str(typed["agent"])).NETWORK:
        return {}
    saved = read_description(source).settings
    for key in ("agent", "network"):
        if key in saved.named_code and key not in typed:
            raise InvalidArgumentError(
                f"The policy of {source} needs the code {getattr(saved, key)!r}. If you trust it, add "
                f"--set {key}={getattr(saved, key)}"
            )
    keys = settings_class(str(typed.get("agent", saved.agent))).NETWORK
    return {key: getattr(saved, key) for key in keys if hasattr(saved, key)}
