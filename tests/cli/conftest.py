import pytest
from typer.testing import CliRunner

from zpdrl.cli.main import app


@pytest.fixture
def zpdrl(address, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return CliRunner().invoke(app, [*words, "--registry", address], catch_exceptions=False)

    return run
