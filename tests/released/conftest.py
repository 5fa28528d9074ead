import json
import tarfile
from pathlib import Path

import pytest

from zpdrl.folder import Folder
from zpdrl.registry.api.server import Server

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def expected():
    return json.loads((HERE / "expected.json").read_text())


@pytest.fixture
def released(tmp_path):
    """A copy of everything that release 0.1.0 stored."""
    with tarfile.open(HERE / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def address(released):
    """So the `registry` fixture here is the release's store."""
    server = Server(Folder(released / "registry"), "127.0.0.1:0")
    yield server.address
    server.stop(grace=0)
