import pytest

from zpdrl.client import connect
from zpdrl.folder import Folder
from zpdrl.registry.api.server import Server


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Keeps the record of confirmed code out of the real home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def address(tmp_path_factory):
    """A real registry on loopback, with an empty store."""
    server = Server(Folder(tmp_path_factory.mktemp("registry")), "127.0.0.1:0")
    yield server.address
    server.stop(grace=0)


@pytest.fixture
def registry(address):
    with connect(address) as connection:
        yield connection
