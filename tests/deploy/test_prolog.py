"""The health check's decisions: on the records of real ranks, then as a script among stand-ins for Slurm's commands."""

import fcntl
import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from deploy.slurm.health_check import FAULT, UndecidedError, fault_in
from tests.support.harness import ROOT

RECIPES = ROOT / "deploy/slurm"
CHECK = "name: quick, test: all_reduce, size: 64, iters: 2, warmup: 0"
SLOW = {"kind": "check", "check": "speed", "status": "slow", "reason": "min_busbw is missed\nby $(touch x) 1 row"}
PASS = {"kind": "outcome", "exit_code": 0}


@pytest.fixture
def records(job, tmp_path):
    def run(check=CHECK, top="", flags=(), **options):
        (tmp_path / "suite.yaml").write_text(f"{top}\nchecks:\n  - {{{check}}}\n")
        return job(["accept", "suite.yaml", "--jsonl", "run.jsonl", *flags], **options).records()

    return run


def test_a_pass_is_no_fault_but_must_be_whole(records):
    whole = records()
    assert fault_in(whole) == ""
    with pytest.raises(UndecidedError, match="no verdict"):
        fault_in(whole[:-1])


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ({"inject": "faults:flip:1"}, "quick: wrong data"),
        ({"check": f"{CHECK}, min_busbw: 400"}, "quick: min_busbw is missed"),
        ({"check": "name: links, links: {size: 64K, iters: 2, scaleup_bw: 400}"}, "slow"),
        ({"top": "min_ranks: 8"}, "quick: too few ranks: 2 of 8"),
        ({"inject": "accept_faults:lose_device:1"}, "has 8 ranks and 7 devices"),
        ({"inject": "faults:signal_at:1:SIGSEGV:worker:64"}, "its worker was killed by SIGSEGV"),
        ({"inject": "faults:hang_inside:1:64", "flags": ["--timeout", 3]}, "no progress for 3 s"),
        ({"inject": "faults:fail:CUDA error; uncorrectable ECC error encountered"}, "uncorrectable ECC"),
    ],
)
def test_a_fault_gives_its_reason(records, how, reason):
    assert reason in fault_in(records(**how))


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ({"check": CHECK.replace("64", "64000G")}, "fits"),  # a slip, or memory that something else holds
        ({"check": f"{CHECK}, dtype: uint64"}, "unsupported"),
        ({"top": "device_name: H10O\nmin_ranks: 8", "check": f"{CHECK}, min_busbw: 400"}, "the suite is for H10O"),
        ({"check": f"{CHECK}, duration: 600", "flags": ["--deadline", 3]}, "the deadline"),
        ({"inject": "faults:open_slowly:all", "flags": ["--timeout", 3]}, "joining the job"),  # as cold GPUs do
        ({"inject": "faults:connect_slowly", "flags": ["--timeout", 3]}, "connecting"),
        ({"inject": "faults:fail:NCCL error, invalid usage"}, "invalid usage"),  # as for a misspelt NCCL_ALGO
        ({"inject": "faults:fail:CUDA error; out of memory"}, "out of memory"),
        ({"inject": "faults:fail:CUDA error; all CUDA-capable devices are busy or unavailable"}, "busy"),
    ],
)
def test_what_a_healthy_node_can_fail_is_no_fault(records, how, reason):
    with pytest.raises(UndecidedError, match=reason):
        fault_in(records(**how))


def test_an_inconclusive_check_is_no_fault_whatever_its_cause():
    unsure = SLOW | {"status": "inconclusive", "causes": "limit"}
    with pytest.raises(UndecidedError, match="speed"):
        fault_in([unsure, PASS | {"exit_code": 5}])
    assert fault_in([unsure, SLOW | {"check": "other"}]).startswith("other")


def leaving(*records):
    """A ccbench that writes these records."""
    lines = "\n".join(map(json.dumps, records))
    return f"env > env; cat > \"$4\" <<'END'\n{lines}\nEND"


