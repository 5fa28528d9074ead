"""The manifests' own commands and environment, as local processes from a wheel."""

import json
import shutil
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

import pytest

from tests.k8s.manifests import KUBECTL, render, templates
from tests.k8s.node import Node, install_wheel
from tests.registry.test_access import TOKEN, certificate
from tests.study.test_interruptions import wait_until
from zpdrl.client import connect
from zpdrl.errors import UnavailableError
from zpdrl.learner.runs import read_run
from zpdrl.study.folder import StudyFolder

pytestmark = pytest.mark.skipif(not KUBECTL, reason="needs kubectl, which `make check-k8s` installs")

TOKENS = {"token": TOKEN, "monitor": TOKEN[::-1]}
SHORT_RUN = ("--steps=96", "--set=max_episode_steps=4", "--warmup=80")
SHORT_STUDY = ("--steps=100", "--set=update_every=25")


def wait_until_healthy(pod):
    # Like the kubelet, it does not check the certificate.
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=ssl._create_unverified_context())
    opener = urllib.request.build_opener(*handlers)

    def is_healthy():
        assert pod.poll() is None, pod.log.read_text()
        with suppress(OSError):
            return all(opener.open(url, timeout=10).read() == b"OK\n" for url in pod.probes)

    wait_until(is_healthy)


def finish(pod):
    assert pod.wait() == 0, pod.log.read_text()


def test_from_an_empty_registry_to_a_report_and_a_restored_backup(tmp_path):
    programs = install_wheel(tmp_path)
    where = [programs / "python", "-c", "import zpdrl; print(*zpdrl.__path__)"]
    assert subprocess.check_output(where, env={}, text=True).split() == [*map(str, tmp_path.glob("venv/lib/*/*/zpdrl"))]
    cert, key = certificate(tmp_path, "registry")
    tls = {"tls.crt": cert.read_text(), "tls.key": key.read_text(), "ca.crt": cert.read_text()}
    node = Node(tmp_path, programs, {"zpdrl-token": TOKENS, "zpdrl-tls": tls})
    address = f"localhost:{node.registry_port}"

    with ExitStack() as pods:

        def start(*arguments, **options):
            pod = pods.enter_context(node.start(*arguments, **options))
            pods.callback(pod.kill)
            if pod.probes:
                wait_until_healthy(pod)
            return pod

        node.apply("registry-tls")
        registry = start("zpdrl-registry")
        with pytest.raises(UnavailableError):
            connect(address, token=TOKEN)
        finish(start("zpdrl-backup"))

        for overlay in ("teacher-cpu", "learner-cpu"):
            (job,) = node.apply(overlay)
            finish(pod := start(job, *SHORT_RUN))
            events = [json.loads(line) for line in pod.log.read_text().splitlines() if line.startswith("{")]
            assert [event["event"] for event in events[:3]] == ["monitoring", "started", "checkpoint"]
            assert (events[-1]["event"], events[-1]["step"]) == ("end", 96)
        student = read_run(node.claim("zpdrl-runs") / "pong-student")
        assert (student.settings.replay, student.settings.threads) == ("hosted", 2)
        assert (student.end["step"], student.end["updates"], student.progress[-1]["share"]) == (96, 24 + 4, 0.5)

        jobs = node.apply("study-cpu")
        study = StudyFolder(node.claim("zpdrl-results") / "study")
        finished = {}
        for stage in ("teachers", "students", "controls"):
            for index in range(jobs[f"zpdrl-study-{stage}"]["completions"]):
                finish(start(f"zpdrl-study-{stage}", *SHORT_STUDY, index=index))
            finished[stage] = [outcome.state == "finished" for outcome in study.outcomes(study.read_plan())]
        assert finished == {"teachers": [1, 0, 0, 0], "students": [1, 1, 1, 0], "controls": [1, 1, 1, 1]}
        finish(start("zpdrl-study-report"))
        page = (study.path / "report/index.html").read_text()
        assert all(arm in page for arm in ("no teacher", "zone, adaptive sync", "zone, same rate"))

        finish(start("zpdrl-backup"))
        with connect(address, token=TOKEN, tls_ca=cert) as before:
            teachers = before.teachers()
        registry.terminate()
        finish(registry)
        shutil.rmtree(node.claim("store-zpdrl-registry-0"))
        finish(start(*node.apply("restore")))
        node.apply("registry")
        start("zpdrl-registry")
        with connect(address, token=TOKEN) as after:
            assert (len(teachers), after.teachers()) == (2, teachers)

    written = [*tmp_path.glob("zpdrl-*/log"), *(path for path in tmp_path.glob("claims/**/*") if path.is_file())]
    assert sum(path.name == "checkpoint.safetensors" for path in written) == 6
    assert [path for path in written for token in TOKENS.values() if token.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("kind", ["teacher", "learner", "study"])
def test_a_gpu_overlay_differs_from_the_one_that_runs_here_only_in_its_device(kind):
    on_gpu, on_cpu = templates(render(f"{kind}-gpu")), templates(render(f"{kind}-cpu"))
    for name in on_gpu.keys() - {"zpdrl-study-report"}:
        gpu, cpu = (each[name]["spec"]["containers"][0] for each in (on_gpu, on_cpu))
        assert [each.pop("resources")["limits"].get("nvidia.com/gpu") for each in (gpu, cpu)] == ["1", None]
        for each in (gpu, cpu):
            each["env"].sort(key=lambda variable: variable["name"])
        assert gpu == json.loads(json.dumps(cpu).replace('"value": "cpu"', '"value": "cuda"')) != cpu
