"""srun, sbatch and the recipes in deploy/slurm, on a real Slurm."""

import json
import re
import shutil
import sys
import time
from functools import partial

import pytest

from tests.support import slurm_lab
from tests.support.harness import FILES, ROOT, wait_until
from tests.support.sweeps import QUICK, assert_checked

pytestmark = pytest.mark.lab
RECIPES = ROOT / "deploy/slurm"
SMALL = ["--size", "1K", *QUICK]
TWO_RANKS = ["--ntasks-per-node", 2]  # the node has three GPUs, and CPUs for only two ranks
TOO_SLOW = "checks:\n  - {name: speed, test: all_reduce, size: 1K, iters: 2, min_busbw: 400}\n"


@pytest.fixture(scope="module")
def cluster():
    with slurm_lab.cluster() as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.reset()


@pytest.fixture
def on_slurm(slurm, command):
    return lambda *argv, **options: command(slurm.inside(*argv), **options)


@pytest.fixture
def sbatch(slurm, tmp_path):
    return partial(slurm.submit, tmp_path)


def launched(result):
    (run,) = result.records("run")
    return run["launcher"], run["nranks"]


@pytest.mark.parametrize("nranks", [1, 2, 3, 4])
def test_srun_gives_a_checked_table(on_slurm, nranks):
    result = on_slurm("srun", "--overcommit", "-n", nranks, "ccbench", "all", "--size", "48,64K", *QUICK)
    assert_checked(result, nranks)
    assert launched(result) == ("srun", nranks)
    assert result.out.count("# ccbench run") == 1


@pytest.mark.parametrize(("plugin", "backend"), [("pmi2", "gloo"), ("pmix", "mpi")])
def test_srun_with_an_mpi_plugin(on_slurm, plugin, backend):
    result = on_slurm("srun", f"--mpi={plugin}", "-n", 2, "ccbench", "--backend", backend, *SMALL)
    if "can not load PMIx library" in result.err:
        pytest.skip("Slurm's pmix plugin needs libpmix-dev")
    assert_checked(result, 2, ["all_reduce"])
    assert launched(result) == ("srun", 2)


def test_mpi_that_srun_has_not_connected_is_no_job_of_one_rank(on_slurm):
    result = on_slurm("srun", "--mpi=none", "-n", 2, "ccbench", "--backend", "mpi", *SMALL)
    assert result.code in (2, 3) and "OK:" not in result.out, result


def test_inside_sbatch_with_no_srun(sbatch):
    line = " ".join(map(str, ["ccbench", *SMALL]))
    result = sbatch("--overcommit", "-n", 3, "--wrap", line)
    assert_checked(result, 2, ["all_reduce"])
    assert launched(result) == ("local", 2)


def test_inside_salloc_with_no_srun(on_slurm):
    result = on_slurm("salloc", "--overcommit", "-n", 3, "ccbench", *SMALL)
    assert_checked(result, 2, ["all_reduce"])
    assert launched(result) == ("local", 2)


def test_torchrun_under_srun(on_slurm):
    result = on_slurm("srun", "-n", 1, "torchrun", "--standalone", "--nproc-per-node", 3, "-m", "ccbench", *SMALL)
    assert_checked(result, 3, ["all_reduce"])
    assert launched(result) == ("torchrun", 3)


def test_bad_input_under_srun_is_said_once(on_slurm):
    result = on_slurm("srun", "-n", 2, "ccbench", "--dtype", "flaot", *FILES)
    assert result.code == 2 and result.err.count("flaot") == 1, result


def kept(folder):
    (results,) = (path for path in folder.glob("ccbench-*") if path.is_dir())
    return {path.name: path.read_text() for path in results.iterdir()}


@pytest.mark.parametrize(
    ("flags", "nranks"), [(["--overcommit", "--nodes", 1, "--gpus-per-node", 3], 3), (TWO_RANKS, 2)]
)
def test_the_sbatch_script_keeps_the_results(sbatch, flags, nranks):
    result = sbatch(*flags, RECIPES / "accept.sbatch", "smoke", "--label", "new rack")
    assert result.code == 0, result
    assert result.out.splitlines()[-1].startswith(f"PASS: 2 of 2 checks passed; {nranks} ranks")
    files = kept(result.folder)
    assert set(files) == {"run.jsonl", "checks.csv", "junit.xml", "bad-hosts", "report.html"}
    assert files["bad-hosts"] == "" and "new rack" in files["checks.csv"] and "PASS" in files["report.html"]


@pytest.mark.parametrize(("inject", "code"), [("faults:flip:1", 4), ("faults:signal_at:1:SIGKILL:worker:4096", 3)])
def test_the_sbatch_script_keeps_a_failure_and_its_code(sbatch, inject, code):
    result = sbatch(*TWO_RANKS, RECIPES / "accept.sbatch", inject=inject)
    files = kept(result.folder)
    assert result.code == json.loads(files["run.jsonl"].splitlines()[-1])["exit_code"] == code
    assert files["bad-hosts"] == "node0\n" and "report.html" in files


