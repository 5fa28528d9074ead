"""Rows as CSV and as HTML. In both, users' text stays text."""

import csv
import math
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any

from zpdrl.study.report.statistics import Bound, Interval

Rows = Sequence[dict[str, Any]]

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(path: Path, rows: Rows) -> None:
    flat = [{name: _field(part) for key, value in row.items() for name, part in _parts(key, value)} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, _headers(flat))
        writer.writeheader()
        writer.writerows(flat)


def html_table(rows: Rows) -> str:
    headers = [key for key in _headers(rows) if any(row.get(key) not in (None, "") for row in rows)]
    kinds = {key: "text" if any(isinstance(row.get(key), str) for row in rows) else "number" for key in headers}
    head = "".join(f'<th class="{kinds[key]}">{key.replace("_", " ").capitalize()}</th>' for key in headers)
    lines = []
    for row in rows:
        flagged = ' class="flagged"' if _needs_attention(row) else ""
        cells = "".join(f'<td class="{kinds[key]}">{_shown(row.get(key))}</td>' for key in headers)
        lines.append(f"<tr{flagged}>{cells}</tr>")
    return f'<div class="table"><table><thead><tr>{head}</tr></thead><tbody>{"".join(lines)}</tbody></table></div>'


def _needs_attention(row: dict[str, Any]) -> bool:
    return bool(row.get("missing") or row.get("first_arm_behind") or row.get("state", "finished") != "finished")


def _headers(rows: Rows) -> list[str]:
    """Every key, in the order of the fullest row."""
    return list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))


def _parts(key: str, value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Interval):
        return list(zip((key, f"{key}_low", f"{key}_high"), map(float, value), strict=True))
    if isinstance(value, Bound):
        end = "low" if value.side == "at least" else "high"
        return [(key, value.value), (f"{key}_{end}", value.end), (f"{key}_bound", value.side)]
    return [(key, value)]


def _field(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.10g}"
    # The apostrophe keeps a spreadsheet from running the text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value


def _shown(value: Any) -> str:
    if isinstance(value, Interval):
        ends = f" <small>[{_number(float(value.low))}, {_number(float(value.high))}]</small>"
        return _number(float(value.value)) + ("" if math.isnan(value.low) else ends)
    if isinstance(value, Bound):
        sign, ends = ("≥", "[{}, ∞)") if value.side == "at least" else ("≤", "(0, {}]")
        interval = "" if math.isnan(value.end) else f" <small>{ends.format(_number(value.end))}</small>"
        return f"{sign} {_number(value.value)}{interval}"
    if isinstance(value, int | float):
        return _number(value)
    return escape(value or "")


def _number(value: float) -> str:
    if value == math.inf:
        return "∞"
    return f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.3g}"
