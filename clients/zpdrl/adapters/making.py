"""Makes the environment that a user names: a Gymnasium id, or a function of their own."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from zpdrl.adapters.user_code import load_callable
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, ZpdrlError


def make_environment(name: str, arguments: Mapping[str, Any] | None = None) -> gym.Env[Any, Any]:
    """`name` is an id, `module:Id-v0` to import a module first, or `file.py:function`, which may be a class.

    `arguments` go to the environment, except that `max_episode_steps` sets its time limit.
    """
    arguments = dict(arguments or {})
    limit = arguments.pop("max_episode_steps", None)
    if limit is not None and (type(limit) is not int or limit < 1):
        raise InvalidArgumentError(f"max_episode_steps is {limit!r}. Give a whole number above 0.")
    source = name.rpartition(":")[0]
    try:
        if source.endswith(".py"):
            env = _from_function(name, arguments)
            return gym.wrappers.TimeLimit(env, limit) if limit else env
        if source and os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())  # `python` has the working folder there, but an installed command has not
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