def test_the_sbatch_script_shows_each_rank_its_neighbours_gpus(sbatch, tmp_path):
    """Slurm binds each task to its own under --gpus-per-task, and NCCL then cannot open the others."""
    (tmp_path / "ccbench").write_text('#!/bin/sh\necho "sees ${CUDA_VISIBLE_DEVICES-all}"\n')
    (tmp_path / "ccbench").chmod(0o755)
    script = f"PATH={tmp_path}:$PATH {RECIPES / 'accept.sbatch'}"
    result = sbatch(*TWO_RANKS, "--nodes", 1, "--gpus-per-task", 1, "--wrap", script)
    assert re.findall("sees (.*)", result.out) in (["all"] * 2, ["0,1"] * 2), result


def test_a_cancelled_job_leaves_its_page(slurm, tmp_path):
    (tmp_path / "soak.yaml").write_text("checks:\n  - {name: soak, test: all_reduce, size: 1K, duration: 300}\n")
    job = slurm.ask("sbatch", "--parsable", "--chdir", tmp_path, *TWO_RANKS, RECIPES / "accept.sbatch", "soak.yaml")
    record = tmp_path / f"ccbench-{job}/run.jsonl"
    wait_until(lambda: record.exists() and '"sweep"' in record.read_text(), "no row came")
    slurm.reset()
    files = kept(tmp_path)
    assert json.loads(files["run.jsonl"].splitlines()[-1])["exit_code"] == 3 and "report.html" in files


@pytest.fixture
def prolog(slurm, tmp_path):
    """Installs the prolog for a suite as the manual says to, and returns its log."""

    def install(suite):
        if "\n" in suite:
            (tmp_path / "suite.yaml").write_text(suite)
            suite = tmp_path / "suite.yaml"
        script = (RECIPES / "prolog.sh").read_text()
        for name, value in {"SUITE": suite, "LOG": tmp_path / "log", "PATH": slurm_lab.PATH}.items():
            script = re.sub(rf"\b{name}=\S+", f"{name}='{value}'", script, count=1)
        shutil.copy(RECIPES / "health_check.py", slurm.home)
        slurm.set_prolog(script)
        return tmp_path / "log"

    return install


@pytest.mark.parametrize(
    ("suite", "logged"), [("smoke", "passed"), (TOO_SLOW.replace("busbw", "bussbw"), "did you mean min_busbw")]
)
def test_the_prolog_lets_a_job_run_on_a_healthy_node(on_slurm, slurm, prolog, suite, logged):
    log = prolog(suite)
    result = on_slurm("srun", "echo", "ran")
    assert (result.code, result.out) == (0, "ran\n") and logged in log.read_text()
    wait_until(lambda: slurm.state() == "idle", "the node was drained")


def test_the_prolog_drains_with_the_reason_and_the_job_waits(slurm, prolog, tmp_path):
    log = prolog(TOO_SLOW)
    job = slurm.ask("sbatch", "--parsable", "--chdir", tmp_path, "--wrap", "touch ran")
    wait_until(lambda: slurm.state() == "drained", "the node was not drained")
    assert slurm.ask("sinfo", "--noheader", "--format", "%E").startswith("ccbench: speed: min_busbw is missed")
    assert slurm.ask("squeue", "--noheader", "--jobs", job, "--format", "%T") == "PENDING"
    assert "DRAINED" in log.read_text() and not (tmp_path / "ran").exists()


def test_the_prolog_leaves_a_node_with_another_job_alone(on_slurm, slurm, prolog, tmp_path):
    other = slurm.ask("sbatch", "--parsable", "--chdir", "/", "--output", tmp_path / "up", "--wrap", "sleep 300")
    wait_until((tmp_path / "up").exists, "the other job did not start")
    log = prolog(TOO_SLOW)
    assert on_slurm("srun", "-n", 1, "echo", "ran").out == "ran\n"
    assert f"not judged: in use by job {other}" in log.read_text() and "drain" not in slurm.state()


def test_the_prolog_ends_within_a_minute_on_a_suite_that_takes_ten(on_slurm, slurm, prolog):
    log = prolog("checks:\n  - {name: soak, test: all_reduce, size: 1K, duration: 600}\n")
    began = time.time()
    result = on_slurm("srun", "echo", "ran")
    assert result.out == "ran\n", (result, log.read_text())
    assert log.stat().st_mtime - began < 60
    assert "not judged: soak: the deadline" in log.read_text() and "drain" not in slurm.state()


def test_a_ddp_script_trains_after_preflight(sbatch, tmp_path):
    result = sbatch(*TWO_RANKS, RECIPES / "guarded-job.sbatch", sys.executable, ROOT / "examples/train_ddp.py")
    (log,), (results,) = tmp_path.glob("slurm-*.out"), (tmp_path / "ccbench-results").iterdir()
    assert result.code == 0 and "trained on 2 ranks" in log.read_text() and '"preflight"' in results.read_text(), result


def test_next_groups_tests_an_untested_node(on_slurm, tmp_path):
    (tmp_path / "hosts.txt").write_text(on_slurm("sinfo", "-h", "-o", "%N").out)
    env = {"ROUNDS": 1, "SIZE": "64K", "SBATCH_GPUS_PER_NODE": 2, "SLURM_OVERCOMMIT": 1}
    result = on_slurm(RECIPES / "next-groups.sh", "results", 1, "--inventory", "hosts.txt", env=env, timeout=240)
    (results,), (log,) = (tmp_path / "results").iterdir(), (tmp_path / "ccbench-logs").iterdir()
    assert json.loads(results.read_text().splitlines()[-1])["exit_code"] == 0, log.read_text()
    assert result.code == 5 and "no equal run on other hosts" in result.out, result  # the lab has one node
