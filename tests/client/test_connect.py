import os
import socket
import subprocess
import sys
import time

import pytest

from tests.counting import Counting, Player, record_ladder
from tests.serving import zpdrl
from zpdrl.client import connect
from zpdrl.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError
from zpdrl.folder import Folder, FolderInUseError


def test_programs_share_a_folder_whose_registry_exits_after_the_last(tmp_path):
    folder = tmp_path / ("a long name with spaces " * 6).strip() / "data"
    script = "import sys; from zpdrl.client import connect; print(len(connect(sys.argv[1]).lessons()))"
    racers = [subprocess.Popen([sys.executable, "-c", script, folder], stdout=subprocess.PIPE) for _ in range(2)]
    with connect(folder) as registry:
        assert [racer.communicate()[0] for racer in racers] == [b"0\n"] * 2
        record_ladder(registry, "shared", [1])
        assert "shared" in zpdrl("teachers", "list", ZPDRL_REGISTRY=str(folder)).stdout
        with pytest.raises(FolderInUseError):
            Folder(folder).own(patience=0.6)
    Folder(folder).own(patience=20).close()
    with connect(folder) as registry:
        assert registry.teacher("shared").finished


def test_other_users_can_reach_neither_a_folders_socket_nor_its_data(tmp_path):
    with connect(tmp_path / "data"):
        sockets = os.path.dirname(Folder(tmp_path / "data").address.removeprefix("unix:"))
        for path in (sockets, tmp_path / "data", tmp_path / "data" / "data.mdb"):
            assert os.stat(path).st_mode & 0o077 == 0


def test_a_folders_registry_is_started_again_if_it_dies(tmp_path):
    env = Counting()
    with connect(tmp_path) as registry, registry.recorder("run", env) as recorder:
        Player(env).play(recorder, 1500)
        subprocess.run(["pkill", "-KILL", "-f", f"zpdrl.registry {tmp_path}$"], check=True)
        Player(env).play(recorder, 1500)
        assert recorder.finish().steps == 3000


@pytest.mark.parametrize("listening", [False, True])
def test_no_registry_at_an_address_is_an_error_within_seconds(listening):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        address, start = f"127.0.0.1:{silent.getsockname()[1]}", time.monotonic()
        with pytest.raises(UnavailableError, match=f"No registry answers at {address}"):
            connect(address)
    assert time.monotonic() - start < 10


def test_a_proxy_setting_does_not_capture_the_registry(address):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert zpdrl("lessons", "list", "--json", "--registry", address, http_proxy=proxy, no_proxy="").stdout == "[]\n"


def test_a_target_that_is_neither_folder_nor_address_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FailedPreconditionError, match="cannot be a registry folder"):
        connect(tmp_path / "file")
    with pytest.raises(InvalidArgumentError, match="HOST:PORT"):
        connect("grpc://localhost:50051")
