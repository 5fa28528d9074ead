"""Describes a VecEnv as it is below VecNormalize, whose scale drifts and differs from run to run."""

from types import SimpleNamespace
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    unwrap_vec_normalize,
)

from zpdrl.adapters.sb3.images import stored_space
from zpdrl.client.environments.description import Findings, Outline, note, survey
from zpdrl.client.environments.last_observations import protect_last_observations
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


class _Surveying(type):
    def __instancecheck__(cls, lane: Any) -> bool:
        protect_last_observations(lane)
        lane.zpdrl_findings = survey(lane)
        return True


class _Survey(metaclass=_Surveying):
    """Surveys a lane where it lives. The isinstance test of `env_is_wrapped` is the only call that hands a lane of
    SubprocVecEnv to outside code, and the lane itself may not pickle."""


def _survey_lane(env: VecEnv) -> Findings:
    probe: Any = _Survey
    # The test is made of wrappers alone, but where the lanes are at hand a bare one can take it too.
    surveyed = [isinstance(lane, probe) for lane in env.envs] if hasattr(env, "envs") else env.env_is_wrapped(probe)
    if surveyed[0]:
        findings: Findings = env.get_attr("zpdrl_findings", 0)[0]
        return findings
    known = [name for name in ("spec", "zpdrl_preprocessing") if env.has_attr(name)]  # The lane has no wrappers.
    return survey(SimpleNamespace(**{name: env.get_attr(name, 0)[0] for name in known}))
