"""Puts the exhibits in order, and writes the page and the files beside it."""

import base64
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from string import Template

import matplotlib

from zpdrl.errors import AlreadyExistsError
from zpdrl.study.plan import slug
from zpdrl.study.report import curves, lessons, levels, rankings, scores, tables
from zpdrl.study.report.exhibits import STYLE, Exhibit
from zpdrl.study.report.formats import html_table, write_csv
from zpdrl.study.report.results import Results, read_results

PAGE = "index.html"
# Lists the files of the last report, so that the next removes those and no others.
_WRITTEN = ".zpdrl-report"
_TEMPLATE = Path(__file__).with_name("page.html")


def write_report(source: Path, out: Path | None = None) -> Path:
    """Report on a study's or a run's folder, by default in its `report` folder. Returns the page."""
    results, out = read_results(source), out or source / "report"
    _clear(out)
    links, sections = [], []
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the page and the CSV files have the text
        for number, (heading, exhibits) in enumerate(_sections(results), 1):
            anchor = f"{number}-{slug(heading)}".strip("-")
            body = "\n".join(_publish(exhibit, out, f"{anchor}-{exhibit.name}") for exhibit in exhibits)
            links.append(f'<a href="#{anchor}">{escape(heading)}</a>')
            sections.append(f'<section id="{anchor}"><h2>{escape(heading)}</h2>\n{body}</section>')
    page = Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        title=escape(results.plan.name),
        description=escape(results.plan.description),
        status=_status(results),
        links=" ".join(links),
        sections="\n".join(sections),
    )
    (out / PAGE).write_text(page, encoding="utf-8", errors="replace")
    return out / PAGE


def _sections(results: Results) -> Iterator[tuple[str, Iterable[Exhibit]]]:
    for title, listed in results.plan.comparisons.items():
        arms = [arm for arm in listed if any(arm in results.arms_in(case) for case in results.cases)]
        if there := [case for case in results.cases if results.among(case, arms)]:
            yield title, _comparison(results, listed, arms, there)
    yield "Teachers", [lessons.ladders(results)]
    for case in results.cases:
        yield case, [lessons.teaching(results, case), lessons.sync_marks(results, case)]
    yield "Cells", [tables.cells(results)]


def _comparison(results: Results, listed: list[str], arms: list[str], there: list[str]) -> Iterator[Exhibit]:
    """Of the `listed` arms, the folder has `arms`. The figures are of the cases that the study gives to them all."""
    yield scores.by_case(results, listed, there)
    absent = results.plan.absent
    cases = [case for case in there if {*results.arms_in(case), *absent.get(case, [])} >= set(listed)]
    if not cases:
        return
    if len(results.plan.cells) > 1:
        yield scores.ratios(results, listed, cases)
    yield from curves.learning_curves(results, arms, cases)
    yield levels.steps_to_level(results, arms, cases)
    if len(results.plan.cells) > 1:  # a lone run has nothing to be ranked against
        yield levels.relative_cost(results, arms, cases)
        yield rankings.interquartile_means(results, arms, cases)
        yield rankings.wins(results, arms, cases)


def _status(results: Results) -> str:
    counts = Counter(outcome.state for outcome in results.outcomes)
    total = len(results.outcomes)
    if counts["finished"] == total:
        return f"<p>{'The run has' if total == 1 else f'All {total} runs have'} finished.</p>"
    failures = "".join(
        f"<li>Cell {cell.index} ({escape(cell.label)}) failed: {escape(outcome.message)}</li>"
        for cell, outcome in zip(results.plan.cells, results.outcomes, strict=True)
        if outcome.state == "failed"
    )
    tally = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    rule = "Only finished runs enter a mean. An arm that lacks one says so beside its name."
    text = "The run has not finished, and is shown as far as it has come." if total == 1 and results.runs else rule
    return f'<div class="flagged notice"><p><b>Runs: {tally}.</b> {text}</p><ul>{failures}</ul></div>'


def _publish(exhibit: Exhibit, out: Path, name: str) -> str:
    """Write the exhibit's files, and return its part of the page."""
    body, files = "", []
    if exhibit.figure:
        files.append(_claim(out, f"{name}.png"))
        exhibit.figure.savefig(files[-1])
        picture = base64.b64encode(files[-1].read_bytes()).decode()
        body = f'<img alt="{escape(exhibit.title)}" src="data:image/png;base64,{picture}">'
    if exhibit.rows:
        files.append(_claim(out, f"{name}.csv"))
        write_csv(files[-1], exhibit.rows)
        body = body or html_table(exhibit.rows)
    links = " ".join(f'<a href="{file.name}">{file.suffix[1:].upper()}</a>' for file in files)
    return f"<h3>{escape(exhibit.title)}</h3>\n<p>{escape(exhibit.caption)} {links}</p>\n{body}"


def _claim(out: Path, name: str) -> Path:
    with (out / _WRITTEN).open("a") as listing:
        print(name, file=listing)
    return out / name


def _clear(out: Path) -> None:
    """A figure left from an earlier report would pass for a current one."""
    if out.is_file():
        raise AlreadyExistsError(f"{out} is a file, and a report is a folder. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    if (out / _WRITTEN).exists():
        for name in (out / _WRITTEN).read_text().split():
            (out / Path(name).name).unlink(missing_ok=True)
    elif (out / PAGE).exists():
        raise AlreadyExistsError(f"{out / PAGE} is not a report of zpdrl's. Choose another --out.")
    (out / _WRITTEN).write_text("")
