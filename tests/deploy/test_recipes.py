"""The Kubernetes Jobs and the compose lab: valid by their schemas, and what they start makes one job of two nodes."""

import os
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.support import harness
from tests.support.fleets import fleet
from tests.support.harness import ROOT

COMPOSE = ROOT / "docker/compose.yaml"
PATH = os.pathsep.join([str(ROOT / "docker"), str(Path(sys.executable).parent), os.environ["PATH"]])
TINY = "checks:\n  - {name: tiny, test: all_reduce, size: 64, iters: 2, warmup: 0}\n"


def manifest(name="job"):
    return list(yaml.safe_load_all((ROOT / f"deploy/kubernetes/{name}.yaml").read_text()))


@pytest.mark.parametrize("version", ["1.29", "1.33"])
def test_the_manifests_fit_the_schema(version):
    for resource in (*manifest(), *manifest("guarded-job"), *manifest("fleet-cronjob")):
        assert kubernetes_validate.validate(resource, version, strict=True) == version
    _, job = manifest()
    job["spec"]["template"]["spec"]["subdomian"] = "ccbench"
    with pytest.raises(kubernetes_validate.ValidationError, match="subdomian"):
        kubernetes_validate.validate(job, version, strict=True)


def pod_environment(index, name="job"):
    """As the kubelet would fill it in."""
    fields = {"metadata.annotations['batch.kubernetes.io/job-completion-index']": index, "spec.nodeName": f"gpu{index}"}
    fields["metadata.labels['batch.kubernetes.io/controller-uid']"] = "5e1f"
    (container,) = manifest(name)[1]["spec"]["template"]["spec"]["containers"]
    return {e["name"]: e.get("value") or fields[e["valueFrom"]["fieldRef"]["fieldPath"]] for e in container["env"]}


@pytest.mark.parametrize("name", ["job", "guarded-job"])
def test_the_manifest_agrees_with_itself(name):
    service, job = manifest(name)
    pod, env = job["spec"]["template"], pod_environment(0, name)
    assert job["spec"]["completions"] == job["spec"]["parallelism"] == int(env["PET_NNODES"])
    assert pod["spec"]["subdomain"] == service["metadata"]["name"]
    assert env["PET_MASTER_ADDR"] == f"{job['metadata']['name']}-0.{service['metadata']['name']}"
    assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    assert list(pod["spec"]["containers"][0]["resources"]["limits"].values()) == [int(env["PET_NPROC_PER_NODE"])]


PIN = "import ctypes; raise SystemExit(ctypes.CDLL(None).mlock(ctypes.create_string_buffer(2**26), 2**26))"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to take a pod's user and capabilities")
def test_the_pods_user_and_capabilities_can_pin_memory_beyond_the_runtimes_limit(command):
    def pins(uid, capabilities):
        # A runtime sets no ambient capabilities, so only root keeps any through an exec.
        bounds = ",".join(["-all", *(f"+{name.lower()}" for name in capabilities)])
        limits = ["prlimit", "--memlock=65536", "setpriv", f"--reuid={uid}", f"--bounding-set={bounds}"]
        return command([*limits, "--no-new-privs", "/usr/bin/python3", "-c", PIN]).code == 0

    if not pins(0, ["IPC_LOCK"]):
        pytest.skip("needs CAP_IPC_LOCK and /usr/bin/python3")
    pod = manifest()[1]["spec"]["template"]["spec"]
    added = pod["containers"][0]["securityContext"]["capabilities"].get("add", [])
    assert pins(pod["securityContext"].get("runAsUser", 1000), added)
    assert not pins(1000, ["IPC_LOCK"]) and not pins(0, [])


def test_docker_lifts_the_limit_on_pinned_memory():
    services = yaml.safe_load(COMPOSE.read_text())["services"].values()
    assert [service.get("ulimits") for service in services] == [{"memlock": -1}] * 2


def test_the_compose_file_fits_the_schema(command, tmp_path):
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    (tmp_path / "typo.yaml").write_text(COMPOSE.read_text().replace("hostname:", "host_name:"))
    result = command([*check, COMPOSE, "typo.yaml"])
    assert result.code == 1 and "typo.yaml::" in result.out and COMPOSE.name not in result.out, result


