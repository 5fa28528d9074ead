"""Reports on runs whose metrics are written out here, so that every figure can be checked by hand."""

import json
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from tests.study.studying import GRID, LADDER, columns, plan_of, read_csv, write_run, write_study
from zpdrl.errors import AlreadyExistsError, FailedPreconditionError, NotFoundError
from zpdrl.learner.runs import METRICS
from zpdrl.study.folder import Outcome, StudyFolder
from zpdrl.study.report.curves import learning_curves
from zpdrl.study.report.levels import relative_cost
from zpdrl.study.report.page import write_report
from zpdrl.study.report.results import read_results

ODD = "=<script>$\\x$ & ../教師"
ARMS = f"""
[arms]
'{ODD}' = {{ sync = "adaptive:100" }}
alone = {{ taught = false }}
flaky = {{}}
control = {{ same_rate_as = "flaky" }}
[comparisons]
"<i>whole</i>" = ['{ODD}', "alone"]
broken = ["alone", "flaky", "control"]
"""
# Scores at steps 100, 200, 300 and 400.
CURVES = {
    (ODD, 1): [10, 90, 80, 100],
    (ODD, 2): [30, 50, 100, 100],
    ("alone", 1): [0, 0, 20, 200],
    ("alone", 2): [0, 20, 20, 40],
    ("flaky", 1): [50, 50, 50, 50],
    ("flaky", 2): [9000, 9000],
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("study")
    plan, folder = plan_of(write_study(scratch, GRID + ARMS)), StudyFolder(scratch / "out")
    folder.write_plan(plan)
    folder.write_outcome(plan.cells[0], Outcome("finished"))
    for cell in plan.cells[1:7]:
        scores = CURVES[cell.arm, cell.settings.seed]
        write_run(folder.run(cell), cell.settings, scores)
        folder.write_outcome(cell, Outcome("finished") if len(scores) == 4 else Outcome("failed", "<b>diverged</b>"))
    return write_report(folder.path).parent


def finished_study(scratch, arms):
    """Of one seed, with runs still to be written."""
    plan, folder = plan_of(write_study(scratch, GRID + arms), seeds=[1]), StudyFolder(scratch / "out")
    folder.write_plan(plan)
    for cell in plan.cells:
        folder.write_outcome(cell, Outcome("finished"))
    return plan, folder


def test_curves_are_means_over_seeds_against_steps_updates_and_time(report):
    for noun, axis, second in (("steps", "step", "200"), ("updates", "updates", "20"), ("time", "seconds", "1")):
        rows = read_csv(report, f"whole-i-curves-{noun}")
        assert columns(rows, axis, "mean", "low", "high", "runs")[1] == (second, "70", "50", "90", "2")


def test_wins_go_by_the_average_and_by_the_final_score(report):
    rows = read_csv(report, "whole-i-wins")
    assert columns(rows, "wins_by_average_score", "wins_by_final_score") == [("1", "0"), ("0", "1")]


def test_a_run_that_never_reaches_the_level_makes_the_mean_a_lower_bound(report):
    rows = read_csv(report, "whole-i-level")
    assert columns(rows, "level", "reached", "steps", "updates", "bound") == [
        ("90", "2", "250", "25", ""),
        ("90", "1", "400", "40", "at least"),
    ]


def test_costs_are_geometric_means_and_ratios_to_the_first_arm(report):
    first, alone = read_csv(report, "whole-i-cost")
    assert (float(first["steps"]), first["steps_ratio"]) == (pytest.approx((200 * 300) ** 0.5), "")
    ratios = [float(alone[f"updates_ratio{end}"]) for end in ("", "_low")]
    assert ratios == pytest.approx([40 / 600**0.5, 4 / 3])
    # One of its runs never got there, so the ratio may be any amount higher.
    assert (alone["updates_ratio_bound"], alone.get("updates_ratio_high", "")) == ("at least", "")
    assert "≥ 1.63 [1.33, ∞)" in Page(report / "index.html").text


@pytest.mark.parametrize(
    ("first", "second", "ratio", "note"),
    [
        ([0, 0, 0, 0], [0, 0, 0, 0], None, "No run reached it. No ratio: both arms fell short."),
        ([0, 0, 0, 0], [0, 0], None, "No run reached it. No ratio: both arms fell short."),
        ([0, 90, 0, 0], [0, 0, 0, 0], ("at least", 2), "No run reached it."),
        ([0, 0, 0, 0], [90, 0, 0, 0], ("at most", 0.25), ""),
    ],
)
def test_a_ratio_with_one_cap_is_a_bound_and_with_two_is_none(tmp_path, first, second, ratio, note):
    plan, folder = finished_study(tmp_path, "[arms]\na = {}\nb = {}")
    for cell, scores in zip(plan.cells[1:], (first, second), strict=True):
        write_run(folder.run(cell), cell.settings, scores)
    _, row = relative_cost(read_results(folder.path), ["a", "b"], ["CartPole-v1"]).rows
    assert (row["steps_ratio"] and row["steps_ratio"][:2]) == pytest.approx(ratio)
    assert (row["note"], row["steps"] is None) == (note, 90 not in second)


def test_a_lucky_first_episode_does_not_reach_the_level(tmp_path):
    settings = plan_of(write_study(tmp_path, GRID + "[arms.a]")).cells[1].settings
    write_run(tmp_path / "run", replace(settings, min_episodes=2), [100, 50, 95])
    assert read_results(tmp_path / "run").runs[0].scores["training"].reached[settings.teacher]["step"] == 300


def test_each_arm_has_its_own_teacher_drawn_and_its_level_and_the_untaught_meet_both(tmp_path):
    plan, folder = finished_study(tmp_path, '[arms]\nguest.teacher = "guest"\nown = {}\nalone.taught = false')
    write_run(folder.run(plan.cells[1]), plan.cells[1].settings, [50, 50, 95], ladder=[40, 40])
    write_run(folder.run(plan.cells[2]), plan.cells[2].settings, [50, 95, 95])
    write_run(folder.run(plan.cells[3]), plan.cells[3].settings, [10, 20, 50, 95])
    report = write_report(folder.path).parent
    assert columns(read_csv(report, "cost"), "teacher", "arm", "steps", "steps_ratio") == [
        ("the study's own", "own", "200", ""),
        ("the study's own", "alone", "400", "2"),
        ("guest", "guest", "100", ""),
        ("guest", "alone", "300", "3"),
    ]
    assert columns(read_csv(report, "scores"), "level") == [("40",), ("90",), ("90",)]
    assert [float(row["score"]) for row in read_csv(report, "ladders")] == [*LADDER, 40, 40]
    curves = next(learning_curves(read_results(folder.path), ["guest", "own"], ["CartPole-v1"]))
    assert [list(line.get_ydata()) for line in curves.figure.axes[0].lines[2:]] == [
        [90, 90],
        LADDER,
        [40, 40],
        [40, 40],
    ]


def test_students_of_two_namesakes_are_never_averaged(tmp_path):
    plan, folder = finished_study(tmp_path, "[arms]\na = {}\nb = {}")
    for cell, ladder in zip(plan.cells[1:], ([1, 2], [1, 3]), strict=True):
        write_run(folder.run(cell), cell.settings, [10], ladder)
    with pytest.raises(FailedPreconditionError, match=r"had different teachers.*Run the study again"):
        write_report(folder.path)


def test_sync_marks_inside_a_long_episode_lie_between_the_returns_around_them(tmp_path):
    settings = plan_of(write_study(tmp_path, GRID + "[arms.a]")).cells[1].settings
    write_run(tmp_path / "run", settings, [-500, -400, -300])
    with (tmp_path / "run" / METRICS).open("a") as file:
        file.writelines(json.dumps({"kind": "hold", "step": step}) + "\n" for step in range(101, 200))
    run = read_results(tmp_path / "run").runs[0]
    assert (run.checks[0]["step"], run.checks[-1]["step"]) == (125, 184)
    assert run.returns["score"].tolist() == [-500, -400]


def test_interquartile_means_are_of_scores_between_the_lowest_and_the_highest(report):
    rows = read_csv(report, "whole-i-iqm")
    assert columns(rows, "score", "iqm")[2:] == [("final", "0.5"), ("final", "0.6")]


def test_the_figures_of_single_runs_hold_their_rows(report):
    assert columns(read_csv(report, "ladders"), "score") == [(str(score),) for score in LADDER]
    assert columns(read_csv(report, "teaching"), "score", "teacher_score", "share")[1] == ("90", "110", "0.5")
    marks = [row for row in columns(read_csv(report, "syncs"), "event", "step") if row[0] != "episode"]
    assert marks == [("sync", "100"), ("sync", "300"), ("sync", "400"), ("hold", "200")]


def test_a_failed_cell_is_shown_and_never_averaged_in(report):
    rows = read_csv(report, "broken-scores")
    assert columns(rows, "arm", "runs", "missing", "final")[1:] == [
        ("flaky", "1", "1 failed", "50"),
        ("control", "0", "2 failed", ""),
    ]
    assert columns(read_csv(report, "cells"), "state")[5:] == [("finished",), ("failed",), ("failed",), ("failed",)]
    assert columns(read_csv(report, "broken-wins"), "arm", "wins_by_final_score") == [
        ("alone", "0"),
        ("flaky (1 failed)", "0"),
        ("control (2 failed)", "0"),
        ("(undecided)", "1"),
    ]
    assert "Cell 6 (CartPole-v1, flaky, seed 2) failed: <b>diverged</b>" in Page(report / "index.html").text
    assert not any("9000" in path.read_text(encoding="utf-8") for path in report.glob("*-curves-*.csv"))


def test_the_page_stands_alone_and_links_every_file_beside_it(report):
    tags = Page(report / "index.html").tags
    sources = [attrs["src"] for _, attrs in tags if "src" in attrs]
    assert len(sources) == len(list(report.glob("*.png"))) == 13
    assert all(source.startswith("data:image/png;base64,") for source in sources)
    links = {attrs["href"] for tag, attrs in tags if tag == "a" and not attrs["href"].startswith("#")}
    assert links == {path.name for path in report.iterdir() if path.suffix in (".png", ".csv")}


def test_a_name_stays_text(report):
    page = Page(report / "index.html")
    assert ODD in page.text
    assert "<i>whole</i>" in page.text
    assert not {"script", "i"} & {tag for tag, _ in page.tags}
    assert read_csv(report, "whole-i-scores")[0]["arm"] == f"'{ODD}"


def test_a_lone_run_is_shown_as_far_as_it_has_come_and_an_old_report_is_cleared(tmp_path):
    settings = plan_of(write_study(tmp_path, GRID + "[arms.a]")).cells[1].settings
    write_run(tmp_path / "taught", settings, [10, 95])
    write_run(tmp_path / "just begun", settings, [])
    out = tmp_path / "report"
    page = write_report(tmp_path / "taught", out)
    assert "has not finished" in Page(page).text
    assert columns(read_csv(out, "scores"), "final", "final_low", "reached") == [("95", "", "1")]

    (out / "mine.png").touch()
    write_report(tmp_path / "just begun", out)
    assert (out / "mine.png").exists()
    assert not list(out.glob("*teaching.png"))


def test_a_folder_with_no_run_and_a_page_of_someone_else_are_refused(tmp_path, report):
    with pytest.raises(NotFoundError, match="neither a study nor a run"):
        write_report(tmp_path)
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(AlreadyExistsError, match="Choose another --out"):
        write_report(report.parent, tmp_path)
