"""The overlays against a real control plane. `make check-k8s` installs one and runs this."""

import json
import subprocess

import pytest

from tests.k8s.control_plane import control_plane
from tests.k8s.manifests import OVERLAYS, ROOT, render, templates
from tests.study.test_interruptions import wait_until

DRY_RUN = ("apply", "--filename=-", "--dry-run=server", "--validate=strict", "--warnings-as-errors")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With the overlays' own namespaces, whose labels set the Pod Security level."""
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        namespaces = [each for each in render("registry") + render("second-registry") if each["kind"] == "Namespace"]
        cluster.kubectl("apply", "--filename=-", objects=namespaces)
        wait_until(lambda: all(cluster.list("serviceaccounts", each["metadata"]["name"]) for each in namespaces))
        yield cluster


def pods_of(objects):
    """The level is enforced on pods alone. For a workload it gives only a warning."""
    (namespace,) = {each["metadata"]["namespace"] for each in objects if each["kind"] != "Namespace"}
    claims = [claim["metadata"] for each in objects for claim in each.get("spec", {}).get("volumeClaimTemplates", [])]
    volumes = [{"name": claim["name"], "persistentVolumeClaim": {"claimName": claim["name"]}} for claim in claims]
    return [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": template["metadata"] | {"name": name, "namespace": namespace},
            "spec": template["spec"] | {"volumes": template["spec"]["volumes"] + volumes},
        }
        for name, template in templates(objects).items()
    ]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_and_its_pods_are_accepted_as_restricted(cluster, overlay):
    objects = render(overlay)
    accepted = cluster.kubectl(*DRY_RUN, objects=objects + pods_of(objects)).splitlines()
    assert len(accepted) == len(objects) + len(templates(objects)) > len(objects)


@pytest.mark.parametrize("overlay", ["second-registry", "study-gpu"])
def test_each_pod_and_workload_is_refused_if_it_may_run_as_root(cluster, overlay):
    objects = render(overlay)
    for template in templates(objects).values():
        del template["spec"]["securityContext"]["runAsNonRoot"]
    pods = cluster.attempt(*DRY_RUN, objects=pods_of(objects))
    assert pods.stderr.count('forbidden: violates PodSecurity "restricted:latest"') == len(templates(objects))
    workloads = cluster.attempt(*DRY_RUN, objects=objects)
    assert 'would violate PodSecurity "restricted:latest": runAsNonRoot' in workloads.stderr
    assert (pods.returncode, workloads.returncode) == (1, 1)


def test_a_misspelt_field_is_refused(cluster):
    objects = render("learner-gpu")
    templates(objects)["zpdrl-learner"]["spec"]["containers"][0]["livenesProbe"] = {}
    assert 'unknown field "spec.template.spec.containers[0].livenesProbe"' in (
        cluster.attempt(*DRY_RUN, objects=objects).stderr
    )


def test_a_study_has_pods_for_one_stage_at_a_time_and_an_eviction_is_no_failure(cluster):
    def pending():
        pods = [pod["metadata"] for pod in cluster.list("pods", "zpdrl") if pod["status"]["phase"] == "Pending"]
        return sorted(pod["name"] for pod in pods)

    def end(stems, **status):
        """Stands in for the kubelet, once these pods and no others are waiting for it."""
        wait_until(lambda: len(pending()) >= len(stems))
        pods = pending()
        assert [pod.removeprefix("zpdrl-study-").rpartition("-")[0] for pod in pods] == stems
        patch = json.dumps({"status": status})
        cluster.kubectl("patch", "pod", *pods, "--namespace=zpdrl", "--subresource=status", "--patch", patch)

    cluster.kubectl("apply", "--filename=-", objects=render("study-gpu"))
    command = [ROOT / "k8s/run-study", *cluster.options, "--namespace=zpdrl"]
    variables = cluster.variables | {"POLL_SECONDS": "0.3"}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as script:
        try:
            end(["teachers-0"], phase="Failed", conditions=[{"type": "DisruptionTarget", "status": "True"}])
            for stems in (["teachers-0"], ["students-0", "students-1"], ["controls-0"], ["report"]):
                end(stems, phase="Succeeded")
            output = script.communicate(timeout=30)[0]
        finally:
            script.kill()
    assert (script.returncode, output.count(": Complete\n")) == (0, 4)
    assert [job["status"].get("failed", 0) for job in cluster.list("jobs", "zpdrl")] == [0] * 4
