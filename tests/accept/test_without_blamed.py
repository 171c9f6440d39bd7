"""`accept --without-blamed` on real ranks."""

import hashlib

import pytest

from tests.support.harness import FILES
from tests.support.pages import part, words
from tests.support.stored_runs import cli

AGAIN = " (without the blamed hosts)"
FRESH_WORKERS = ", check: false, env: {GLOO_FRESH_WORKERS: 1}"
SUITE = """
min_ranks: {ranks}
checks:
  - {{name: alone, split: node, size: 4K, iters: 3, warmup: 0, check: false, max_time_us: 400000}}
  - {{name: unaffected, test: barrier, iters: 3, warmup: 0}}
  - {{name: together, size: 4K, iters: 3, warmup: 0, max_time_us: 400000{more}}}
"""


@pytest.fixture
def accept(job, tmp_path):
    def accept(hosts, inject, *flags, suite=SUITE, more=""):
        (tmp_path / "suite.yaml").write_text(suite.format(ranks=len(hosts), more=more))
        arguments = ["accept", "suite.yaml", "--without-blamed", "--exclude-file", "bad", *FILES, *flags]
        return job(arguments, len(hosts), inject=inject, hosts=hosts, timeout=240)

    return accept


def verdicts(result):
    return {row["check"]: row["status"] for row in result.rows}


def finding(result):
    (found,) = [record for record in result.records("finding") if record["topic"] == "without_blamed"]
    assert found["text"] in result.out and not found["hosts"]
    return found


@pytest.mark.parametrize(("rank", "bad", "rest"), [(0, "a", "b,c"), pytest.param(3, "b", "a,c", marks=pytest.mark.lab)])
def test_the_rest_pass_and_the_verdict_stays_fail(accept, rank, bad, rest):
    result = accept("aabbcc", f"without_blamed_faults:slow:{rank}", "--html", "page.html")
    assert result.code == 1 and not result.left, result
    first = {"alone": "slow", "together": "slow", "unaffected": "ok"}
    assert verdicts(result) == first | {"alone" + AGAIN: "ok", "together" + AGAIN: "ok"}
    (again,) = [row for row in result.records("sweep") if row["stage"] == "together" + AGAIN]
    assert (again["hosts"], again["nranks"], again["wrong"]) == (rest, 4, 0)
    assert finding(result)["cause"] == "passed" and "FAIL: 2 of 3 checks failed" in result.out
    assert f"run it again without {bad}: " in result.out and "run `ccbench links`" not in result.out
    assert (result.folder / "bad").read_text().split() == [bad]
    assert cli("accept", result.folder / "suite.yaml", "--results", result.folder / "run.jsonl").code == 1
    page = result.folder / "page.html"
    assert all(text in words(part(page, "")) for text in ("2 of 3 checks failed", "1 FAIL, 2 PASS", "the rest pass"))
    assert hashlib.sha256((result.folder / "run.jsonl").read_bytes()).hexdigest() in page.read_text()


@pytest.mark.lab
def test_a_second_fault_that_the_first_hid_is_not_passed(accept):
    result = accept(
        "aabbcc", "without_blamed_faults:slow_and_then_another:0:5", "--html", "page.html", more=FRESH_WORKERS
    )
    assert result.code == 1 and verdicts(result)["together" + AGAIN] == "slow", result
    assert finding(result)["cause"] == "failed"
    assert "1 FAIL, 2 INCONCLUSIVE" in words(part(result.folder / "page.html", ""))


@pytest.mark.lab
def test_a_rerun_that_breaks_leaves_a_fail_and_blames_nobody_else(accept):
    result = accept("aabbcc", "without_blamed_faults:slow_and_then_a_death:0:5", more=FRESH_WORKERS)
    assert result.code == 1 and not result.left, result
    assert (verdicts(result)["alone" + AGAIN], verdicts(result)["together" + AGAIN]) == ("failed", "ok")
    assert finding(result)["cause"] == "failed" and (result.folder / "bad").read_text().split() == ["a"]


def test_one_host_that_is_left_passes_no_check_of_the_network(accept):
    result = accept("aabb", "without_blamed_faults:slow:0")
    assert result.code == 1 and "together" + AGAIN not in verdicts(result), result
    assert verdicts(result)["alone" + AGAIN] == "ok" and finding(result)["cause"] == "inconclusive"


def test_nothing_runs_again_where_nobody_is_blamed(accept):
    result = accept("ab", None, suite="checks: [{{name: c, size: 4K, iters: 3, min_busbw: 9999}}]")
    assert (result.code, verdicts(result)) == (1, {"c": "slow"}) and "no host is blamed" in finding(result)["text"]


def test_stored_results_cannot_be_measured_again():
    said = cli("accept", "smoke", "--without-blamed", "--results", "a.jsonl")
    assert said.code == 2 and "--results measures nothing" in said.err


@pytest.mark.lab
def test_a_slow_first_host_on_shaped_links(netlab, tmp_path):
    checks = "[{name: links, links: {size: 256K, scaleout_bw: 60Mb/s}}, {name: ring, size: 1M, min_busbw: 45Mb/s}]"
    (tmp_path / "suite.yaml").write_text(f"{{device: cpu, min_ranks: 4, checks: {checks}}}")
    arguments = ["accept", "suite.yaml", "--without-blamed", *FILES]
    result = netlab(["--hosts", 4, "--rate", 100, "--slow", "0=25"], arguments, timeout=300)
    assert result.code == 1 and "without node0, the rest pass" in finding(result)["text"], result
    assert verdicts(result) == {"links": "slow", "ring": "slow", "links" + AGAIN: "ok", "ring" + AGAIN: "ok"}


def test_a_suite_that_is_killed_keeps_the_hosts_that_it_had_blamed(accept):
    result = accept("aabbcc", "without_blamed_faults:slow_until_killed:3", more=FRESH_WORKERS)
    assert result.codes[0] == -9 and not result.records("outcome"), result
    assert (result.folder / "bad").read_text().split() == ["b"]
