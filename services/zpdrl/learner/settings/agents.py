"""The algorithm and the class of settings that the setting `agent` names."""

from typing import TYPE_CHECKING, Any

from zpdrl.adapters.user_code import load_callable
from zpdrl.errors import InvalidArgumentError, did_you_mean
from zpdrl.learner.settings.q_learning import AGENTS, QLearningSettings
from zpdrl.learner.settings.run import Settings

if TYPE_CHECKING:
    from zpdrl.learner.algorithms.base import Algorithm

# An algorithm goes by name here, so that its settings can be had without loading torch.
BUILT_IN: dict[str, tuple[type[Settings], str]] = dict.fromkeys(
    AGENTS, (QLearningSettings, "zpdrl.learner.algorithms.q_learning:QLearning")
) | {"clone": (QLearningSettings, "zpdrl.learner.algorithms.cloning:Cloning")}


def settings_class(agent: str) -> type[Settings]:
    return BUILT_IN[agent][0] if agent in BUILT_IN else algorithm_class(agent).settings_class


def algorithm_class(agent: str) -> "type[Algorithm[Any]]":
    """A built-in one, or the user's own that `file.py:Class` or `module:Class` names."""
    if agent not in BUILT_IN and ":" not in agent:
        raise InvalidArgumentError(
            f"There is no agent {agent!r}.{did_you_mean(agent, BUILT_IN)} Use one of {', '.join(BUILT_IN)}, or "
            "FILE.py:CLASS for your own."
        )
    from zpdrl.learner.algorithms.base import Algorithm

    found = load_callable(BUILT_IN[agent][1] if agent in BUILT_IN else agent, "agent")
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InvalidArgumentError(f"The agent {agent!r} is no subclass of zpdrl.learner.Algorithm. Make it one.")
    if missing := sorted(found.__abstractmethods__):
        raise InvalidArgumentError(f"The agent {agent!r} lacks {', '.join(missing)}. See docs/extending.md.")
    return found
