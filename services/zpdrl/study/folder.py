"""A study's folder: its plan, and each cell's run, log, origin and outcome."""

import json
import os
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from zpdrl.errors import AlreadyExistsError, DataLossError
from zpdrl.learner.settings.stored import FORMAT, require_known_format
from zpdrl.study.plan import Cell, Plan

PLAN = "study.json"
RUN = "run"
_ORIGIN = "origin.json"


@dataclass(frozen=True)
class Outcome:
    state: Literal["finished", "failed", "unfinished"]
    message: str = ""
    # Its teacher has lost the game's score, so its training scores and its ladder are sums of learning rewards.
    lost_score: bool = False
    # The mean score of random play in a student's environment.
    random_score: float | None = None


@dataclass(frozen=True)
class Origin:
    """`identity` is a digest of a cell's settings with its teacher's id, its strategy's code and the rules' version."""

    identity: str
    teacher: str
    teacher_id: str


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    @property
    def cells(self) -> Path:
        return self.path / "cells"

    def write_plan(self, plan: Plan) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        ours = (PLAN, "cells", "random", "report", "lost+found")
        strangers = [path for path in self.path.iterdir() if not path.name.startswith((*ours, "."))]
        if strangers and not (self.path / PLAN).exists():
            raise AlreadyExistsError(f"{self.path} is not empty and holds no study. Choose another --out.")
        _write(self.path / PLAN, {"format": FORMAT, **vars(plan), "cells": [cell.as_stored() for cell in plan.cells]})

    def read_plan(self) -> Plan:
        try:
            plan = json.loads((self.path / PLAN).read_text())
            require_known_format(version := plan.pop("format", 1), self.path / PLAN)
            plan |= {"recipe": "0.1.0"} if version == 1 else {}
            return Plan(**plan | {"cells": [Cell.from_stored(cell) for cell in plan["cells"]]})
        except (ValueError, TypeError, KeyError) as error:
            raise DataLossError(
                f"Can't read {self.path / PLAN} ({error}). Run the study again to rewrite it."
            ) from None

    def earlier_plan(self) -> Plan | None:
        """None unless it holds one that can be read."""
        try:
            return self.read_plan()
        except (FileNotFoundError, NotADirectoryError, DataLossError):
            return None

    def random_score(self, game: str, measure: Callable[[], float]) -> float:
        """Measured by the first cell that asks."""
        path = self.path / "random" / f"{game}.json"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            _write(path, measure())
        return float(path.read_text())

    def of(self, cell: Cell) -> Path:
        return self.cells / cell.name

    def run(self, cell: Cell) -> Path:
        return self.of(cell) / RUN

    def log(self, cell: Cell) -> Path:
        return self.of(cell) / "log.txt"

    def origin(self, cell: Cell) -> Origin | None:
        return _read_origin(self.of(cell) / _ORIGIN)

    def origins(self) -> dict[str, Origin]:
        """Those of all the cells that the folder has ever had, by name."""
        paths = sorted(self.cells.glob(f"*/{_ORIGIN}"))
        return {path.parent.name: origin for path in paths if (origin := _read_origin(path))}

    def write_origin(self, cell: Cell, origin: Origin) -> None:
        _write(self.of(cell) / _ORIGIN, asdict(origin))

    def outcome(self, cell: Cell) -> Outcome:
        try:
            return Outcome(**json.loads((self.of(cell) / "outcome.json").read_text()))
        except (FileNotFoundError, json.JSONDecodeError):  # a power cut can leave it empty; the run itself is safe
            return Outcome("unfinished")

    def write_outcome(self, cell: Cell, outcome: Outcome) -> None:
        self.of(cell).mkdir(parents=True, exist_ok=True)
        _write(self.of(cell) / "outcome.json", asdict(outcome))

    def outcomes(self, plan: Plan) -> list[Outcome]:
        """Every cell's outcome. One that waits for a failed cell has failed too."""
        outcomes: list[Outcome] = []
        for cell in plan.cells:
            outcome = self.outcome(cell)
            failed = [plan.cells[index] for index in cell.needs if outcomes[index].state == "failed"]
            outcomes.append(blocked_by(failed[0]) if failed and outcome.state != "finished" else outcome)
        return outcomes


def blocked_by(failed: Cell) -> Outcome:
    return Outcome("failed", f"It needs cell {failed.index} ({failed.label}), which failed.")


def _read_origin(path: Path) -> Origin | None:
    try:
        return Origin(**json.loads(path.read_text()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        raise DataLossError(f"{path} is damaged ({error}). Restore a copy of it, or delete it.") from None


def _write(path: Path, value: Any) -> None:
    # The cells of a cluster may all write at once, so each has a draft of its own.
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    with draft.open("w") as file:
        print(json.dumps(value, indent=1), file=file, flush=True)
        os.fsync(file.fileno())
    draft.replace(path)
