"""The overlays, as kubectl renders them."""

import os
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
PATH = f"{ROOT / '.tools/k8s/bin'}{os.pathsep}{os.environ['PATH']}"
KUBECTL = shutil.which("kubectl", path=PATH)
OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())


def render(overlay):
    command = [KUBECTL, "--kubeconfig", os.devnull, "kustomize", ROOT / "k8s/overlays" / overlay]
    return list(yaml.safe_load_all(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def templates(objects):
    """Each workload's pod template, by the workload's name."""
    workloads = [each for each in objects if each["kind"] in ("StatefulSet", "Job", "CronJob")]
    return {each["metadata"]["name"]: each["spec"].get("jobTemplate", each)["spec"]["template"] for each in workloads}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
