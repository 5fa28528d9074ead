"""A real etcd, kube-apiserver and Job controller on loopback. There is no node, so no pod ever runs."""

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import yaml

from tests.k8s.manifests import PATH, free_ports
from tests.registry.test_access import certificate
from tests.study.test_interruptions import wait_until


class Cluster:
    def __init__(self, folder, port):
        self.options = [f"--kubeconfig={folder / 'kubeconfig'}", f"--server=https://localhost:{port}"]
        # Nothing is inherited, so that no setting of the user's can lead to another cluster.
        self.variables = {"PATH": PATH, "HOME": str(folder)}

    def attempt(self, *arguments, objects=()):
        return subprocess.run(
            ["kubectl", *self.options, *arguments],
            input=yaml.safe_dump_all(objects),
            env=self.variables,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def kubectl(self, *arguments, objects=()):
        done = self.attempt(*arguments, objects=objects)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def list(self, kind, namespace):
        return json.loads(self.kubectl("get", kind, "--namespace", namespace, "--output=json"))["items"]


@contextmanager
def control_plane(folder):
    store, peers, port = free_ports(3)
    cluster, token, (cert, key) = Cluster(folder, port), secrets.token_hex(), certificate(folder, "apiserver")
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    server = {"server": f"https://localhost:{port}", "certificate-authority": str(cert)}
    kubeconfig = {
        "clusters": [{"name": "local", "cluster": server}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "admin"}}],
        "current-context": "local",
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    with ExitStack() as stack:

        def start(program, **flags):
            log = stack.enter_context((folder / f"{program}.log").open("w"))
            command = [program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
            process = stack.enter_context(subprocess.Popen(command, env=cluster.variables, stdout=log, stderr=log))
            stack.callback(process.kill)
            return process

        store_url, peer_url = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peers}"
        start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=store_url,
            advertise_client_urls=store_url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"default={peer_url}",
        )
        apiserver = start(
            "kube-apiserver",
            etcd_servers=store_url,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=port,
            endpoint_reconciler_type="none",
            tls_cert_file=cert,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            service_account_issuer="local",
            service_account_key_file=cert,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
        )

        def is_ready():
            assert apiserver.poll() is None, (folder / "kube-apiserver.log").read_text()[-2000:]
            return cluster.attempt("get", "--raw=/readyz").returncode == 0

        wait_until(is_ready)
        start(
            "kube-controller-manager",
            kubeconfig=folder / "kubeconfig",
            controllers="job-controller,serviceaccount-controller",
            secure_port=0,
            leader_elect="false",
        )
        yield cluster
