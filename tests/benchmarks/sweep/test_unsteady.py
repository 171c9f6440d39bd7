"""Variation is a result: stalls, late ranks, busy CPUs and what only shows under load, on real ranks."""

import os
import re

import pytest

from ccbench.measure.observers import RUN_QUEUE_DELAY
from ccbench.read import read_results
from tests.support.harness import FILES, TORCHRUN, wait_until
from tests.support.sweeps import QUICK

SOAK = ["--size", "1K", "--duration", 3, *FILES]


def topics(result):
    return {finding["topic"]: finding for finding in result.records("finding")}


@pytest.mark.parametrize("after_s", [0, 2], ids=["in the first pass", "later"])
def test_an_outage_in_a_soak_is_reported_with_its_time_and_does_not_count_as_running(job, after_s):
    result = job(SOAK, inject=f"faults:stall_once:1:{after_s}:3")
    assert re.search(r"\d\d:\d\d:\d\d UTC.*stood still for [23]\.", topics(result)["stall"]["text"]), result
    assert result.records("outcome")[0]["elapsed_s"] > 5.5


def test_the_csv_of_a_soak_that_lost_a_rank_is_incomplete(job, tmp_path):
    def lose_a_rank(ranks):
        file = tmp_path / "rows.csv"
        wait_until(lambda: file.exists() and file.read_text().count("\n") > 2, "two passes were not written")
        ranks[1].kill()

    result = job(["--size", "1K", "-n", 2, "--duration", "5m", *FILES], stuck=[1], meanwhile=lose_a_rank)
    assert result.code == 3 and len(result.rows) > 1 and not read_results(result.folder / "rows.csv")[0].complete


def test_a_rank_that_is_late_in_all_barriers_but_one_is_named(job):
    result = job(["--size", 8, "-n", 4, *FILES], 3, inject="faults:enter_late_but_once:1:0.02")
    assert topics(result)["late"]["ranks"] == [1], result


def test_a_limit_on_p99_is_judged_on_single_operations(job, tmp_path):
    (tmp_path / "suite.yaml").write_text("checks: [{size: 8, iters: 100, max_p99_us: 90000}]")
    result = job(["accept", "suite.yaml", *FILES], inject="faults:stall_every:1:30:0.1")
    assert result.code == 1 and float(result.rows[0]["measured"]) > 100_000, result


def test_the_table_does_not_call_a_block_s_mean_p99(job):
    assert "p99" not in job(["--size", 8, *QUICK]).out


@pytest.mark.parametrize("more", [["--same-buffers"], ["-n", 80], ["--measure", "latency", "-n", 3]])
def test_every_row_has_checked_back_to_back_operations(job, more):
    result = job(["--size", "64,256K", "--placement", "in", *more, *FILES], inject="faults:flip_back_to_back:1")
    assert [row["status"] for row in result.rows] == ["wrong"] * 2, result


def test_a_contended_cpu_is_a_finding_on_its_rank(job):
    result = job(["--size", "4M", "-n", 10, *FILES], inject="faults:share_the_cpu:1")
    assert 1 in topics(result)["contended_cpu"]["ranks"] and result.code == 0, result
    waits = {m["rank"]: m["value"] for m in result.records("metric") if m["name"] == RUN_QUEUE_DELAY}
    assert waits[1] > 2 * waits.get(0, 0), "a busy machine delays both ranks alike, and the fault only one"


@pytest.mark.parametrize(("flag", "column"), [([], ""), (["--sched-batch"], "batch")])
def test_gloo_runs_under_the_host_s_own_scheduling_unless_asked_and_then_the_row_says_so(job, tmp_path, flag, column):
    result = job(["--size", 8, *flag, *QUICK], inject="faults:note_scheduling")
    assert result.rows[0]["scheduling"] == column
    assert (str(os.SCHED_BATCH) in (tmp_path / "policies").read_text()) == bool(flag)


@pytest.mark.parametrize("check", ["links: {size: 900T}", "overlap: {shape: 9000000x9000000x64}", "size: 900T"])
def test_a_check_that_does_not_fit_fails_alone(job, tmp_path, check):
    (tmp_path / "suite.yaml").write_text(f"checks: [{{{check}}}, {{size: 8, iters: 1}}]")
    result = job(["accept", "suite.yaml", *FILES])
    assert (result.code, [row["status"] for row in result.rows]) == (1, ["failed", "ok"]), result


def test_the_verdict_of_torchrun_s_first_attempt_stands(command, tmp_path):
    suite = ["accept", "suite.yaml", "--junit", "j.xml"]
    (tmp_path / "suite.yaml").write_text("checks: [{size: 1K, iters: 2}]")
    argv = [*TORCHRUN, 2, "--max-restarts", 1, "-m", "ccbench", *suite]
    result = command(argv, inject="faults:flip_in_the_first_attempt:1")
    assert result.code and "stands" in result.err and 'failures="1"' in (tmp_path / "j.xml").read_text(), result
