"""Describes a VecEnv as it is below VecNormalize, whose scale drifts and differs from run to run."""

from types import SimpleNamespace
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import (
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    unwrap_vec_normalize,
)

from zpdrl.adapters.sb3.images import stored_space
from zpdrl.client.environments.description import Findings, Outline, note, survey
from zpdrl.client.environments.last_observations import callers_lane, protect_last_observations
from zpdrl.errors import FailedPreconditionError


def original(env: VecEnv) -> VecEnv:
    """The layer whose steps are stored."""
    normalizer = unwrap_vec_normalize(env)
    return normalizer.venv if normalizer else env


def lane_space(env: VecEnv) -> spaces.Space[Any]:
    """One lane's observation space, below every VecEnv wrapper."""
    return env.unwrapped.observation_space


def outline(env: VecEnv) -> Outline:
    source = original(env)
    wrappers = _wrappers(source)
    above = _wrappers(env)[len(wrappers) + 1 :]
    if any(isinstance(layer, VecFrameStack) for layer in above) or any(isinstance(w, VecNormalize) for w in wrappers):
        raise FailedPreconditionError(
            "Steps are stored as they are below VecNormalize, so it must come once, and after VecFrameStack. "
            "Use VecNormalize(VecFrameStack(env, n))."
        )
    findings = _survey_lane(env.unwrapped)
    for wrapper in wrappers:
        note(wrapper, findings)
    observations = stored_space(lane_space(env), source.observation_space)
    return Outline(findings, observations, env.action_space, env.num_envs, "SameStep")


def _wrappers(env: VecEnv) -> list[VecEnvWrapper]:
    """Innermost first."""
    return [*_wrappers(env.venv), env] if isinstance(env, VecEnvWrapper) else []


def _survey_lane(env: VecEnv) -> Findings:
    if hasattr(env, "envs"):
        return [_visit(lane) for lane in env.envs][0]  # noqa: RUF015 (each lane needs the visit)
    if isinstance(env, SubprocVecEnv):
        env.set_attr("zpdrl_visit", _visit_callers_lane)
        findings: Findings = env.env_method("zpdrl_visit")[0]
        return findings
    known = [name for name in ("spec", "zpdrl_preprocessing") if env.has_attr(name)]
    return survey(SimpleNamespace(**{name: env.get_attr(name, 0)[0] for name in known}))


def _visit(lane: Any) -> Findings:
    protect_last_observations(lane)
    return survey(lane)


def _visit_callers_lane() -> Findings:
    """Runs in a worker. The lane itself may not pickle."""
    return _visit(callers_lane())