def compose_environment(index):
    service = yaml.safe_load(COMPOSE.read_text())["services"][f"node{index}"]
    return service["environment"] | {"CCBENCH_HOST_NAME": service["hostname"], "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.lab
@pytest.mark.parametrize(
    ("environment_of", "hosts"),
    [(pod_environment, ["gpu0", "gpu1"]), (compose_environment, ["node0", "node1"])],
)
def test_two_containers_make_one_job(tmp_path, environment_of, hosts):
    (tmp_path / "tiny.yaml").write_text(TINY)
    here = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": harness.free_port(), "PET_NPROC_PER_NODE": 1}
    here |= {"PATH": PATH, "RESULTS": tmp_path}
    nodes = [
        subprocess.Popen(["run-suite", "tiny.yaml"], cwd=tmp_path, env=harness.environment(environment_of(n) | here))
        for n in range(2)
    ]
    try:
        assert [node.wait(180) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    (jsonl,), (page,), (_,) = (list(tmp_path.glob(f"tiny-*{end}")) for end in (".jsonl", ".html", "-checks.csv"))
    assert "2 ranks on 2 hosts" in jsonl.read_text() and all(host in page.read_text() for host in hosts)


@pytest.mark.lab
def test_two_pods_train_after_preflight(tmp_path):
    (container,) = manifest("guarded-job")[1]["spec"]["template"]["spec"]["containers"]
    here = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": harness.free_port(), "PET_NPROC_PER_NODE": 1}
    pods = []
    for index in range(2):
        env = pod_environment(index, "guarded-job") | here | {"PATH": PATH}
        argv = [word.replace("$(JOB_UID)", env["JOB_UID"]).replace("/results/", "") for word in container["args"]]
        argv[argv.index("train.py")] = ROOT / "examples/train_ddp.py"
        pods.append(
            subprocess.Popen(argv, cwd=tmp_path, env=harness.environment(env), stdout=subprocess.PIPE, text=True)
        )
    try:
        output = [pod.communicate(timeout=180)[0] for pod in pods]
    finally:
        for pod in pods:
            pod.terminate()
    assert [pod.returncode for pod in pods] == [0, 0] and "trained on 2 ranks" in output[0], output
    statuses = fleet(tmp_path / "preflight-5e1f.jsonl").hosts
    assert sorted(statuses) == ["gpu0", "gpu1"]


@pytest.mark.parametrize(("code", "wrote"), [(0, True), (4, True), (2, False)])
def test_run_suite_keeps_the_exit_code_and_writes_the_page_of_a_failure_too(command, tmp_path, code, wrote):
    accept = f'echo {{}} > "$4"; exit {code}' if wrote else f"exit {code}"
    (tmp_path / "ccbench").write_text(f'#!/bin/sh\nif [ $1 = report ]; then touch "$4"; else {accept}; fi\n')
    (tmp_path / "ccbench").chmod(0o755)
    result = command([ROOT / "docker/run-suite"], env={"PATH": f"{tmp_path}:{PATH}", "RESULTS": tmp_path})
    assert (result.code, len(list(tmp_path.glob("smoke-*.html")))) == (code, wrote)


def test_run_suite_refuses_a_folder_that_it_cannot_write(command):
    result = command([ROOT / "docker/run-suite"], env={"PATH": PATH, "RESULTS": "absent"})
    assert result.code == 2 and "cannot write to absent" in result.err and "--user" in result.err


def test_run_suite_passes_a_stop_on_and_still_writes_the_page(command, tmp_path):
    accept = "trap 'echo {} > \"$4\"; exit 3' TERM; kill -TERM $PPID; for _ in $(seq 100); do sleep 0.1; done"
    (tmp_path / "ccbench").write_text(f'#!/bin/sh\nif [ $1 = report ]; then touch "$4"; else sleep 1; {accept}; fi\n')
    (tmp_path / "ccbench").chmod(0o755)
    result = command([ROOT / "docker/run-suite"], env={"PATH": f"{tmp_path}:{PATH}", "RESULTS": tmp_path})
    assert (result.code, len(list(tmp_path.glob("smoke-*.html")))) == (3, 1), result
