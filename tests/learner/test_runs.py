import json

from zpdrl.learner.runs import first_to_reach, moving_average, read_run, teacher_level


def rows(*scores):
    return [{"step": step, "score": score} for step, score in enumerate(scores)]


def test_the_teachers_level_is_four_fifths_up_its_ladder():
    assert teacher_level(rows(-5, -10, 10, 0)) == 6


def test_a_moving_average_smooths_a_lucky_episode():
    smooth = moving_average(rows(0, 8, 0, 6, 6), window=2)
    assert smooth == rows(0, 4, 4, 3, 6)
    assert first_to_reach(smooth, 6)["step"] == 4
    assert first_to_reach(rows(None, 5), 6) is None


def test_a_row_that_is_still_being_written_is_left_out(tmp_path):
    (tmp_path / "settings.json").write_text(json.dumps({"env": "CartPole-v1"}))
    (tmp_path / "metrics.jsonl").write_text('{"kind": "episode", "score": 3}\n{"kind": "end", "st')
    run = read_run(tmp_path)
    assert (run.episodes, run.end) == ([{"score": 3}], None)
