"""`ccbench tune` on real gloo and Open MPI ranks. The planted delays are far above any noise."""

import pytest

from ccbench.benchmarks.tune.open_mpi import DYNAMIC_RULES, RULES_FILE, rules_lines
from tests.support.harness import CCBENCH, FILES, MPIRUN

BRIEF = ["-n", 4, "-w", 0, "--export", "best.sh", *FILES]
PLANTED = "tune_faults:by_variable:GLOO_PLANTED"
ALGORITHM = "OMPI_MCA_coll_tuned_allreduce_algorithm"


def exported(result):
    return [line for line in (result.folder / "best.sh").read_text().splitlines() if not line.startswith("#")]


def by_variant(result, column):
    return {row["variant"].partition("=")[2] or row["variant"]: row[column] for row in result.rows}


def test_wrong_data_an_error_and_a_hang_each_cost_only_their_variant(job):
    arguments = ["tune", "--size", 64, "--vary", "GLOO_PLANTED=wrong,raise,hang,fine", *BRIEF]
    result = job(arguments, env={"GLOO_PLANTED": "ms9+ms9+ms9+ms9", "COLUMNS": 80}, inject=PLANTED, timeout=400)
    assert "\nwrong data with GLOO_PLANTED=wrong\n  evidence: " in result.out, result
    assert max(map(len, result.out.splitlines())) <= 80 and "to do:    source best.sh" in result.out, result
    assert result.code == 4 and not result.left and result.records("outcome")[0]["complete"], result
    statuses = {"current": "ok", "wrong": "wrong", "raise": "unsupported", "hang": "unsupported", "fine": "ok"}
    assert by_variant(result, "status") == statuses, result
    reasons = by_variant(result, "reason")
    assert "no such protocol" in reasons["raise"] and "it hung" in reasons["hang"] and "rank 1" in reasons["wrong"]
    assert [name for name, best in by_variant(result, "best").items() if best == "1"] == ["fine"], result
    assert exported(result) == ["export GLOO_PLANTED=fine"]
    assert not any(finding["hosts"] for finding in result.records("finding") if finding["topic"] == "abandoned")


def test_the_winner_changes_with_the_size_and_the_page_shows_it(job, ccbench, tmp_path):
    small, large = "ms9above+ms9above+ms9above", "ms9below+ms9below+ms9below"
    arguments = ["tune", "--size", "64,16K", "--vary", f"GLOO_PLANTED={small},{large}", *BRIEF]
    result = job(arguments, env={"GLOO_PLANTED": "ms9+ms9+ms9"}, inject=PLANTED, timeout=400)
    assert result.code == 0, result
    best = {row["size_bytes"]: row for row in result.rows if row["best"] == "1"}
    assert [best[size]["variant"] for size in ("64", "16384")] == [f"GLOO_PLANTED={small}", f"GLOO_PLANTED={large}"]
    assert all(1 < float(row["range_speedup_low"]) < float(row["range_speedup"]) for row in best.values())
    assert ccbench("report", "rows.csv", "--html", "page.html").code == 0
    page = (tmp_path / "page.html").read_text()
    assert "Speedup over the current settings" in page and "Winners" in page and "<svg" in page
    (tmp_path / "suite.yaml").write_text("checks:\n- {name: fast, size: 64, max_time_us: 1e9}\n")
    # A variant's row is no evidence for a suite.
    assert ccbench("accept", "suite.yaml", "--results", "run.jsonl").code == 1


def test_a_slower_variant_takes_back_an_earlier_recommendation(job, tmp_path):
    (tmp_path / "best.sh").write_text("# ccbench tune, run earlier\nexport GLOO_PLANTED=old\n")
    result = job(["tune", "--size", 64, "--vary", "GLOO_PLANTED=ms9+ms9+ms9+ms9", *BRIEF], inject=PLANTED)
    assert result.code == 0 and "keep the current settings" in result.out and not exported(result), result
    assert [row["variant"] for row in result.rows if row["best"] == "1"] == ["current"]


def test_a_budget_that_is_too_small_is_inconclusive(job):
    result = job(["tune", "--size", 64, "--vary", "GLOO_PLANTED=1", "--budget", 0.001, *BRIEF])
    assert result.code == 5 and "raise --budget" in result.out and not exported(result), result


