"""Tables and JSON. Users' text is printed as it is, never as markup."""

import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

from rich.console import Console
from rich.table import Column, Table


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # One line a row, for grep.
    return console


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:,.6g}"
    return "-" if value in (None, "") else "".join(char if char.isprintable() else "?" for char in str(value))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=dataclasses.asdict))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = [Column(header, overflow="fold") for header in headers]
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headers))
    for row in rows:
        table.add_row(*map(_cell, row))
    console = _console()
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_facts(facts: Mapping[str, object]) -> None:
    print_table(["", ""], list(facts.items()))


def pairs(mapping: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in mapping.items())


def score_text(score: float | None) -> str:
    return "-" if score is None else f"{score:,.{1 if abs(score) >= 10 else 2}f}"


def scores_text(scores: Sequence[float], games: str = "games") -> str:
    mean, deviation, low, high = (score_text(each(scores)) for each in (fmean, pstdev, min, max))
    if len(scores) == 1:
        return f"scores {mean} in one {games.removesuffix('s')}"
    return f"scores {mean} over {len(scores)} {games} (deviation {deviation}, from {low} to {high})"
