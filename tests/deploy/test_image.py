"""Runs an image that `make image BUILDER="buildah bud"` has built: ccbench:cpu, or the one that IMAGE names."""

import json
import os
import shutil
import subprocess

import pytest
import yaml

from tests.support.harness import ROOT
from tests.support.manual import pages

pytestmark = pytest.mark.lab
IMAGE = os.environ.get("IMAGE", "ccbench:cpu")


def buildah(*arguments):
    return subprocess.run(["buildah", *arguments], capture_output=True, text=True, check=True).stdout.strip()


@pytest.fixture(scope="module")
def container():
    if not shutil.which("buildah") or subprocess.run(["buildah", "images", IMAGE], capture_output=True).returncode:
        pytest.skip(f'needs buildah and the image {IMAGE}: make image BUILDER="buildah bud"')
    name = buildah("from", "--pull-never", IMAGE)
    yield name
    buildah("rm", name)


@pytest.fixture
def results(tmp_path):
    (folder := tmp_path / "results").mkdir()
    folder.chmod(0o777)
    return folder


@pytest.fixture
def run(container, results):
    """The command line that runs something in the image. Chroot isolation also works inside a container."""
    start = ["buildah", "run", "--isolation", "chroot", "--volume", f"{results}:/results"]
    start += ["--hostname", "localhost"]  # unlike an engine, it puts no name of its own in /etc/hosts
    return lambda *argv, flags=(): [*start, *flags, container, "--", *argv]


def test_with_no_arguments_it_runs_the_smoke_suite_and_not_as_root(command, run, results):
    config = json.loads(buildah("inspect", "--type", "image", IMAGE))["OCIv1"]["config"]
    result = command(run(*(config.get("Entrypoint") or ()), *config["Cmd"]))
    assert result.code == 0 and result.out.splitlines()[-1].startswith("PASS: 2 of 2"), result
    files = {path.suffix: path for path in results.iterdir()}
    assert set(files) == {".csv", ".html", ".jsonl"} and {path.stat().st_uid for path in files.values()} == {1000}
    assert files[".csv"].read_text().count(",ok,") == 2 and "PASS" in files[".html"].read_text()


@pytest.mark.parametrize("flags", [(), ("--user", "4321:4321")])
@pytest.mark.parametrize(
    "line",
    [
        "HCCL_TEST=all_reduce torchrun --nproc-per-node 2 ccbench",
        "HCCL_TEST=all_reduce torchrun --nproc-per-node 2 -m ccbench",
        "mpirun --oversubscribe -np 2 ccbench --backend mpi --config configs/run/quick.yaml",
    ],
)
def test_the_launchers_work_as_typed_in_its_folder(command, run, line, flags):
    result = command(run("sh", "-c", line, flags=flags))
    assert result.code == 0 and result.out.splitlines()[-1].startswith("OK") and "2 ranks" in result.out, result


def test_it_runs_the_readmes_commands(command, run, results):
    shutil.copy(ROOT / "tests/support/manual/bin/srun", results)
    for block in pages.readme_commands():
        result = command(run("bash", "-ec", f"cd /results; PATH=$PATH:/results\n{block.script}"))
        assert result.code == 0, result
    assert "PASS" in (results / "accept.html").read_text()


def test_a_folder_that_is_roots_is_refused_with_the_fix(command, run, results):
    results.chmod(0o755)
    result = command(run("run-suite", flags=("--user", "4321")))
    assert result.code and "uid 4321 cannot write to /results" in result.err, result


def test_the_compose_labs_two_nodes(command, run, results):
    """Each service with its own command and variables, but on this host's loopback."""
    nodes = []
    for service in yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"].values():
        here = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": 28731, "GLOO_SOCKET_IFNAME": "lo"}
        here["CCBENCH_HOST_NAME"] = service["hostname"]
        variables = [f"{name}={value}" for name, value in (service["environment"] | here).items()]
        nodes.append(subprocess.Popen(run("env", *variables, service["command"][0], "smoke")))
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    (record,) = results.glob("*.jsonl")
    assert "4 ranks on 2 hosts" in record.read_text() and record.with_suffix(".html").exists()
