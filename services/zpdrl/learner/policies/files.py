"""Saves and loads a policy: one safetensors file, with its description in the header. No pickle is involved."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import closing

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from zpdrl.client import Registry
from zpdrl.errors import FailedPreconditionError, NotFoundError
from zpdrl.learner.environments.lanes import Lanes, make_lanes, own_spaces, require_fit
from zpdrl.learner.networks.tensors import Weights, copies
from zpdrl.learner.policies.descriptions import (
    ENVIRONMENT_CODE,
    FORMAT,
    METADATA_KEY,
    POLICY_CODE,
    Description,
    read_description,
)
from zpdrl.learner.policies.policy import Policy
from zpdrl.learner.policies.space_formats import space_to_json
from zpdrl.learner.runs.checkpoint import load_checkpoint
from zpdrl.learner.settings import Settings
from zpdrl.learner.settings.stored import as_stored, from_stored, recorded_settings

# Whether all the code that a file names may be imported, or else the names of the code that may.
Trust = bool | Collection[str]


def load_policy(source: str | os.PathLike[str], which: str = "best", *, trust: Trust = False) -> Policy:
    """The policy of a run's folder, or of one of its policy files.

    `which` is "best", by the run's evaluations, or "last". A policy with a network or an algorithm of your own names
    that code, which is imported only with `trust`.
    """
    saved = read_description(source, which)
    if saved.spaces is None:
        return _with_environments_spaces(saved.settings, *_weights_and_step(saved), trust)
    return Policy(trusted(saved.settings, POLICY_CODE, trust), *saved.spaces, *_weights_and_step(saved))


def weights_for(env: Lanes, name: str, source: str) -> Weights:
    """Those of a saved policy, to go on training in `env`. None of the code that its file names is imported."""
    saved = read_description(source)
    if saved.spaces:
        require_fit(*saved.spaces, env, name)
    return _weights_and_step(saved)[0]


def snapshot_policy(registry: Registry, teacher: str, index: int | None, trust: Trust = False) -> tuple[int, Policy]:
    """The policy at one of a teacher's snapshots, by default its best, with that snapshot's index."""
    recording = registry.teacher(teacher)
    settings = recorded_settings(recording.settings)
    if settings is None:
        raise FailedPreconditionError(
            f"{teacher!r} was not recorded by `zpdrl train`, so its network is unknown. Load its weights with the SDK."
        )
    if not recording.snapshots:
        raise NotFoundError(f"{teacher!r} has no snapshot yet. Train it for longer.")
    if index is None:
        index = max(recording.snapshots, key=lambda snapshot: snapshot.score).index
    weights = {name: torch.tensor(array) for name, array in registry.weights(recording.id, index).items()}
    return index, _with_environments_spaces(settings, weights, recording.snapshots[index].stop, trust)


def policy_bytes(policy: Policy, selection_score: float | None = None) -> bytes:
    facts = {
        "format": FORMAT,
        "settings": as_stored(policy.settings),
        "observation_space": space_to_json(policy.observation_space),
        "action_space": space_to_json(policy.action_space),
        "step": policy.step,
        "selection_score": selection_score,
    }
    return save(copies(policy.network.state_dict()), {METADATA_KEY: json.dumps(facts)})


def trusted(settings: Settings, needed: Collection[str], trust: Trust) -> Settings:
    """Stored settings, fit for use. The file may be a stranger's, so code that they name takes the user's word."""
    named = settings.named_code
    if trust is not True and any(code not in (trust or ()) for key in needed for code in named.get(key, ())):
        listing = ", ".join(code for codes in named.values() for code in codes)
        raise FailedPreconditionError(
            f"The policy's file names code to import: {listing}. If you trust that code, pass --trust, or in "
            "Python trust=True."
        )
    return from_stored(as_stored(settings), trusted=True)


def _weights_and_step(saved: Description) -> tuple[Weights, int]:
    if saved.spaces:
        return load_file(saved.path), saved.step
    position, sections = load_checkpoint(saved.path, only=["online"])
    return sections["online"], position.step


def _with_environments_spaces(settings: Settings, weights: Mapping[str, Tensor], step: int, trust: Trust) -> Policy:
    """For weights that were saved without their spaces."""
    settings = trusted(settings, POLICY_CODE + ENVIRONMENT_CODE, trust)
    with closing(make_lanes(settings, 1)) as env:
        return Policy(settings, *own_spaces(settings, env), weights, step)
