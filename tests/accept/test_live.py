"""`ccbench accept` on real ranks."""

from xml.etree import ElementTree

import pytest

from ccbench.read import read_results
from ccbench.results.junit import JunitCase, junit
from tests.support.harness import FILES
from tests.support.stored_runs import cli

OUTPUTS = [*FILES, "--junit", "junit.xml", "--exclude-file", "bad"]
QUICK = "iters: 3, warmup: 0"


@pytest.fixture
def suite(tmp_path):
    def suite(*checks, top=""):
        (tmp_path / "suite.yaml").write_text(f"{top}\nchecks:\n" + "".join(f"  - {{{check}}}\n" for check in checks))
        return ["accept", "suite.yaml", *OUTPUTS]

    return suite


def verdicts(result):
    return {row["check"]: row["status"] for row in result.rows}


def excluded(result):
    return (result.folder / "bad").read_text().split()


def judged_again(result):
    said = cli("accept", result.folder / "suite.yaml", "--results", result.folder / "run.jsonl")
    return said.code, [line for line in said.out.splitlines() if line.startswith(("PASS ", "FAIL "))]


@pytest.mark.parametrize("nranks", [1, 4])
def test_the_smoke_suite_passes_whatever_variables_stray(job, nranks):
    stray = {
        "CCBENCH_SIZE": "nonsense",
        "HCCL_TEST": "barrier",
        "CCBENCH_BACKEND": "nccl",
        "CCBENCH_CONFIG": "none.yaml",
    }
    result = job(["accept", "smoke", *OUTPUTS], nranks, env=stray | {"CCBENCH_LABEL": "mine"})
    assert result.code == 0 and result.out.splitlines()[-1].startswith("PASS: 2 of 2 checks passed"), result
    assert f"alone: {', '.join(sorted(stray))}" in result.out and result.rows[0]["label"] == "mine"
    assert len({row["test"] for row in result.records("sweep")}) == 11 and excluded(result) == []


def test_each_check_has_its_own_variables_and_the_file_gives_the_same_verdicts(job, suite):
    limit = "size: 64, max_time_us: 250000, iters: 1, warmup: 0"
    arguments = suite(
        f"name: slowed, env: {{NCCL_SLOW: 1}}, {limit}",
        f"name: plain, {limit}",
        f"name: too large, size: 8T, {QUICK}",
        "name: lacking, dtype: int32, op: avg, size: 64",
        f"name: soak, size: 64, duration: 0.5, {QUICK}",
        "name: no such links, links: {scope: scaleout}",
        "name: links, links: {size: 64K, iters: 2, scaleup_bw: 9000}",
        "name: overlap, overlap: {shape: 64x32x16, iters: 2, warmup: 0, chunks: 2, min_speedup: 1000}",
    )
    result = job(arguments, inject="accept_faults:slow_under:NCCL_SLOW:0.3")
    assert result.code == 1, result
    assert list(verdicts(result).values()) == ["slow", "ok", "failed", "unsupported", "ok", "failed", "slow", "slow"]
    code, lines = judged_again(result)
    assert code == 1 and lines == [line for line in result.out.splitlines() if line.startswith(("PASS ", "FAIL "))]
    assert ElementTree.parse(result.folder / "junit.xml").getroot().get("failures") == "6"


def test_a_suite_of_what_is_unsupported_fails(job, suite):
    result = job(suite("name: probe, probe: modulo", "name: avg, dtype: int32, op: avg, size: 64"))
    assert result.code == 1 and set(verdicts(result).values()) == {"unsupported"}, result


def test_a_hang_costs_no_evidence_of_single_nodes_and_its_culprit_is_excluded(job, suite):
    arguments = suite(
        f"name: all, size: 128, {QUICK}", "name: later, size: 8", f"name: nodes, size: 64, split: node, {QUICK}"
    )
    result = job([*arguments, "--timeout", "4"], 4, hosts="aabb", inject="faults:signal_at:2:SIGSTOP:worker:128")
    assert result.code == 3 and excluded(result) == ["b"], result
    assert verdicts(result) == {"nodes": "ok", "all": "failed", "later": "missing"}
    code, lines = judged_again(result)
    assert code == 1 and [line[:4] for line in lines] == ["PASS", "FAIL", "FAIL", "FAIL"]


