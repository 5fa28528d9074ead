"""Tokens, TLS, monitoring and the drain, against `zpdrl serve`."""

import datetime
import signal
import urllib.error
import urllib.request

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.counting import Counting, Player, record_ladder
from tests.serving import Served, zpdrl
from zpdrl.access import check_listen
from zpdrl.client import connect
from zpdrl.errors import FailedPreconditionError, UnauthenticatedError, UnavailableError
from zpdrl.v1 import registry_pb2, teaching_pb2

TOKEN = "0123456789-secret-0123456789"


def get(url, token=None):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"} if token else {})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


@pytest.mark.parametrize("listen", ["0.0.0.0:1", "[::]:1", "registry:1", "127.0.0.1.example:1"])
def test_listening_beyond_loopback_needs_a_token(listen):
    with pytest.raises(FailedPreconditionError, match="needs a token"):
        check_listen(listen, None)
    assert check_listen(listen, TOKEN)[1] == 1


def test_every_call_but_health_needs_the_token_and_nothing_shows_it(tmp_path):
    with Served(tmp_path / "store", "--monitor", "127.0.0.1:0", ZPDRL_TOKEN=TOKEN + "\n") as served:
        services = [s for module in (registry_pb2, teaching_pb2) for s in module.DESCRIPTOR.services_by_name.values()]
        paths = [f"/{service.full_name}/{method.name}" for service in services for method in service.methods]
        with grpc.insecure_channel(served.address, [("grpc.enable_http_proxy", 0)]) as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
            for path in [*paths, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]:
                with pytest.raises(grpc.RpcError) as refusal:
                    list(channel.unary_stream(path)(b""))
                assert refusal.value.code().name == "UNAUTHENTICATED"
        with (
            connect(served.address, token=TOKEN[::-1]) as wrong,
            pytest.raises(UnauthenticatedError, match="ZPDRL_TOKEN"),
        ):
            wrong.teachers()
        with connect(served.address, token=TOKEN) as registry:
            record_ladder(registry, "ladder", [0])
            saved = registry.lesson("ladder", Counting()).state_dict()
        with connect(tmp_path / "store") as same_user:
            assert len(same_user.teachers()) == 1

        monitor = f"http://{served.events()[0]['monitor']}"
        assert (get(f"{monitor}/healthz")[0], get(f"{monitor}/metrics")[0]) == (200, 401)
        metrics = get(f"{monitor}/metrics", TOKEN)[1]
        assert 'zpdrl_calls_total{method="FinishRecording",status="OK"} 1.0' in metrics
        assert "recording finished" in [event["event"] for event in served.events()]
        assert "secret" not in metrics + served.log.read_text() + repr(saved)
        assert b"secret" not in (tmp_path / "store" / "data.mdb").read_bytes()


def certificate(folder, name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
    )
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(signed.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / f"{name}.crt", folder / f"{name}.key"


def test_tls_from_certificate_files(tmp_path):
    (cert, key), (other_cert, other_key) = certificate(tmp_path, "ours"), certificate(tmp_path, "other")
    with Served(tmp_path / "store", "--tls-cert", cert, "--tls-key", key, listen="localhost:0") as served:
        assert (
            zpdrl("teachers", "list", "--json", ZPDRL_REGISTRY=served.address, ZPDRL_TLS_CA=str(cert)).stdout == "[]\n"
        )
        for authority in (None, other_cert):
            with pytest.raises(UnavailableError, match="ZPDRL_TLS_CA"):
                connect(served.address, tls_ca=authority)
    serve = ("serve", "--registry", tmp_path / "store", "--listen", "127.0.0.1:0")
    assert "not the certificate's" in zpdrl(*serve, "--tls-cert", cert, "--tls-key", other_key).stderr
    assert "holds no private key" in zpdrl(*serve, "--tls-cert", key, "--tls-key", cert).stderr


def test_sigterm_drains_and_exits_cleanly(tmp_path):
    env = Counting()
    with Served(tmp_path / "store") as served, connect(served.address) as registry:
        recorder = registry.recorder("run", env)
        Player(env).play(recorder, 50)
        recorder.flush()
        served.process.send_signal(signal.SIGTERM)
        assert served.process.wait(20) == 0
        assert [event["event"] for event in served.events()][-2:] == ["draining", "stopped"]
        served.start()
        assert recorder.finish().steps == 50
