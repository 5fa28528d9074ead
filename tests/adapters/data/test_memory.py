import tracemalloc

import numpy as np

from tests.adapters.data.datasets import episodes_as_arrays
from zpdrl.adapters.data import export_teacher, import_teacher


def test_memory_does_not_grow_with_the_dataset(registry, tmp_path):
    def peak(steps):
        frames = np.broadcast_to(np.zeros((200, 200), np.uint8), (steps, 200, 200))
        arrays = episodes_as_arrays([steps // 2] * 2) | {"observations": frames}
        del arrays["next_observations"]
        np.savez_compressed(tmp_path / "demos.npz", **arrays)
        tracemalloc.start()
        try:
            import_teacher(registry, tmp_path / "demos.npz", f"demos-{steps}", by_return=True)
            export_teacher(registry, f"demos-{steps}", tmp_path / f"{steps}.npz")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(3000)  # Enough to fill the buffers of fixed size.
    assert peak(6000) - small < 3e6  # The frames grew by 120 MB.
