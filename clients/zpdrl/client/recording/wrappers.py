"""The `record` wrapper."""

import sys
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from zpdrl.client.recording.recorder import Recorder
from zpdrl.client.registry import Registry


def record(env: Any, registry: Registry, name: str, **options: Any) -> Any:
    """Wraps an environment, or a vector one, so that whatever acts in it is recorded.

    Closing it makes the teacher, and so does a clean end of the connection's `with` block.
    The options are those of `Registry.recorder`. The wrapper's `recorder` attribute is the recorder.
    """
    wrapper = _RecordVector(env) if isinstance(env, gymnasium.vector.VectorEnv) else _RecordSingle(env)
    wrapper.recorder = registry.recorder(name, env, **options)
    wrapper.recorder.ends_with_connection = True
    return wrapper


class _Recording:
    env: Any
    recorder: Recorder
    _obs: Any = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        mask = (options or {}).get("reset_mask")
        obs, info = self.env.reset(seed=seed, options=options)
        self.recorder.restart(None if mask is None else np.flatnonzero(mask).tolist())
        # Copies, because an environment or an agent may write into these arrays later.
        self._obs = deepcopy(obs)
        return obs, info

    def step(self, action: Any) -> Any:
        chosen = deepcopy(action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        before, self._obs = self._obs, deepcopy(obs)
        self.recorder.observe(before, chosen, reward, obs, terminated, truncated, info)
        return obs, reward, terminated, truncated, info

    def close(self, **options: Any) -> None:
        try:
            # With the exception in flight, so that `finally: env.close()` does not finish a run that crashed.
            self.recorder.__exit__(sys.exc_info()[0])
        finally:
            self.env.close(**options)


class _RecordSingle(_Recording, gymnasium.Wrapper[Any, Any, Any, Any]):
    pass


class _RecordVector(_Recording, gymnasium.vector.VectorWrapper):
    def __del__(self) -> None:
        """Gymnasium may close a vector environment when it is collected, which happens after a crash too."""