def test_wrong_data_with_the_current_settings_ends_the_search(job, tmp_path):
    result = job(["tune", "--size", 64, "--vary", "GLOO_PLANTED=1", *BRIEF], inject="faults:flip:1")
    assert result.code == 4 and not (tmp_path / "best.sh").exists(), result
    assert {row["best"] for row in result.rows} == {"0"}


def test_under_mpirun_it_goes_on_after_algorithms_that_mpi_refuses(command):
    name = "OMPI_MCA_coll_tuned_alltoall_algorithm"
    arguments = ["tune", "all_to_all", "--backend", "mpi", "--size", 96, "--vary", f"{name}=two_proc,99,pairwise"]
    result = command([*MPIRUN, 3, *CCBENCH, *arguments, *BRIEF], timeout=400)
    assert result.code == 0, result
    statuses = {"current": "ok", "two_proc": "unsupported", "99": "unsupported", "pairwise": "ok"}
    assert by_variant(result, "status") == statuses and "MPI_Alltoall" in by_variant(result, "reason")["two_proc"]


@pytest.mark.lab
def test_it_searches_open_mpi_s_algorithms_and_starts_mpi_again_after_a_hang(ccbench, tmp_path):
    slow = [f"{name}=ms9" for name in ("ignore", "basic_linear", "recursive_doubling", "segmented_ring")]
    inject = ":".join(["tune_faults:by_algorithm", *slow, "nonoverlapping=wrong", "rabenseifner=hang"])
    arguments = ["tune", "--backend", "mpi", "--size", 64, "--tuner-file", "rules", *BRIEF]
    result = ccbench(*arguments, env={DYNAMIC_RULES: 1, ALGORITHM: 1}, inject=inject, timeout=400)
    assert result.code == 4 and not result.left and "it hung" in by_variant(result, "reason")["rabenseifner"], result
    assert exported(result) == [f"export {DYNAMIC_RULES}=1", f"export {ALGORITHM}=ring"], result
    assert "\n0 4 4 0\n" in (tmp_path / "rules").read_text()


def test_it_tunes_the_step_of_a_workload(job, tmp_path):
    (tmp_path / "step.yaml").write_text("nranks: 2\nstep:\n- {test: all_reduce, dtype: float, size: 64, repeat: 2}\n")
    arguments = ["tune", "--workload", "step.yaml", "--vary", "GLOO_PLANTED=fine,wrong", *BRIEF[4:]]
    result = job(arguments, env={"GLOO_PLANTED": "ms9+ms9+ms9"}, inject=PLANTED, timeout=400)
    assert result.code == 4 and {row["test"] for row in result.rows} == {"step"}, result
    assert exported(result) == ["export GLOO_PLANTED=fine"] and by_variant(result, "status")["wrong"] == "wrong"


def test_open_mpi_follows_the_rules_file(ccbench, tmp_path):
    """Its algorithm 5 fails on more than two ranks, which shows from which size on it is chosen."""
    lines = rules_lines({"all_to_all": [(96, 2), (9600, 5)]}, nranks=3)
    (tmp_path / "rules").write_text("# a comment\n" + "\n".join(lines) + "\n")
    arguments = ["all_to_all", "--backend", "mpi", "--nranks", 3, "--size", "960,1008", "-n", 1, *FILES]
    result = ccbench(*arguments, env={DYNAMIC_RULES: 1, RULES_FILE: tmp_path / "rules"})
    assert result.code == 3 and [row["size_bytes"] for row in result.rows] == ["960"], result


@pytest.mark.parametrize(
    ("launcher", "arguments", "env", "said"),
    [
        ([*MPIRUN, 2], ["--backend", "mpi", "--vary", "OMPI_MCA_btl=tcp"], {}, "needs MPI to start again"),
        ([], ["--backend", "mpi"], {ALGORITHM: 1}, "only acts with the dynamic rules"),
        ([], ["--vary", "A=1", "--export", "stdout", "--csv", "stdout"], {}, "give each its own file"),
    ],
)
def test_what_cannot_work_is_refused(command, launcher, arguments, env, said):
    result = command([*launcher, *CCBENCH, "tune", "--size", 64, *arguments], env=env)
    assert result.code == 2 and said in result.err, result


def test_gloo_has_nothing_to_search_by_default(job):
    result = job(["tune", "--size", 64])
    assert result.code == 2 and "--vary NAME=A,B" in result.err, result
