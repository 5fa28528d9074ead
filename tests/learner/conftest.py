import pytest

from zpdrl.learner.settings import resolve
from zpdrl.learner.training import train


@pytest.fixture
def run(registry, tmp_path):
    """Trains into a folder of the given name."""

    def run(overrides, name="run", **arguments):
        return train(resolve(overrides), registry, tmp_path / name, **arguments)

    return run
