"""A run that breaks ends, names its culprit, keeps its rows and leaves no process."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from fnmatch import fnmatchcase

import psutil
import pytest

from ccbench.core.statement import Statement
from tests.support.harness import CCBENCH, FILES, MPIRUN, TORCHRUN, environment
from tests.support.sweeps import QUICK

TIMEOUT_S = 4
TWO_ROWS = ["--size", "1K,2K", "--timeout", TIMEOUT_S, *QUICK]
HOSTS = ["n0", "n1", "n2", "n3"]
FATES = {"SIGKILL": "died", "SIGSTOP": "fell silent"}


def reports(result):
    """Each as one sentence."""
    assert "Traceback" not in result.err or "torch/distributed" in result.err, result
    found = re.findall(r"^(ccbench: .*)(?:\n  evidence: (.*))?(?:\n  to do: +(.*))?", result.err, re.M)
    return [Statement(*parts).sentence for parts in found]


def assert_broke(result, said, ranks, rows=1):
    assert result.code == 3 and not result.left, result
    (report,) = reports(result)
    assert fnmatchcase(report, f"*{said}*"), report
    assert [row["status"] for row in result.rows] == ["ok"] * rows
    outcome = result.records()[-1]
    assert [outcome[key] for key in ("kind", "exit_code", "complete", "ranks")] == ["outcome", 3, False, ranks]
    assert result.out.splitlines()[-1] == outcome["text"]
    (failure,) = (finding for finding in result.records("finding") if finding["topic"] == "failure")
    assert f"  evidence: {failure['evidence']}\n" in result.err and "  to do: " in result.err


@pytest.mark.parametrize(
    ("fault", "said", "ranks"),
    [
        ("signal_at:2:SIGKILL:worker:2048", "rank 2 on n2 (cpu) died while *: its worker was killed by SIGKILL", [2]),
        ("signal_at:0:SIGSEGV:worker:2048", "rank 0 on n0 (cpu) died while *: its worker was killed by SIGSEGV", [0]),
        ("signal_at:0:SIGSTOP:worker:2048", "rank 0 on n0 (cpu) fell silent while *its worker was stopped", [0]),
        ("raise_at:1:2048", "rank 1 on n1 (cpu) failed while warming up all_reduce float sum 2K", [1]),
        ("signal_at:3:SIGTERM:supervisor:2048", "rank 3 on n3 (cpu) was interrupted by SIGTERM", [3]),
        ("hang_inside:2:2048", "all 4 ranks are alive and stuck warming up all_reduce float sum 2K", []),
    ],
)
def test_the_report_names_the_culprit(job, fault, said, ranks):
    result = job(TWO_ROWS, 4, inject=f"faults:{fault}", hosts=HOSTS)
    assert_broke(result, said, ranks)
    assert ("other rank" if ranks else "ccbench links") in result.err


@pytest.mark.parametrize("rank", [0, 2])
def test_a_worker_that_is_slow_to_die_is_named_and_not_the_peers_that_lose_it(job, rank):
    result = job(TWO_ROWS, 4, inject=f"faults:die_slowly:{rank}:2048:3", hosts=HOSTS)
    assert_broke(result, f"rank {rank} on n{rank} (cpu) died while *: its worker was killed by SIGKILL", [rank])


@pytest.mark.parametrize("backend", ["gloo", "mpi"])
def test_a_run_ends_though_its_worker_can_never_be_reaped(ccbench, backend):
    arguments = "--backend", backend, "--nranks", 1, "--size", "1K,2K", *QUICK
    result = ccbench(*arguments, inject="faults:die_slowly:0:2048:600", timeout=120)
    assert result.code == 3 and "killed by SIGKILL" in result.err, result


def test_a_rank_that_is_behind(job):
    result = job(TWO_ROWS, 4, inject="faults:hang_between:1", hosts=HOSTS)
    assert_broke(result, "rank 1 on n1 (cpu) is behind", [1], rows=0)


def test_a_hang_at_shutdown(job):
    result = job(TWO_ROWS, 3, inject="faults:hang_at_shutdown:1", hosts=HOSTS)
    assert_broke(result, "rank 1 on n1 (cpu) is behind, shutting down", [1], rows=2)


@pytest.mark.parametrize("name", FATES)
@pytest.mark.parametrize("rank", [0, 2])
def test_a_whole_rank_lost_under_plain_variables(job, rank, name):
    hosts = ["a", "a", "b", "b"]
    result = job(TWO_ROWS, 4, inject=f"faults:signal_at:{rank}:{name}:whole:2048", stuck=[rank], hosts=hosts)
    assert result.code == 3 and len(result.left) == (2 if name == "SIGSTOP" else 0), result
    assert len(reports(result)) == (1 if rank else 2)  # without rank 0, a line from each host
    assert all(f"rank {rank} on {hosts[rank]}" in line and FATES[name] in line for line in reports(result))
    assert [row["status"] for row in result.rows] == ["ok"]
    kinds = [record["kind"] for record in result.records() if record["kind"] != "metric"]
    assert kinds[-1] == ("outcome" if rank else "sweep")


@pytest.mark.parametrize(("rank", "said"), [(0, "all 4 ranks were started"), (2, "only 3 of 4 ranks joined")])
def test_a_rank_that_never_starts(job, rank, said):
    result = job(TWO_ROWS, 4, absent=[rank])
    assert result.code == 3 and not result.left
    (report,) = reports(result)
    assert f"rank {rank} never joined" in report and said in report


LAUNCHES = {
    "local": [*CCBENCH, "--nranks", 4],
    "torchrun": [*TORCHRUN, 4, "-m", "ccbench"],
    "mpirun": [*MPIRUN, 4, *CCBENCH],
}
LAUNCHES["mpi"] = [*LAUNCHES["mpirun"], "--backend", "mpi"]
ALWAYS = {("local", 0, "SIGSTOP"), ("torchrun", 2, "SIGKILL"), ("mpirun", 0, "SIGKILL")}


@pytest.mark.parametrize(
    ("launch", "rank", "name"),
    [
        pytest.param(launch, rank, name, marks=() if (launch, rank, name) in ALWAYS else pytest.mark.lab)
        for launch in LAUNCHES
        for rank in (0, 2)
        for name in (*FATES, "never")
    ],
)
def test_a_whole_rank_lost_under_each_launcher(command, launch, rank, name):
    fault = f"never_start:{rank}" if name == "never" else f"signal_at:{rank}:{name}:whole:2048"
    result = command([*LAUNCHES[launch], "--size", "1K,2K", "--timeout", 8, *QUICK], inject=f"faults:{fault}")
    assert result.code not in (0, None) and not result.left, result
    # mpirun wakes a stopped rank 0 to end it, and it then speaks too.
    assert len(reports(result)) == 1 or (launch.startswith("mpi") and (rank, name) == (0, "SIGSTOP"))
    for report in reports(result):
        assert f"rank {rank} " in report and FATES.get(name, "never joined") in report
    if name != "never":
        assert [row["status"] for row in result.rows] == ["ok"]
        assert result.records()[2]["kind"] == "sweep"
    if launch == "local":
        assert result.code == 3


def test_a_rank_0_that_is_woken_blames_nobody_else(job):
    result = job(TWO_ROWS, 3, inject="faults:freeze_rank_0:2048:9", hosts=HOSTS)
    assert result.code == 3 and result.records()[-1]["hosts"] == ["n0"]
    assert all("rank 0 on n0" in report and "fell silent" in report for report in reports(result))


@pytest.mark.lab
def test_a_rank_missing_from_mpis_start_up_gives_no_false_name(command):
    elsewhere = ["env", "OMPI_COMM_WORLD_LOCAL_SIZE=1"]
    result = command([*MPIRUN, 3, *elsewhere, *CCBENCH, *TWO_ROWS], inject="faults:never_start:2")
    assert result.code == 3 and not result.records()[-1]["ranks"]
    assert all("never joined MPI's start-up" in report for report in reports(result))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_rows_survive_a_signal(tmp_path, number):
    argv = [*CCBENCH, "--size", "1K,2K", "--duration", "5m", *map(str, QUICK)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=tmp_path, env=environment(), start_new_session=True, **pipes) as process:
        next(line for line in process.stdout if " 2048 " in line)
        family = psutil.Process(process.pid).children(recursive=True)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # Ctrl-C reaches the whole group
        out, err = process.communicate(timeout=60)
    assert process.returncode == (-number if number == signal.SIGKILL else 3)
    assert len(family) == 4 and all(p.status() == "zombie" for p in psutil.wait_procs(family, timeout=10)[1])
    assert err.count("interrupted") == 1 and out.splitlines()[-1].startswith("BROKE")
    lines = (tmp_path / "rows.csv").read_text().splitlines()
    records = [json.loads(line) for line in (tmp_path / "run.jsonl").read_text().splitlines()]
    assert len(lines) - 1 == records[-1]["rows"] >= 2 and len({line.count(",") for line in lines}) == 1


def test_the_timeout_bounds_silence_and_the_deadline_the_run(job):
    result = job(["--size", 8, "--duration", "5m", "--timeout", 3, "--deadline", 10, *QUICK])
    assert result.code == 3 and not result.left
    assert "the deadline of 10 s passed" in reports(result)[0]


def test_a_slow_start_is_no_hang(job):
    assert job(["--size", 8, "--timeout", 3, *QUICK], inject="faults:load_slowly:1:7").code == 0


def test_ranks_that_disagree_are_refused(job):
    result = job(QUICK, 3, hosts=HOSTS, each={2: {"CCBENCH_DTYPE": "half"}})
    assert (result.code, result.out) == (2, "")
    assert "dtype is float on ranks 0-1 on n0, n1 but half on rank 2 on n2" in result.err


def test_two_processes_with_one_rank_are_refused(job):
    result = job(TWO_ROWS, 3, each={2: {"RANK": 1}})
    assert result.code == 2 and "are both rank 1" in result.err


def test_a_taken_port(job):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        result = job(TWO_ROWS, env={"MASTER_PORT": squatter.getsockname()[1]})
    assert result.codes == [2, 3]
    assert "is taken; set MASTER_PORT" in result.err and "does not answer as ccbench" in result.err


def test_a_master_whose_name_does_not_resolve(job):
    result = job(TWO_ROWS, absent=[0], env={"MASTER_ADDR": "x" * 60 + ".." + "invalid"})
    assert result.code == 3 and "does not resolve; check MASTER_ADDR" in reports(result)[0]


def test_a_full_disk(job):
    result = job(["--duration", "5m", "--size", 8, "-n", 1, "--csv", "/dev/full", "--jsonl", "run.jsonl"])
    assert result.code == 3 and not result.left
    assert reports(result) == ["ccbench: cannot write to /dev/full: No space left on device; the rows so far are kept"]
    assert result.records()[-1]["exit_code"] == 3


def test_a_closed_pipe(command):
    ours = " ".join([*CCBENCH, "--nranks 1 -b 8 -e 8M -i 400 -n 1 --csv rows.csv"])
    result = command(["bash", "-c", f"set -o pipefail; {ours} | head -12"])
    assert result.code == 3 and not result.left
    assert reports(result) == ["ccbench: cannot write to standard output: Broken pipe"] and result.rows


@pytest.mark.lab
@pytest.mark.parametrize("host", [0, 2])
def test_a_cut_link_names_its_host(netlab, host):
    began = time.monotonic()
    result = netlab(["--cut", f"{host}=25"], ["--size", "1M", "--duration", "5m", "--timeout", 8, *FILES])
    print(f"ended {time.monotonic() - began - 25:.1f} s after the cut", result.err)
    assert result.code == 3 and not result.left
    assert result.records()[-1]["hosts"] == [f"node{host}"] and result.rows


@pytest.mark.lab
def test_an_unreachable_master(netlab):
    result = netlab(["--hosts", 2, "--cut", "0=0"], ["--timeout", 5])
    assert result.code == 3 and "rank 0 is unreachable at" in result.err and "rank 1 never joined" in result.err
