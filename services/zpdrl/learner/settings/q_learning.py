"""The settings of DQN, Double DQN, Rainbow and cloning."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Interval

from zpdrl.errors import InvalidArgumentError
from zpdrl.learner.environments.actions import NumberedActions
from zpdrl.learner.environments.identity import Family
from zpdrl.learner.settings.run import Layer, Settings, Situation
from zpdrl.settings import Fraction, NotNegative, Positive

STUDENT_L2 = 1e-5

_DQN: Layer = {"double": False, "dueling": False, "noisy": False, "atoms": 1, "prioritized": False}
AGENTS: dict[str, Layer] = {
    "dqn": _DQN,
    "ddqn": _DQN | {"double": True},
    "rainbow": {"double": True, "dueling": True, "noisy": True, "n_step": 3, "atoms": 51, "prioritized": True},
    # Its teacher never fades.
    "clone": _DQN | {"anneal_steps": 10**15, "share": 1.0, "share_floor": 1.0, "target_rate": 0.0},
}

_PIXELS: Layer = {"hidden": 512, "learning_rate": 1e-4, "epsilon": "0:1,10%:0.01", "margin_weight": 0.1}
_FAMILIES: dict[Family, Layer] = {
    "vector": {},
    "grid": _PIXELS | {"hidden": 128, "learning_rate": 5e-4},
    "pixels": _PIXELS,
    "atari": _PIXELS | {"v_min": -10.0, "v_max": 10.0},
}
# docs/results.md has the evidence.
_TUNED: Layer = {
    "n_step": 3,
    "layer_norm": True,
    "target_rate": 0.01,
    "weight_decay": 0.1,
    "learning_rate_decay": "0:1,100%:0.1",
}
_TUNED_PIXELS: Layer = _TUNED | {"munchausen": 0.9, "learning_rate": 2.5e-4, "centred": True}
_TUNED_FAMILIES: dict[Family, Layer] = {
    "vector": _TUNED,
    "grid": _TUNED | {"munchausen": 0.9, "learning_rate": 1e-3},
    "pixels": _TUNED_PIXELS,
    "atari": _TUNED_PIXELS,
}
# A student's in release 0.1.0. Its runs and studies go on with it, and it is a baseline for the tuned one.
_FIRST_RECIPE: Layer = {
    "epsilon": "0.01",
    "n_step": 3,
    "layer_norm": True,
    "margin_weight": 10.0,
    "margin_decay": "0:1,20%:0.1,40%:0.01",
}
# To choose one of these settings is to choose its mechanism over the tuned recipe's.
_ALTERNATIVES: dict[str, Layer] = {
    "sync": {"target_rate": 0.0},
    **{key: {"weight_decay": 0.0} for key in ("l2", "optimizer")},
    **{key: {"imitation": "margin"} for key in ("margin", "margin_weight", "margin_decay")},
}


@dataclass(frozen=True, kw_only=True)
class QLearningSettings(Settings):
    # Exploration and the loss
    epsilon: str = "0:1,10%:0.05"
    loss: Literal["squared", "huber"] = "squared"
    double: bool = True
    munchausen: Fraction = 0.0
    target_rate: Fraction = 0.0
    imitation: Literal["cross-entropy", "margin"] = "cross-entropy"
    margin: NotNegative = 0.8
    margin_weight: NotNegative = 1.0
    margin_decay: str = "1"

    # The optimizer
    optimizer: Literal["adam", "rmsprop"] = "adam"
    learning_rate: Positive = 1e-3
    learning_rate_decay: str = "1"
    optimizer_epsilon: Positive = 1e-8
    max_grad_norm: NotNegative = 10.0
    l2: NotNegative = 0.0
    weight_decay: NotNegative = 0.0

    # The network
    hidden: Annotated[int, Interval(ge=1, le=65_536)] = 128
    padded: bool = False
    centred: bool = False
    layer_norm: bool = False
    dueling: bool = False
    noisy: bool = False
    atoms: Annotated[int, Interval(ge=1, le=10_000)] = 1
    v_min: float = -100.0
    v_max: float = 100.0

    NETWORK: ClassVar[frozenset[str]] = Settings.NETWORK | {
        *("hidden", "padded", "centred", "layer_norm", "dueling", "noisy", "atoms", "v_min", "v_max")
    }
    SCHEDULES: ClassVar[frozenset[str]] = Settings.SCHEDULES | {"epsilon", "margin_decay", "learning_rate_decay"}

    @classmethod
    def defaults(cls, situation: Situation) -> Layer:
        chosen = situation.chosen
        layer = super().defaults(situation) | _FAMILIES[situation.family]
        if situation.recipe == "tuned":
            layer |= _TUNED_FAMILIES[situation.family] | ({"epsilon": "0.01"} if situation.taught else {})
            if situation.taught and situation.family == "vector":
                # With a slower target, values are far from settled after so short a pretraining, and play gets stuck.
                layer["target_rate"] = 0.05
            for key in chosen.keys() & _ALTERNATIVES.keys():
                layer |= _ALTERNATIVES[key]
        else:
            layer |= {"imitation": "margin"} | ({"l2": STUDENT_L2} if chosen.get("teacher") else {})
            layer |= _FIRST_RECIPE if situation.taught and situation.recipe == "0.1.0" else {}
        layer |= AGENTS.get(chosen["agent"], {})
        if (layer | chosen).get("double") or (layer | chosen).get("atoms", 1) != 1:
            layer["munchausen"] = 0.0
        if (layer | chosen).get("noisy"):
            layer["epsilon"] = "0"  # the noisy layers explore
        elif chosen.get("start_from"):
            layer["epsilon"] = layer.get("epsilon", cls.epsilon).rpartition(":")[2]  # it has explored already
        return layer

    def check(self) -> None:
        super().check()
        NumberedActions(self.identity.action_space)
        if self.agent == "clone" and not self.teacher:
            raise InvalidArgumentError("The agent clone learns only from a teacher. Name one with --teacher.")
        if self.munchausen and (self.double or self.atoms > 1):
            raise InvalidArgumentError("Munchausen targets are neither double nor distributional. Use --agent dqn.")
        if self.weight_decay and (self.l2 or self.optimizer != "adam"):
            raise InvalidArgumentError("weight_decay is Adam's, and takes the place of l2. Set one of the two to 0.")
        if self.v_min >= self.v_max:
            raise InvalidArgumentError(f"v_min ({self.v_min}) must be below v_max ({self.v_max}).")

    def range_can_widen(self) -> tuple[bool, bool]:
        """For v_min and v_max. An end that a paper's preset has, or that is not the default, stays where it is."""
        usual = {"v_min": QLearningSettings.v_min, "v_max": QLearningSettings.v_max} | _FAMILIES[self.identity.family]
        return not self.preset and self.v_min == usual["v_min"], not self.preset and self.v_max == usual["v_max"]
