"""Makes the environment that a user names: a Gymnasium id, or a function of their own."""

import ast
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from zpdrl.adapters.user_code import load_callable, look_in_working_folder
from zpdrl.client.environments.description import survey
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, ZpdrlError, did_you_mean


def make_environment(
    name: str, arguments: Mapping[str, Any] | None = None, wrappers: Sequence[str] = ()
) -> gym.Env[Any, Any]:
    """`name` is an id, `module:Id-v0` to import a module first, or `file.py:function`, which may be a class.

    `arguments` go to the environment, except that `max_episode_steps` sets its time limit. A wrapper is one of
    Gymnasium's by name or `file.py:Class`, with any arguments in brackets, as in `FrameStackObservation(4)`.
    """
    env = _bare(name, dict(arguments or {}))
    if wrappers and not survey(env).statistics:
        env = gym.wrappers.RecordEpisodeStatistics(
            env
        )  # It keeps the game's score below a wrapper that alters rewards.
    for wrapper in wrappers:
        env = _wrapped(env, wrapper)
    return env


def _wrapped(env: gym.Env[Any, Any], text: str) -> gym.Env[Any, Any]:
    name, bracket, rest = text.strip().partition("(")
    if ":" not in name and name not in gym.wrappers.__all__:
        raise NotFoundError(
            f"Gymnasium has no wrapper {name!r}.{did_you_mean(name, gym.wrappers.__all__)} "
            "Name your own as FILE.py:CLASS."
        )
    wrap = load_callable(name, "wrapper") if ":" in name else getattr(gym.wrappers, name)
    try:
        call: Any = ast.parse(f"wrap({rest if bracket else ')'}", mode="eval").body
        values = [ast.literal_eval(each) for each in call.args]
        named = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
    except (AttributeError, SyntaxError, ValueError):
        raise InvalidArgumentError(
            f"Can't read the arguments of the wrapper {text!r}. Write plain values, as in ClipReward(-1, max_reward=1)."
        ) from None
    try:
        wrapped = wrap(env, *values, **named)
    except Exception as error:
        raise InvalidArgumentError(f"Can't add the wrapper {text!r}: {type(error).__name__}: {error}") from error
    if not isinstance(wrapped, gym.Env):
        raise InvalidArgumentError(f"The wrapper {text!r} returned {wrapped!r:.100}. Return the wrapped environment.")
    return wrapped


def _bare(name: str, arguments: dict[str, Any]) -> gym.Env[Any, Any]:
    limit = arguments.pop("max_episode_steps", None)
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InvalidArgumentError(f"max_episode_steps is {limit!r}. Give a whole number above 0.")
    source = name.rpartition(":")[0]
    try:
        if source.endswith(".py"):
            env = _from_function(name, arguments)
            return gym.wrappers.TimeLimit(env, limit) if limit else env
        if source:
            look_in_working_folder()
        if name not in gym.registry:
            _register_games(name)
        return gym.make(name, limit, disable_env_checker=True, **arguments)
    except ZpdrlError:
        raise
    except gym.error.DependencyNotInstalled as error:
        raise FailedPreconditionError(f"{name} needs another package: {error}") from error
    except (gym.error.UnregisteredEnv, gym.error.DeprecatedEnv, ModuleNotFoundError) as error:
        hint = " MinAtar's games are named like MinAtar/Breakout-v1." if "minatar" in name.lower() else ""
        raise NotFoundError(f"Can't make the environment {name!r}: {error}{hint}") from error
    except Exception as error:
        raise InvalidArgumentError(f"Can't make the environment {name!r}: {type(error).__name__}: {error}") from error


def _from_function(name: str, arguments: dict[str, Any]) -> gym.Env[Any, Any]:
    function: Any = load_callable(name, "environment")
    env = function(**arguments)
    if not isinstance(env, gym.Env):
        raise InvalidArgumentError(f"{name} returned {env!r:.100}. Return one Gymnasium environment.")
    if env.unwrapped.spec is None:
        # As `gymnasium.make` notes them, so that a lesson can compare the arguments.
        env.unwrapped.spec = EnvSpec(type(env.unwrapped).__name__, function, kwargs=arguments)
    return env


def _register_games(name: str) -> None:
    """Those of the installed packages that need an import before Gymnasium knows them."""
    if name.startswith("MinAtar/"):
        if not find_spec("minatar"):
            raise FailedPreconditionError("MinAtar is not installed. Run: pip install minatar")
        if "MinAtar/Breakout-v1" not in gym.registry:
            import_module("minatar.gym").register_envs()
    elif name.startswith(("MiniGrid-", "BabyAI-")):
        import_module("minigrid")
    elif find_spec("ale_py"):
        ale = import_module("ale_py")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