@pytest.mark.lab
def test_a_run_that_breaks_after_its_last_check_does_not_pass(job, suite):
    result = job([*suite(f"size: 64, {QUICK}"), "--timeout", "4"], hosts="ab", inject="faults:hang_at_shutdown:1")
    assert result.code == 3 and excluded(result) and "failed" in verdicts(result).values(), result
    assert judged_again(result)[0] == 1


def test_no_earlier_pass_outlives_a_rank_0_that_is_killed(job, suite, tmp_path):
    (tmp_path / "bad").write_text("")
    (tmp_path / "junit.xml").write_text(junit("earlier", [JunitCase("a", "passed")]))
    result = job(suite(f"size: 64, {QUICK}"), hosts="ab", inject="faults:signal_at:0:SIGKILL:supervisor:64", stuck=[0])
    assert result.code == 3 and excluded(result) == ["unknown"], result
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "1"


def test_wrong_data_names_its_node(job, suite):
    result = job(suite(f"size: 64, split: node, {QUICK}"), 4, hosts="aabb", inject="faults:flip:3")
    assert result.code == 4 and excluded(result) == ["b"] and judged_again(result)[0] == 4, result


def test_a_missing_device_is_a_verdict_that_names_its_host(job, suite):
    result = job(suite("size: 64"), hosts="ab", inject="accept_faults:lose_device:1")
    assert result.code == 1 and excluded(result) == ["b"] and "b has 8 ranks and 7 devices" in result.out, result


def test_too_few_ranks(job, suite):
    result = job(suite(f"size: 64, {QUICK}", top="min_ranks: 4"), 3, hosts="aab")
    assert result.code == 1 and excluded(result) == ["b"] and "3 of 4" in result.out, result


def test_a_suite_for_an_accelerator_fails_where_there_is_none(ccbench, suite):
    result = ccbench(*suite("size: 64", top="device: hpu"), "--host-name", "here")
    assert result.code == 1 and excluded(result) == ["here"], result


LAB = (
    "name: all_reduce, size: 4M, min_busbw: 300Mb/s",
    "name: links, links: {size: 2M, scaleout_bw: 340Mb/s}",
)


@pytest.mark.lab
def test_the_lab_passes_and_fails_with_one_host_slowed(netlab, suite):
    healthy = netlab(["--hosts", "4"], suite(*LAB))
    assert healthy.code == 0 and excluded(healthy) == [], healthy
    slowed = netlab(["--hosts", "4", "--slow", "2=200"], suite(*LAB))
    assert slowed.code == 1 and excluded(slowed) == ["node2"], slowed
    assert [row["status"] == "ok" for row in slowed.rows] == [True, True, False, False]
    assert judged_again(slowed)[0] == 1


@pytest.mark.parametrize(
    "arguments", [["all_reduce_perf", "-b", "4K", "-e", "4K"], ["hccl_demo", "--test", "all_reduce", "--size", "4k"]]
)
def test_the_log_of_a_drop_in_does_not_pass_for_the_peers_own(job, arguments):
    result = job([*arguments, "--backend", "gloo", *(["-n", "2"] if "-b" in arguments else ["--loop", "2"])])
    [stored] = read_results(result.folder / "stdout")
    assert stored.complete, result
    assert [(row.backend, row.device, row.placement, row.size_bytes) for row in stored.rows] == [
        ("gloo", "cpu", "in", 4096)
    ]


def test_a_scan_that_runs_past_its_duration_says_why_once(job, tmp_path):
    (tmp_path / "suite.yaml").write_text("checks: [{links: {size: 4K, duration: 0.001s}}]")
    result = job(["accept", "suite.yaml", *FILES], 3, hosts="abc", inject="links_faults:tell_of_any_overrun")
    told = [record["text"] for record in result.records("finding") if record["topic"] == "progress"]
    assert len(told) == 1 and "the duration is over" in told[0] and told[0] in result.out, result
