"""The capture of NCCL's log in a launch: the path, what is passed on, and --explain."""

import pytest

from ccbench.job.library_log import AskedLogging
from tests.support.path_faults import MEMLOCK
from tests.support.sweeps import QUICK

SWEEP = ["--size", "1K,128K", *QUICK]
HEALTHY = "path_faults:take:NET/IB/0/GDRDMA"


def findings(result):
    return [finding for finding in result.records("finding") if finding["topic"] == "path"]


@pytest.mark.parametrize(
    ("given", "logs_calls", "level", "subsystems"),
    [
        ({}, False, "INFO", "INIT,BOOTSTRAP,ENV"),
        ({"NCCL_DEBUG": "warn", "NCCL_DEBUG_SUBSYS": "ALL"}, False, "INFO", "INIT,BOOTSTRAP,ENV"),
        ({"NCCL_DEBUG": "trace", "NCCL_DEBUG_SUBSYS": "coll"}, True, "TRACE", "INIT,TUNING,COLL"),
        ({"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "^INIT,COLL,TUNING"}, False, "INFO", "^COLL,TUNING"),
    ],
)
def test_no_call_is_logged_unless_that_was_asked_for(given, logs_calls, level, subsystems):
    assert AskedLogging.of(given).variables(logs_calls) == {"NCCL_DEBUG": level, "NCCL_DEBUG_SUBSYS": subsystems}


def test_a_healthy_path_is_stated_and_its_log_stays_out_of_sight(job):
    result = job(SWEEP, hosts="ab", inject=HEALTHY)
    assert result.code == 0 and "NCCL" not in result.err and not findings(result), result
    assert "# path: network IB; NICs mlx5_0; GPUDirect on; no NVLS\n" in result.out
    assert {(row["network"], row["gpudirect"], row["nvls"]) for row in result.rows} == {("IB", "yes", "no")}
    assert not any("DEBUG" in name for name in result.records("run")[0]["tuning"])


@pytest.mark.parametrize("command", [SWEEP, ["links", "--size", "64K", "-n", 2, *QUICK[4:]]])
def test_the_host_without_gpudirect_is_named_once(job, command):
    result = job(command, nranks=3, hosts="abc", inject=f"{HEALTHY}:1:NET/IB/0")
    ((finding),) = findings(result)
    assert (finding["hosts"], finding["cause"], finding["exit_code"]) == (["b"], "no_gpudirect", 0)
    assert "GPUDirect on, but GPUDirect off for b" in result.out and "nvidia-peermem" in result.out, result
    assert "--exclude=b" not in result.out or any(each["exit_code"] for each in result.records("finding"))


@pytest.mark.parametrize(("ports", "causes"), [("ports", ["sockets"]), ("none", [])])
def test_sockets_fail_a_run_only_beside_rdma_ports(job, ports, causes):
    result = job(SWEEP, hosts="ab", inject=f"path_faults:take:NET/Socket/0:-1::{ports}")
    assert result.code == len(causes) and [f["cause"] for f in findings(result) if f["cause"]] == causes, result
    assert not any(finding["hosts"] for finding in findings(result))
    assert ("mlx5_0:1, give" in result.out and '"NET/IB : No device found."' in result.out) == bool(causes)


@pytest.mark.parametrize("asked", [{"NCCL_IB_DISABLE": "1"}, {"NCCL_NET": "Socket"}])
def test_sockets_that_were_asked_for_fail_nothing(job, asked):
    assert job(SWEEP, hosts="ab", env=asked, inject="path_faults:take:NET/Socket/0:-1::ports").code == 0


def test_the_user_s_logging_reaches_stderr_or_the_file_that_was_named(job, tmp_path):
    asked = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "COLL"}
    each = {rank: asked | {"NCCL_DEBUG_FILE": file} for rank, file in enumerate(["/dev/stdout", "nccl.%p.log"])}
    each[2] = {"NCCL_DEBUG": "VERSION"}
    result = job([*SWEEP, "--explain"], nranks=3, hosts="abc", each=each, inject=HEALTHY)
    pid = result.records("run")[0]["ranks"][1]["pid"]
    assert f"b:{pid}:1 [0] NCCL INFO all_reduce: opCount" in (tmp_path / f"nccl.{pid}.log").read_text()
    assert {line.partition(":")[0] for line in result.err.splitlines()} == {"a", "NCCL version 2.28.9+cuda13.0"}
    assert "opCount" in result.err and "path: network IB" in result.out


def test_an_error_gets_its_cause_and_fix_from_the_log(job):
    result = job(SWEEP, hosts="ab", inject="path_faults:warn_and:fail:1")
    (failure,) = [finding for finding in result.records("finding") if finding["topic"] == "failure"]
    assert result.code == 3 and failure["hosts"] == ["b"], result
    assert MEMLOCK in failure["text"] and "ulimit -l" in failure["text"]


def test_a_crash_loses_no_warning(job):
    result = job(SWEEP, inject="path_faults:warn_and:crash:1")
    assert result.code == 3 and f"NCCL WARN {MEMLOCK}\nits second line\n" in result.err, result


def test_explain_takes_each_row_s_own_choice_from_a_pass_that_is_not_timed(job, tmp_path):
    arguments = ["all_reduce,all_to_all", *SWEEP, "--explain", "--group", "1-2", "--log-dir", "logs"]
    result = job(arguments, nranks=3, inject=HEALTHY)
    chosen = [(row["algorithm"], row["protocol"], row["channels"]) for row in result.rows]
    assert chosen == [("TREE", "LL", "1"), ("RING", "SIMPLE", "4"), ("", "", ""), ("", "", "")], result
    assert "SIMPLE" in result.out and "2 of 4 rows are not explained" in result.out and "ranks:1-2" in result.out
    timed_pid = result.records("run")[0]["ranks"][1]["pid"]
    calls = [line for line in (tmp_path / "logs/rank1.log").read_text().splitlines() if "Bytes ->" in line]
    assert calls and not any(f":{timed_pid}:" in line for line in calls)


@pytest.mark.parametrize("flag", ["-U", "-A"])
def test_the_drop_ins_print_the_choice_and_still_read_back(job, read, flag):
    result = job(["all_reduce_perf", "-b", "128K", "-e", "128K", "-n", 2, flag, 1, "--backend", "gloo"], inject=HEALTHY)
    (line,) = [line for line in result.out.splitlines() if not line.startswith("#")]
    assert line.split()[-3:] == ["RING", "SIMPLE", "4"] and "algo     proto   nchannels" in result.out, result
    (stored,) = read(result.out.splitlines())
    assert stored.complete and stored.rows[0].size_bytes == 2**17
