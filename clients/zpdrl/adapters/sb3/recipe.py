"""A student's defaults for DQN's arguments. DQN's own suit a run of millions of steps that starts from nothing."""

from collections.abc import Collection
from inspect import signature
from typing import Any

from gymnasium import spaces
from stable_baselines3 import DQN

from zpdrl.experience.schema.pictures import family_of_shape
from zpdrl.teaching.settings import lesson_settings
from zpdrl.teaching.sync import SyncRule

# DQN's own defaults, in the order of its arguments.
PLAIN = {name: parameter.default for name, parameter in signature(DQN).parameters.items()}
_LEARNING_RATES = {"vector": 4e-3, "grid": 1e-3, "pixels": 2.5e-4}


def learning_settings(observations: spaces.Space[Any]) -> dict[str, Any]:
    """Those that would serve without a teacher too."""
    fields = observations.values() if isinstance(observations, spaces.Dict) else [observations]
    families = {family_of_shape(field.shape or ()) for field in fields}
    family = next((each for each in ("pixels", "grid") if each in families), "vector")
    return {
        "learning_rate": _LEARNING_RATES[family],
        "batch_size": 128 if family == "vector" else 32,
        "n_steps": 3,
        "target_update_interval": SyncRule.parse(lesson_settings({}, family).sync).period,
    }


def adopt_recipe(model: DQN, passed: Collection[str]) -> None:
    """Changes what is still at DQN's default, unless the user has passed it."""

    def default(name: str, value: Any) -> None:
        if name not in passed and getattr(model, name) == PLAIN[name]:
            setattr(model, name, value)

    for name, value in learning_settings(model.observation_space).items():
        default(name, value)
    # Random actions would hide what pretraining has taught, from the user and from the lesson's reviews.
    default("learning_starts", 0)
    default("exploration_final_eps", 0.01)
    default("exploration_initial_eps", model.exploration_final_eps)
