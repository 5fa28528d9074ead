"""A figure or a table of the report, and what the figures have in common."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from zpdrl.study.report.statistics import Interval

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes start where the colours run out.
BLUE, RED, GREEN = "#0072b2", "#d55e00", "#009e73"
_COLOURS = (BLUE, RED, GREEN, "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#7f7f7f")
_DASHES = ("-", (0, (4, 1.5)), ":", "-.")

STEPS, UPDATES, SECONDS = "Environment steps", "Gradient updates", "Training seconds"
WIDTH_INCHES = 10.0
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # an arm's name may have dollar signs
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 160,
}


@dataclass(frozen=True)
class Exhibit:
    """`rows` go to a CSV file. The page shows the figure, or else the rows. With neither, it shows the caption."""

    name: str
    title: str
    caption: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    figure: Figure | None = None


def line_style(place: int) -> dict[str, Any]:
    return {"color": _COLOURS[place % len(_COLOURS)], "linestyle": _DASHES[place // len(_COLOURS) % len(_DASHES)]}


def panels(titles: Sequence[str], height: float = 2.7, columns: int = 3, **shared: Any) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), 2 if len(titles) == 4 else 4 if len(titles) > 9 and columns == 3 else columns)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(WIDTH_INCHES, rows * height + 0.9), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title("\n".join(wrapped(line, 34 if columns < 4 else 24) for line in title.splitlines()))
    for spare in grid[len(titles) :]:
        spare.remove()
    return figure, grid[: len(titles)]


def count_axis(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if label != SECONDS:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    handles, labels = [handle for handle, _ in entries], [wrapped(label) for _, label in entries]
    columns = 5 if len(labels) in (5, 9, 10) and max(map(len, labels)) <= 20 else 4
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def wrapped(text: str, width: int = 34) -> str:
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def row_height(arms: Sequence[str]) -> float:
    return 0.9 + 0.25 * len(arms)


def name_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), [wrapped(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="x", color="0.92")


def draw_interval(axes: Axes, place: int, mean: Interval, marker: str = "o") -> None:
    colour = line_style(place)["color"]
    axes.plot([mean.low, mean.high], [place, place], color=colour, linewidth=7, alpha=0.35, solid_capstyle="butt")
    axes.plot(mean.value, place, marker, color=colour)
