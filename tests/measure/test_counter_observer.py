"""Counters that rise in real runs, and the same verdict from every kind of file."""

import pytest

from tests.support.harness import FILES
from tests.support.host_trees import small_host
from tests.support.scans import excluded, named

HOSTS = ["a", "b", "c"]
SWEEP = ["--size", "4K,8K,16K", "-n", 2]


@pytest.fixture(autouse=True)
def trees(tmp_path):
    for host in HOSTS:
        small_host(tmp_path / host)


def judged_everywhere(ccbench, tmp_path, suite):
    (tmp_path / "suite.yaml").write_text(suite)
    return [ccbench("accept", "suite.yaml", "--results", name, "--exclude-file", "bad") for name in FILES[1::2]]


def test_a_rise_during_a_scan_is_named_with_its_port(job, ccbench, tmp_path):
    scan = ["links", "--size", "64K", "-n", 2, "--tolerance", 99.99, "--exclude-file", "bad", *FILES]
    live = job(scan, 3, hosts=HOSTS, inject="host_trees:during_row:2:b=mlx5_1=counters/symbol_error=1204")
    assert (live.code, excluded(live)) == (1, "b\n") and ("counter", [], ["b"]) in named(live), live
    (metric,) = [metric for metric in live.records("metric") if metric["source"] == "rdma"]
    assert [metric[key] for key in ("row", "host", "rank", "device", "value")] == [2, "b", None, "mlx5_1:1", 1204]
    stored = judged_everywhere(ccbench, tmp_path, "checks: [{links: {tolerance: 99.99}}]")
    assert [result.code for result in stored] == [1, 1] and excluded(live) == "b\n"
    for result in (live, *stored, page := ccbench("report", "rows.csv")):
        assert "mlx5_1 port 1 had 1,204 symbol errors" in result.out, result
    assert page.out.startswith("FAIL")


def test_a_rise_in_the_last_row_fails_a_run_and_a_suite_alike(job, ccbench, tmp_path):
    fault = "host_trees:during_row:3:b=mlx5_0=counters/excessive_buffer_overrun_errors=1"
    run = job([*SWEEP, *FILES], 2, hosts=HOSTS, inject=fault)
    said = "mlx5_0 port 1 had 1 buffer overrun"
    assert run.code == 1 and f"b had hardware errors during the run\n  evidence: {said}\n" in run.out, run
    reported = ccbench("report", "rows.csv")
    assert reported.out.startswith("FAIL") and said in reported.out, reported
    stored = judged_everywhere(ccbench, tmp_path, "checks: [{test: all_reduce, size: '4K,8K,16K', iters: 2}]")
    live = job(["accept", "suite.yaml", "--exclude-file", "bad"], 2, hosts=HOSTS, inject=fault)
    for result in (*stored, live):
        assert result.code == 1 and said in result.out and "--exclude=b" in result.out, result


def test_traffic_is_sent_once_a_run_and_shows_an_idle_port(job):
    traffic = [f"a={device}=counters/port_xmit_data={2**26}" for device in ("mlx5_0", "mlx5_1")]
    result = job([*SWEEP, *FILES], 2, hosts=HOSTS, inject=":".join(["host_trees:during_row:all", *traffic]))
    sent = [(m["row"], m["device"], m["value"]) for m in result.records("metric") if m["source"] == "rdma"]
    assert sent == [(3, "mlx5_0:1", 3 * 2**28), (3, "mlx5_1:1", 3 * 2**28)], result
    assert not any(row["counters"] for row in result.rows)
    result = job(SWEEP, 2, hosts=["a", "a"], inject=f"host_trees:during_row:all:{traffic[0]}")
    assert result.code == 0 and "on a, mlx5_1 port 1 was idle" in result.out, result


@pytest.mark.parametrize(
    "arguments",
    [["replay", "step.yaml", "--samples", 2], ["all_reduce_perf", "-b", 8, "-e", 8, "-n", 2, "--backend", "gloo"]],
    ids=["replay", "drop-in"],
)
def test_other_commands_fail_too_but_a_drop_in_keeps_its_tool_s_exit_code(job, tmp_path, arguments):
    (tmp_path / "step.yaml").write_text("nranks: 2\nstep: [{test: all_reduce, dtype: float, size: 4K}]")
    result = job(arguments, 2, hosts=HOSTS, inject="host_trees:during_row:1:b=mlx5_0=counters/symbol_error=500")
    assert result.code == (1 if arguments[0] == "replay" else 0), result
    assert "b had hardware errors" in result.out and "mlx5_0 port 1 had 500 symbol errors" in result.out, result