@pytest.fixture
def node(tmp_path, command):
    """node(name=script...) puts these commands alone on PATH, and runs the prolog. It returns the code and the log."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "python3").symlink_to(sys.executable)
    for name in ("cat", "dirname", "env", "sleep"):
        (folder / name).symlink_to(shutil.which(name))
    shutil.copy(RECIPES / "health_check.py", tmp_path)

    def run(suite="smoke", flags="", **scripts):
        for name, script in ({"squeue": "echo 7", "scontrol": 'printf "%s\\n" "$@" > drained'} | scripts).items():
            if script is not None:
                (folder / name.replace("_", "-")).write_text(f"#!/bin/sh\n{script}\n")
                (folder / name.replace("_", "-")).chmod(0o755)
        prolog = (RECIPES / "prolog.sh").read_text().replace("--log", f"{flags} --log")
        for name, value in {"SUITE": suite, "LOG": tmp_path / "log", "PATH": folder}.items():
            prolog = re.sub(rf"\b{name}=\S+", f"{name}='{value}'", prolog, count=1)
        (tmp_path / "prolog.sh").write_text(prolog)
        env = {"SLURMD_NODENAME": "gpu03", "SLURM_JOB_ID": 7, "CUDA_VISIBLE_DEVICES": 2}
        result = command(["/bin/sh", "prolog.sh"], env=env, timeout=60)
        assert not result.left and (tmp_path / "drained").exists() == ("DRAINED" in result.out), result
        return result.code, result.out

    return run


def test_the_script_drains_with_the_reason_as_text(node, tmp_path):
    code, said = node(ccbench=leaving(SLOW))
    reason = "Reason=ccbench: speed: min_busbw is missed by $(touch x) 1 row"
    assert (tmp_path / "drained").read_text().splitlines() == ["update", "NodeName=gpu03", "State=DRAIN", reason]
    assert code == 1 and "gpu03 job 7: DRAINED" in said and (tmp_path / "log").read_text() == said
    assert f"-ne {FAULT} " in (RECIPES / "prolog.sh").read_text()


def test_the_script_checks_the_whole_node(node, tmp_path):
    code, said = node(ccbench=leaving(PASS), nvidia_smi="true")
    assert code == 0 and said.endswith(": passed\n")
    assert "CUDA_VISIBLE_DEVICES" not in (tmp_path / "env").read_text()


def test_never_for_devices_that_are_slow_to_be_counted(node):
    slow = "echo 'ccbench: torch did not count the devices in 20 s; the driver may be hung' >&2; exit 3"
    code, said = node(ccbench=slow)
    assert code == 0 and "not judged" in said and "the driver may be hung" in said


@pytest.mark.parametrize(
    ("suite", "logged"),
    [
        ("checks:\n  - {test: all_reduce, min_bussbw: 400}", "did you mean min_busbw"),
        ("checks: [", "suite.yaml"),
        (None, "suite.yaml"),
    ],
)
def test_never_for_a_typo_in_the_suite(node, tmp_path, suite, logged):
    if suite:
        (tmp_path / "suite.yaml").write_text(suite)
    code, said = node("suite.yaml", ccbench=f'exec "{Path(sys.executable)}" -m ccbench "$@"')
    assert code == 0 and "not judged" in said and logged in said


@pytest.mark.parametrize(
    ("scripts", "logged"),
    [
        ({"squeue": "echo 7; echo 5"}, "in use by job 5"),
        ({"squeue": "echo 7; [ ! -e env ] || echo 8"}, "in use by job 8"),  # it came during the check
        ({"nvidia_smi": "echo 4242"}, "a GPU is held by process 4242"),
        ({"squeue": "echo no controller; exit 1"}, "cannot tell whether the node is idle"),
        ({"ccbench": None}, "No such file"),
        ({"ccbench": "echo Traceback; echo 'ImportError: no typer'; exit 1"}, "ImportError: no typer"),
    ],
)
def test_never_for_a_gpu_in_use_or_a_broken_installation(node, scripts, logged):
    code, said = node(**{"ccbench": leaving(SLOW)} | scripts)
    assert code == 0 and "not judged" in said and logged in said


def test_never_for_a_crash_of_the_check_itself(node, tmp_path):
    (tmp_path / "health_check.py").write_text("raise RuntimeError")
    assert node() == (0, "")


@pytest.mark.parametrize("stuck", ["ccbench", "squeue"])
def test_it_ends_though_a_command_never_does(node, stuck):
    code, said = node(flags="--within 3", **{stuck: "trap '' TERM; sleep 600 & sleep 600"})
    assert code == 0 and "did not end" in said


def test_a_second_job_waits_for_the_first_ones_check_but_not_for_ever(node, tmp_path):
    with (tmp_path / "log").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        code, said = node(flags="--within 0.5", ccbench=leaving(SLOW))
    assert code == 0 and "another check was running" in said and not (tmp_path / "env").exists()
