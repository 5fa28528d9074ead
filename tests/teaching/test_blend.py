import pytest

from zpdrl.teaching.blend import Annealing, teacher_rows


@pytest.mark.parametrize(("share", "batch_size"), [(0.5, 32), (1 / 256, 32), (0.1, 1), (1 / 3, 7), (0, 8), (1, 8)])
def test_the_share_is_exact_over_any_run_of_batches(share, batch_size):
    carry, total = 0.0, 0
    for batches in range(1, 1001):
        rows, carry = teacher_rows(share, batch_size, carry)
        total += rows
        assert total == int(share * batch_size * batches + 1e-6)


def test_the_share_falls_linearly_to_its_floor_and_climbs_back():
    annealing = Annealing(share=0.5, floor=0.1, steps=100, recovers=True)
    assert [annealing.share_at(annealing.advance(0, True, n)) for n in (0, 50, 100, 900)] == [0.5, 0.3, 0.1, 0.1]
    assert [annealing.advance(60, False, n) for n in (10, 900)] == [50, 0]


@pytest.mark.parametrize(("recovers", "falling"), [(True, False), (False, True)])
def test_only_the_papers_annealing_goes_on_once_the_student_is_below_again(recovers, falling):
    assert Annealing(0.5, 0, 100, recovers).is_falling(was_falling=True, reached_best=False) is falling
