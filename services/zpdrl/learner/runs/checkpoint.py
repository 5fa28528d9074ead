"""A run's checkpoint: one safetensors file, replaced atomically. Loading one runs no code."""

import json
import warnings
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from zpdrl.errors import DataLossError, FailedPreconditionError, NotFoundError
from zpdrl.learner.networks.tensors import Sections
from zpdrl.learner.runs import CHECKPOINT
from zpdrl.learner.runs.ownership import FolderOwner

FORMAT = "1"
# The sections that are not the algorithm's. A run that has taken all its steps has the second in place of the first.
LESSON, FINAL_LESSON, RECORDER = "lesson", "final_lesson", "recorder"
# With the id of the lesson that is over, which a run that was killed at its very end has yet to finish.
ENDED_LESSON = "ended_lesson"


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    updates: int = 0
    seconds: float = 0.0
    evaluated_at: int = 0
    events_written: int = 0
    metrics_bytes: int = 0
    recent_scores: list[float] = field(default_factory=list)

    @property
    def score(self) -> float | None:
        """The mean of the last training episodes."""
        return fmean(self.recent_scores) if self.recent_scores else None


def save_checkpoint(owner: FolderOwner, position: Position, sections: Sections) -> None:
    tensors = {f"{section}/{name}": tensor for section, named in sections.items() for name, tensor in named.items()}
    with owner.replacing(CHECKPOINT) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode
        try:
            # Straight from the tensors' memory to the file.
            save_file(tensors, draft, {"format": FORMAT, "position": json.dumps(asdict(position))})
        except SafetensorError as error:
            raise OSError(str(error)) from error
        draft.chmod(usual_mode)  # The library makes it private.


def load_checkpoint(path: Path, only: Collection[str] | None = None) -> tuple[Position, Sections]:
    if not path.is_file():
        raise NotFoundError(f"There is no checkpoint {path}.")
    sections: Sections = {}
    try:
        # Not mapped: the run would hold the whole file, in memory and on disk, for as long as any of its tensors.
        with safe_open(path, "pt", backend="pread") as file:  # type: ignore[no-untyped-call, unused-ignore]
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise FailedPreconditionError(
                    f"{path} has format {metadata.get('format')}, and this zpdrl reads {FORMAT}. Upgrade zpdrl."
                )
            for key in file.keys():  # noqa: SIM118 (not a mapping)
                section, _, name = key.partition("/")
                if only is None or section in only:
                    sections.setdefault(section, {})[name] = file.get_tensor(key)
    except SafetensorError as error:
        raise DataLossError(f"{path} is damaged ({error}). Restore a copy of it, or start a new run.") from error
    return Position(**json.loads(metadata["position"])), sections


def as_section(state: Mapping[str, bytes]) -> dict[str, Tensor]:
    """A lesson's or a recorder's state as a section, for saving alone: it shares the state's memory."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # That the bytes are not writable.
        return {name: torch.frombuffer(part, dtype=torch.uint8) for name, part in state.items()}


def as_state(section: dict[str, Tensor] | None) -> dict[str, bytes] | None:
    """A section as a state. It empties the section part by part, so that a replay is never in memory twice."""
    return None if section is None else {name: section.pop(name).numpy().tobytes() for name in list(section)}
