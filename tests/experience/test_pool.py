import numpy as np

from zpdrl.experience.sampling.pool import Pool


def test_memory_is_used_again_only_once_no_view_of_it_is_left():
    pool = Pool()

    def fresh():
        return pool.empty((64, 4096), np.dtype(np.uint8))

    first = fresh()
    first[:] = 7
    address, kept = first.ctypes.data, [first[3].view(np.int8)[::2], memoryview(first[5])]
    del first
    while kept:
        assert all(fresh().ctypes.data != address for _ in range(3))
        assert set(kept.pop()) == {7}
    assert address in [each.ctypes.data for each in (fresh(), fresh())]
