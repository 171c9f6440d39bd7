"""`ccbench preflight` on real ranks, each of which passes for a host."""

import pytest

from tests.support.harness import FILES
from tests.support.scans import excluded
from tests.support.stored_runs import cli

HOSTS = "abcd"
PREFLIGHT = ["preflight", "--exclude-file", "bad", *FILES]
# The speed and the latency of loopback pairs follow the machine's load, so they are not held to each other.
LOOPBACK = ["--size", "64K", "--scaleout-bw", "240kB/s", "--tolerance", 99.9]
THEN_TOUCH = ["--", "touch", "started"]


def steps(result):
    return {row["step"]: row["status"] for row in result.rows}


def has_started(result):
    return (result.folder / "started").exists()


def test_one_host_passes_and_the_job_starts(job):
    result = job([*PREFLIGHT, *THEN_TOUCH], 3)
    assert (result.code, has_started(result), excluded(result), result.left) == (0, True, "", []), result
    assert steps(result) == {"doctor": "ok", "all_reduce": "ok", "gemm": "ok", "links": "ok"}
    assert 0 < float(result.rows[1]["connect_s"]) < 10
    assert [row["checks"] != "" for row in result.records("sweep")] == [True]


def test_every_host_sends_and_receives_with_two_partners(job):
    result = job([*PREFLIGHT, "--budget", 30], 6, hosts="aabbcd")
    partners = {host: {r["dst_host"] for r in result.records("link") if r["src_host"] == host} for host in HOSTS}
    assert all(len(own - {host}) >= 2 for host, own in partners.items()), result


def test_inconclusive_is_printed_and_lets_the_job_start(job):
    """Two hosts have no other pair to be held to."""
    result = job([*PREFLIGHT, *THEN_TOUCH], hosts=HOSTS)
    assert (result.code, has_started(result)) == (0, True) and "INCONCLUSIVE" in result.out, result
    assert result.err.count("does not stop the job") == 1
    assert job(PREFLIGHT, hosts=HOSTS).code == 5


@pytest.mark.parametrize(
    ("fault", "code", "step"),
    [
        ("preflight_faults:misconfigure:2", 1, "doctor"),
        ("load_faults:always_wrong:cpu:2", 4, "gemm"),
        ("links_faults:corrupt:2", 4, "links"),
        ("links_faults:late:2>any:0.3", 1, "links"),
        ("links_faults:late:any>2:0.3", 1, "links"),
    ],
)
def test_a_bad_host_is_named_and_stops_the_job(job, fault, code, step):
    result = job([*PREFLIGHT, *LOOPBACK, "--budget", 60, *THEN_TOUCH], 4, hosts=HOSTS, inject=fault)
    assert (result.code, excluded(result), has_started(result)) == (code, "c\n", False), result
    assert next(row for row in result.rows if row["step"] == step)["blamed"] == "c"
    assert code != 1 or "held to --scaleout-bw 240kB/s; exit 1" in result.out, result
    for name in FILES[1::2]:
        said = cli("report", result.folder / name)
        assert "WRONG DATA" in said.out if code == 4 else "FAIL" in said.out


def test_wrong_data_in_the_all_reduce_alone_stops_the_job_and_blames_nobody(job):
    result = job([*PREFLIGHT, "--budget", 5, *THEN_TOUCH], 4, hosts=HOSTS, inject="faults:flip:2:65536")
    assert (result.code, excluded(result), has_started(result)) == (4, "", False), result


def test_a_lone_hosts_wrong_all_reduce_keeps_its_evidence(job):
    result = job([*PREFLIGHT, "--budget", 30, *THEN_TOUCH], inject="faults:flip:1:65536")
    assert (result.code, has_started(result)) == (4, False), result
    assert "first at offset" in result.out and "wrong data too" not in result.out, result


@pytest.mark.parametrize(
    ("fault", "stuck", "blamed"),
    [("hang_in_doctor", [], "c\n"), ("freeze_in_pairs", [2], "c\n"), ("hang_in_pairs", [], "unknown\n")],
)
def test_a_host_that_hangs_stops_the_job_at_the_end_of_the_budget(job, fault, stuck, blamed):
    """A rank that hangs in a pair, on a host that still answers, cannot be told from its partner."""
    arguments = [*PREFLIGHT, "--budget", 10, *THEN_TOUCH]
    result = job(arguments, 4, hosts=HOSTS, inject=f"preflight_faults:{fault}:2", stuck=stuck, timeout=60)
    assert (result.code, excluded(result), has_started(result)) == (3, blamed, False), result
    assert "the budget of 10 s ended" in result.err and "the run broke before the end of" in result.out


def test_a_communicator_that_is_slow_to_start_blames_nobody_and_lets_the_job_start(job):
    result = job([*PREFLIGHT, "--budget", 5, *THEN_TOUCH], 3, hosts=HOSTS, inject="faults:connect_slowly", timeout=40)
    assert (result.code, excluded(result), has_started(result), result.left) == (0, "", True, []), result
    assert "the budget ended before all_reduce, gemm, links" in result.out and "INCONCLUSIVE" in result.out
    assert "evidence: the ranks were still connecting" in result.out


def test_a_host_that_lags_as_it_starts_is_named_as_a_suspect(job):
    arguments = [*PREFLIGHT, "--budget", 8, *THEN_TOUCH]
    result = job(arguments, 3, hosts=HOSTS, inject="preflight_faults:hang_in_gemm:2", env={"COLUMNS": 80})
    assert (result.code, excluded(result), has_started(result)) == (0, "", True), result
    assert "the other ranks were waiting for c" in result.out and max(map(len, result.out.splitlines())) <= 80, result
    reasons = {host["host"]: host["reason"] for host in result.records("host_verdict") if host["status"] == "suspect"}
    assert "rank 2 on c (cpu) was still starting the load" in reasons["c"] and "waiting" not in reasons["a"]


def test_pairs_that_are_all_slow_to_connect_are_inconclusive(job):
    result = job([*PREFLIGHT, "--budget", 8], 4, hosts=HOSTS, inject="preflight_faults:connect_pairs_slowly")
    assert (result.code, excluded(result)) == (5, ""), result


def test_the_budget_does_not_count_the_loading(job):
    result = job([*PREFLIGHT, "--budget", 5], inject="faults:load_slowly:1:6")
    assert result.code == 0, result


def test_it_is_a_check_of_a_suite(job, tmp_path):
    (tmp_path / "suite.yaml").write_text("checks: [{name: quick, preflight: {budget: 15s, tolerance: 99.9}}]")
    arguments = ["accept", "suite.yaml", "--exclude-file", "bad", *FILES]
    result = job(arguments, 4, hosts=HOSTS, inject="links_faults:corrupt:2")
    assert (result.code, excluded(result)) == (4, "c\n"), result
    assert cli("accept", tmp_path / "suite.yaml", "--results", tmp_path / "run.jsonl").code == 4
