"""`--load gemm` on real ranks, with faults planted in their GEMMs."""

import pytest

from tests.support.harness import FILES
from tests.support.scans import HOSTS, excluded, named
from tests.support.stored_runs import cli

LOADED = ["--load", "gemm", "--size", "64K", "-n", 5, *FILES]
SUITE = """
checks:
  - {name: too large, size: 1000G, load: gemm}
  - {name: hot, size: [4K, 64K], iters: 5, load: gemm}
  - {name: cold, size: 64K, iters: 5}
"""


def assert_same_from_files(result, blamed):
    for name in ("rows.csv", "run.jsonl"):
        said = cli("report", result.folder / name)
        assert said.out.startswith(f"WRONG DATA: wrong compute on {blamed}"), said


def test_a_healthy_soak_reports_its_rates_over_time(job):
    result = job([*LOADED, "--duration", "1.5s", "--html", "page.html"])
    assert result.code == 0 and not result.left, result
    assert {(row["load"], row["status"], row["wrong_compute"]) for row in result.rows} == {("gemm", "ok", "")}
    gemms = [int(row["load_gemms"]) for row in result.rows]
    assert gemms == sorted(gemms) and gemms[0] < gemms[-1]
    assert all(0 < float(row["load_min_tflops"]) <= float(row["load_tflops"]) for row in result.rows)
    over_time = [f["text"] for f in result.records("finding") if f["topic"] == "load"][1:]
    assert len(over_time) > 1 and all("TFLOP/s" in text and "GB/s" in text and text in result.out for text in over_time)
    assert "time under load (s)" in (result.folder / "page.html").read_text()


def test_one_flipped_bit_in_a_soak_is_blamed_on_its_rank(job):
    result = job([*LOADED, "--duration", "1s"], 3, inject="load_faults:flip_once:cpu:1:35", hosts=HOSTS)
    assert result.code == 4 and named(result) == [("wrong_compute", [1], ["b"])], result
    assert "wrong compute on b, rank 1\n  evidence: 1 of " in result.out
    verdicts = {line["host"]: line["status"] for line in result.records("host_verdict")}
    assert verdicts == {"a": "pass", "b": "blamed", "c": "pass"}
    assert_same_from_files(result, "b, rank 1")


@pytest.mark.parametrize(
    ("nranks", "wrong", "findings"),
    [
        (1, "0", [([0], ["a"])]),
        (3, "0,2", [([0], ["a"]), ([2], ["c"])]),  # the majority
        (2, "all", [([0, 1], [])]),  # as a library would be
    ],
)
def test_ranks_that_are_wrong_from_their_first_gemm(job, nranks, wrong, findings):
    result = job(LOADED, nranks, inject=f"load_faults:always_wrong:cpu:{wrong}", hosts=HOSTS)
    assert result.code == 4 and named(result) == [("wrong_compute", *own) for own in findings], result


def test_a_gemm_after_the_last_row_counts(job):
    result = job(LOADED, inject="load_faults:flip_at_the_end:1", hosts=HOSTS)
    assert result.code == 4 and len(result.rows) == 1, result
    assert_same_from_files(result, "b, rank 1")


def test_a_scan_blames_the_device_and_no_link_also_from_its_files(job, tmp_path):
    arguments = ["links", *LOADED, "--scaleout-bw", "0.00001", "--exclude-file", "bad"]  # which no busy machine misses
    result = job(arguments, inject="load_faults:flip_once:cpu:1:9", hosts=HOSTS)
    assert result.code == 4 and named(result) == [("wrong_compute", [1], ["b"])], result
    assert excluded(result) == "b\n" and "no slow link" not in result.out
    assert {(row["load"], row["wrong"]) for row in result.rows} == {("gemm", "0")}
    for name in ("rows.csv", "run.jsonl"):
        again = cli("links", "--results", tmp_path / name, "--exclude-file", tmp_path / "again")
        assert (again.code, (tmp_path / "again").read_text()) == (4, excluded(result)), again


def test_a_scan_that_breaks_keeps_its_wrong_gemm(job):
    result = job(["links", *LOADED, "--duration", "60s"], inject="load_faults:flip_then_die:1", hosts=HOSTS)
    assert ("wrong_compute", [1], ["b"]) in named(result) and result.codes[0] == 4, result
    assert_same_from_files(result, "b, rank 1")


def test_a_load_that_fails_ends_the_run(job):
    result = job([*LOADED, "--duration", "60s"], inject="load_faults:fail:1:40", hosts=HOSTS)
    assert result.code == 3 and "uncorrectable ECC" in result.err and not result.left, result
    assert result.records("outcome")[0]["hosts"] == ["b"]


def test_a_suite_loads_only_the_checks_that_ask(job, tmp_path):
    (tmp_path / "suite.yaml").write_text(SUITE)
    arguments = ["accept", "suite.yaml", "--exclude-file", "bad", "--without-blamed", *FILES]
    result = job(arguments, 3, inject="load_faults:always_wrong:cpu:0", hosts=HOSTS)
    assert (result.code, excluded(result)) == (4, "a\n"), result
    statuses = {row["check"]: row["status"] for row in result.rows}
    assert (statuses["hot"], statuses["cold"], statuses["hot (without the blamed hosts)"]) == ("wrong", "ok", "ok")
    assert {row["load"] for row in result.records("sweep") if row["stage"] == "cold"} == {""}
    stored = ["--results", tmp_path / "run.jsonl", "--exclude-file", tmp_path / "again"]
    assert cli("accept", tmp_path / "suite.yaml", *stored).code == 4 and (tmp_path / "again").read_text() == "a\n"


def test_on_mpi_and_without_torch(ccbench, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")  # found first, in the run's folder
    result = ccbench("--backend", "mpi", "--nranks", 2, *LOADED, inject="load_faults:flip_once:cpu:1:9")
    assert result.code == 4 and [ranks for _, ranks, _ in named(result)] == [[1]], result
