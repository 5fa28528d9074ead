"""The settings of the papers."""

from zpdrl.errors import InvalidArgumentError, did_you_mean
from zpdrl.learner.settings.q_learning import STUDENT_L2
from zpdrl.learner.settings.run import Layer

# Both papers ran one environment in single precision.
_PAPER: Layer = {"recipe": "plain", "lanes": 1, "precision": "fp32", "batch_size": 32, "gamma": 0.99, "update_every": 4}

_ZPD_TEACHER: Layer = _PAPER | {
    "agent": "ddqn",
    "steps": 6_000_000,
    "capacity": 1_000_000,
    "warmup": 50_000,
    "sync": "fixed:10000",
    "learning_rate": 1e-4,
    "optimizer_epsilon": 1e-4,
    "max_grad_norm": 10.0,
    "epsilon": "0:1,1000000:0.1,4000000:0.01",
    "sticky_actions": 0.0,
    "life_terminal": True,
    "max_episode_steps": 10_000,
    "snapshots": "zpd",
}
_ZPD_STUDENT: Layer = _ZPD_TEACHER | {
    "capacity": 250_000,
    "update_every": 2,
    "strategy": "ahead:5",
    "share": 0.5,
    "anneal_steps": 1_000_000,
    "share_recovers": False,
    "score_window": 100,
    "margin": 0.8,
    "margin_weight": 0.1,
    "l2": STUDENT_L2,
}
_ZPD_LIGHT_IMITATION = {"ALE/BeamRider-v5", "ALE/Pong-v5", "ALE/Robotank-v5"}

_DOPAMINE: Layer = _PAPER | {
    "steps": 50_000_000,
    "capacity": 1_000_000,
    "warmup": 20_000,
    "sync": "fixed:8000",
    "max_grad_norm": 0.0,
    "epsilon": "20000:1,270000:0.01",
    "padded": True,
    "sticky_actions": 0.25,
    "fire_reset": False,
    "noop_max": 0,
    "eval_every": 250_000,
    "eval_steps": 128_000,
    "eval_episodes": 1,
    "eval_epsilon": 0.001,
}
_DOPAMINE_DQN: Layer = _DOPAMINE | {
    "agent": "dqn",
    "loss": "huber",
    "optimizer": "rmsprop",
    "learning_rate": 2.5e-4,
    "optimizer_epsilon": 1e-5,
}
_DOPAMINE_RAINBOW: Layer = _DOPAMINE | {
    "agent": "rainbow",
    "double": False,
    "dueling": False,
    "noisy": False,
    "priority_beta": "0.5",
    "learning_rate": 6.25e-5,
    "optimizer_epsilon": 1.5e-4,
}

PRESETS: dict[str, Layer] = {
    "zpd-teacher": _ZPD_TEACHER,
    "zpd-student": _ZPD_STUDENT,
    "dopamine-dqn": _DOPAMINE_DQN,
    "dopamine-rainbow": _DOPAMINE_RAINBOW,
    "as-dqn": _DOPAMINE_DQN | {"sync": "adaptive-paper:8000"},
    "as-rainbow": _DOPAMINE_RAINBOW | {"sync": "adaptive-paper:8000"},
}


def preset(name: str, env_id: str) -> Layer:
    """A paper's settings for one game."""
    if name not in PRESETS:
        raise InvalidArgumentError(
            f"There is no preset {name!r}.{did_you_mean(name, PRESETS)} The presets are {', '.join(PRESETS)}."
        )
    light = name == "zpd-student" and env_id in _ZPD_LIGHT_IMITATION
    return PRESETS[name] | ({"margin_weight": 0.01} if light else {})
