"""Records any Stable-Baselines3 agent as a teacher."""

from typing import Any

from zpdrl.adapters.sb3.connection import RegistryArgument, borrow_or_connect
from zpdrl.adapters.sb3.environments import outline
from zpdrl.adapters.sb3.watcher import Watcher
from zpdrl.client import Recorder
from zpdrl.errors import FailedPreconditionError
from zpdrl.teaching.windows import window_for


class RecordTeacher(Watcher):
    """A callback for `learn`. When that returns, the recording becomes the teacher `name`.

    The options are those of `Registry.recorder`. By default 24 snapshots are cut, each with the policy's weights.
    To record over several calls of `learn`, pass `finish=False` and `snapshot_every`, and call `finish()` last.
    """

    def __init__(self, name: str, registry: RegistryArgument = None, *, finish: bool = True, **options: Any) -> None:
        super().__init__()
        self.recorder: Recorder | None = None
        self._name, self._registry, self._finishes, self._options = name, registry, finish, options

    def finish(self) -> None:
        """Makes the recording a teacher."""
        if not self.recorder:
            raise FailedPreconditionError(f"Nothing is recorded as {self._name!r}. Pass this callback to learn().")
        self.recorder.finish()
        self._release()
        self.recorder = None

    def _open(self) -> Recorder:
        if not self.recorder:
            defaults: dict[str, Any] = {
                "snapshot_every": window_for(self.model._total_timesteps - self.num_timesteps),
                "weights": lambda: self.model.policy.state_dict(),
                "settings": {"agent": f"Stable-Baselines3 {type(self.model).__name__}"},
            }
            registry, self._release = borrow_or_connect(self._registry, self)
            self.recorder = registry.recorder(self._name, outline(self.training_env), **defaults | self._options)
        return self.recorder

    def _on_training_end(self) -> None:
        if self._finishes:
            self.finish()
        elif self.recorder:
            self.recorder.flush()
