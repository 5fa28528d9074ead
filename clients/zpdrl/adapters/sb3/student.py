"""What makes an off-policy algorithm a student: its lesson, in the place of its replay buffer."""

import io
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, TrainFreq, TrainFrequencyUnit

from zpdrl.adapters.sb3.buffer import LessonBuffer
from zpdrl.adapters.sb3.connection import RegistryArgument, borrow_or_connect
from zpdrl.adapters.sb3.environments import outline
from zpdrl.adapters.sb3.watcher import Watcher
from zpdrl.client import Lesson, Registry
from zpdrl.errors import InvalidArgumentError, NotFoundError

File = str | Path | io.BufferedIOBase

_ARCHIVE_FOLDER = "zpdrl-lesson/"
_REPLAY_IS_SAVED = "A taught model keeps its replay in the file of save() and load(), so this call does nothing."


class Student(OffPolicyAlgorithm):
    """Takes the algorithm's own arguments, and `teacher`, `registry` and `lesson_kwargs` for `Registry.lesson`.

    The lesson opens at the first `learn`, so a model that is loaded only to act never disturbs a running one.
    """

    replay_buffer: Any
    n_steps: int
    # Whether the algorithm's TD loss goes by each row's weight.
    _weighs_rows = False

    def __init__(
        self,
        *args: Any,
        teacher: str | None = None,
        registry: RegistryArgument = None,
        lesson_kwargs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.teacher, self.registry, self.lesson_kwargs = teacher, registry, dict(lesson_kwargs or {})
        self.lesson: Lesson | None = None
        self._lesson_state: dict[str, bytes] = {}
        super().__init__(*args, **kwargs)

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Saves the model with its lesson and replay, unless `exclude` names "lesson"."""
        exclude = list(exclude or [])
        try:
            state = {} if "lesson" in exclude else self.lesson.state_dict() if self.lesson else self._lesson_state
        except NotFoundError as error:
            # A deleted lesson must not cost the trained weights.
            warnings.warn(f"The model is saved without its lesson and replay. {error}", stacklevel=2)
            state = {}
        plain = io.BytesIO()
        super().save(plain, exclude, include)
        # Into a new archive, because a file that is open for writing alone cannot be appended to as one.
        with zipfile.ZipFile(plain) as own, _opened(path, "w") as file, zipfile.ZipFile(file, "w") as archive:
            for name in own.namelist():
                archive.writestr(name, own.read(name))
            for name, part in state.items():
                archive.writestr(_ARCHIVE_FOLDER + name, part)

    @classmethod
    def load(cls, path: File, *args: Any, resume: bool = True, **kwargs: Any) -> Self:
        """Loads a model. Its next `learn` resumes the saved lesson, or with `resume=False` opens a new one."""
        model = super().load(path, *args, **kwargs)
        if resume:
            with _opened(path, "r") as file, zipfile.ZipFile(file) as parts:
                names = [name for name in parts.namelist() if name.startswith(_ARCHIVE_FOLDER)]
                model._lesson_state = {name.removeprefix(_ARCHIVE_FOLDER): parts.read(name) for name in names}
        return model

    def close(self) -> None:
        """Frees the teacher's rows and the connection. A later `learn` or `save` goes on from here."""
        if self.lesson:
            self._lesson_state = self.lesson.state_dict()
            self.lesson.close()
            self._release()
            self.lesson = self.replay_buffer = None

    def finish(self) -> None:
        """Says that the run is over, which frees a hosted replay. The model still acts and saves, with no lesson."""
        if self.lesson or (self._lesson_state and self.env):
            self._open_lesson().finish()
            self._release()
            self.lesson = self.replay_buffer = None

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        self.close()  # Resuming checks the new environment against the lesson's.

    def save_replay_buffer(self, path: File) -> None:
        warnings.warn(_REPLAY_IS_SAVED, stacklevel=2)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        warnings.warn(_REPLAY_IS_SAVED, stacklevel=2)

    def dump_logs(self) -> None:
        if self.lesson and self.lesson.selection:
            if (score := self.lesson.teacher_score) is not None:
                self.logger.record("lesson/teacher_score", score)
            self.logger.record("lesson/share", self.lesson.share)
            self.logger.record("lesson/imitation", self.lesson.imitation)
        super().dump_logs()

    @property
    def _follows_paper(self) -> bool:
        """Pretraining and fading by evidence need the imitation loss. An algorithm without it keeps the paper's way."""
        return True

    def _lesson_settings(self) -> dict[str, Any]:
        """The settings of the lesson that follow from the algorithm's."""
        settings: dict[str, Any] = {"gamma": self.gamma, "n_step": self.n_steps, "capacity": self.buffer_size}
        settings["seed"] = self.seed
        settings |= {"fading": "paper", "pretrain": 0} if self._follows_paper else {}
        return {key: value for key, value in settings.items() if value is not None}

    def _open_lesson(self) -> Lesson:
        assert self.env
        if not self.lesson:
            registry, self._release = borrow_or_connect(self.registry, self)
            options = self._lesson_settings() | self.lesson_kwargs
            self.lesson = registry.lesson(self.teacher, outline(self.env), resume=self._lesson_state or None, **options)
            self._lesson_state = {}
        self.replay_buffer = LessonBuffer(self.lesson, self, self._weighs_rows)
        return self.lesson

    def _pretrain(self) -> None:
        """The lesson has batches for it only before its first step."""
        assert isinstance(self.train_freq, TrainFreq)
        if self.gradient_steps == 0:
            return
        by_steps = self.train_freq.unit == TrainFrequencyUnit.STEP and self.gradient_steps > 0
        update_every = self.train_freq.frequency * self.n_envs / self.gradient_steps if by_steps else 1
        for _ in self.replay_buffer.pretraining(self.batch_size, update_every):
            self.train(gradient_steps=1, batch_size=self.batch_size)
            self._sync_if_due()

    def _sync_if_due(self) -> None:
        """For an algorithm whose target network follows the lesson's decisions."""

    def _setup_model(self) -> None:
        if self.replay_buffer_class not in (None, ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
            raise InvalidArgumentError("The lesson takes the replay buffer's place. Leave out replay_buffer_class.")
        self.optimize_memory_usage = False  # The base class would reach into its own buffer at a second `learn`.
        # Anything but None keeps the base class from allocating a buffer of its own.
        self.replay_buffer_class, self.replay_buffer = None, ()
        # The lesson makes the n-step returns, which the base class would refuse for Dict observations.
        n_steps, self.n_steps = self.n_steps, 1
        super()._setup_model()
        self.replay_buffer, self.n_steps = None, n_steps

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        if not isinstance(callback, list):
            callback = [callback if isinstance(callback, BaseCallback) else ConvertCallback(callback)]
        # First, so that a checkpoint that another callback takes holds the step.
        return super()._init_callback([_ShowLesson(), *callback], progress_bar)

    def _store_transition(self, replay_buffer: Any, buffer_action: Any, new_obs: Any, *_: Any) -> None:
        self._last_obs = new_obs

    def _excluded_save_params(self) -> list[str]:
        connection = ["registry"] if isinstance(self.registry, Registry) else []
        return [*super()._excluded_save_params(), *connection, "lesson", "_lesson_state", "_release"]


class _ShowLesson(Watcher):
    model: Student

    def _open(self) -> Lesson:
        return self.model._open_lesson()

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self.model._pretrain()

    def _on_training_end(self) -> None:
        assert self.model.lesson
        self.model.lesson.pause()


def _opened(path: File, mode: str) -> Any:
    """A file by Stable-Baselines3's naming rules. One that the caller opened stays open."""
    return open_path(path, mode, suffix="zip") if isinstance(path, str | Path) else nullcontext(path)
