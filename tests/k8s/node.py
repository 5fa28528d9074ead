"""Runs a pod's container as a local process. Only hosts, ports and mount paths differ from its manifest."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv

from tests.k8s.manifests import ROOT, free_ports, render, templates


def install_wheel(folder):
    """Builds from the files that an image's build gets, and borrows the dependencies. Returns the `bin` folder."""
    source = folder / "source"
    source.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "--target=wheel"], cwd=source, check=True)
    venv.create(folder / "venv")
    programs = folder / "venv/bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", *source.glob("dist/*.whl")], check=True)
    # The .pth files of a folder that is added this way are not read, so the editable install stays out of reach.
    (next(folder.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return programs


class Node:
    def __init__(self, folder, programs, secrets):
        self.folder, self.programs = folder, programs
        self.data, self.templates = dict(secrets), {}
        (self.registry_port,) = free_ports(1)

    def apply(self, overlay):
        objects = render(overlay)
        self.data |= {each["metadata"]["name"]: each["data"] for each in objects if each["kind"] == "ConfigMap"}
        self.templates |= templates(objects)
        return {each["metadata"]["name"]: each["spec"] for each in objects if each["kind"] == "Job"}

    def claim(self, name):
        return self.folder / "claims" / name

    def start(self, workload, *more_arguments, index=None):
        """More arguments take the place of the manifest's values for the same options.

        The process has the attributes `log`, and `probes`, the URLs that its probes get.
        """
        spec = self.templates[workload]["spec"]
        (container,) = spec["containers"]
        pod = self.folder / f"{workload}-{len(list(self.folder.iterdir()))}"
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        (monitor_port,) = free_ports(1)
        local = {
            "0.0.0.0:50051": f"127.0.0.1:{self.registry_port}",
            "zpdrl-registry:50051": f"localhost:{self.registry_port}",
            "0.0.0.0:9090": f"127.0.0.1:{monitor_port}",
        }
        for mount in container["volumeMounts"]:
            from_template = {"persistentVolumeClaim": {"claimName": f"{mount['name']}-{workload}-0"}}
            local[mount["mountPath"]] = str(self._mount(volumes.get(mount["name"], from_template), pod / mount["name"]))

        def localized(text):
            return re.sub(rf"(?<![\w/])({'|'.join(map(re.escape, local))})\b", lambda found: local[found[0]], text)

        variables = self._variables(container) | ({} if index is None else {"JOB_COMPLETION_INDEX": str(index)})
        variables = {name: localized(value) for name, value in variables.items()}
        replaced = tuple(word.rpartition("=")[0] + "=" for word in more_arguments)
        words = [word for word in [*container["command"], *container.get("args", [])] if not word.startswith(replaced)]
        command = [
            re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], localized(word))
            for word in [*words, *more_arguments]
        ]
        of_the_image = {"PATH": f"{self.programs}:/usr/bin:/bin", "HOME": local["/tmp"]}
        with (pod / "log").open("w") as log:
            process = subprocess.Popen(command, env=of_the_image | variables, cwd=local["/tmp"], stdout=log, stderr=log)
        process.log = pod / "log"
        ports = {port["name"]: local[f"0.0.0.0:{port['containerPort']}"] for port in container.get("ports", [])}
        probes = (probe["httpGet"] for name, probe in container.items() if name.endswith("Probe"))
        process.probes = {f"{get.get('scheme', 'HTTP').lower()}://{ports[get['port']]}{get['path']}" for get in probes}
        return process

    def _variables(self, container):
        variables = {}
        for source in container.get("envFrom", []):
            variables |= self.data[source["configMapRef"]["name"]]
        for variable in container["env"]:
            match variable:
                case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                    value = self.data[secret][key]
                case {"valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}:
                    value = container["resources"]["requests"]["cpu"]
                case _:
                    value = variable["value"]
            variables[variable["name"]] = value
        return variables

    def _mount(self, volume, path):
        files = {}
        match volume:
            case {"persistentVolumeClaim": {"claimName": name}}:
                path = self.claim(name)
            case {"secret": {"secretName": name, "items": items}}:
                files = {item["path"]: self.data[name][item["key"]] for item in items}
            case {"secret": {"secretName": name}} | {"configMap": {"name": name}}:
                files = self.data[name]
        path.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (path / name).write_text(text)
        return path
