"""`ccbench verify` on real gloo and MPI ranks, with bugs in an implementation's file and at the communicator."""

import re
import shlex
import shutil

from tests.support.harness import CCBENCH, FILES, ROOT
from tests.support.stored_runs import cli

PLAIN = ["verify", "--device", "cpu", "--sched-batch", *FILES]
QUICK = [*PLAIN, "--max-size", "64K"]
IMPL = "it's mine.py"  # which the printed command must quote


def with_bugs(job, tmp_path, bugs, arguments, nranks=2, quick=QUICK, **options):
    shutil.copy(ROOT / "tests/support/verify_bugs.py", tmp_path / IMPL)
    return job([*quick, "--impl", IMPL, *arguments], nranks, env={"VERIFY_BUGS": bugs}, **options)


def shrunk(result):
    return {row["test"]: row for row in result.records("verify") if row["shrunk"]}


def host_statuses(result):
    return {line["host"]: line["status"] for line in result.records("host_verdict")}


def test_gloo_is_right_and_its_files_serve_every_command(job, tmp_path):
    result = job([*QUICK, "--cases", 700, "--html", "page.html"], 3, inject="verify_faults:as_on_a_gpu")
    assert result.code == 0 and "min and max can drop a NaN" in result.out, result
    assert ",".join(result.rows[0]).startswith("impl,test,dtype,op,cases,wrong,repeatable,size_dependent,max_rel_error")
    rows = {(row["test"], row["dtype"], row["op"]): row for row in result.records("verify")}
    assert sum(row["status"] == "ok" and row["cases"] > 0 for row in rows.values()) > 150
    assert rows["all_reduce", "int32", "avg"]["status"] == "unsupported"
    half = rows["all_reduce", "half", "sum"]
    assert not rows["all_reduce", "half", "max"]["size_dependent"]
    assert half["repeatable"] and half["size_dependent"] and 2**-12 < half["max_rel_error"] < 2**-10
    assert "verify rows" in (tmp_path / "page.html").read_text()
    (tmp_path / "suite.yaml").write_text("checks:\n- {name: right, verify: {cases: 700, max_size: 64K}}\n")
    (tmp_path / "more.yaml").write_text("checks:\n- {name: right, verify: {}}\n")
    more = cli("accept", tmp_path / "more.yaml", "--results", tmp_path / "run.jsonl")
    assert more.code == 1 and "it had max_size 65536" in " ".join(more.out.split()), more
    for name in (tmp_path / "rows.csv", tmp_path / "run.jsonl"):
        assert "PASS" in cli("report", name).out and cli("compare", name, name).code == 5  # it holds no earlier run
        assert cli("accept", tmp_path / "suite.yaml", "--results", name).code == 0


def test_bugs_are_shrunk_to_commands_that_reproduce_them(job, tmp_path):
    bugs = "tail,scratch,overrun,stale_plan,first_large"
    result = with_bugs(job, tmp_path, bugs, ["--cases", 400, "-d", "float", "-o", "avg,max"], hosts="ab")
    assert result.code == 4 and host_statuses(result) == {"a": "pass", "b": "pass"}, result
    found = shrunk(result)
    assert {test: (row["failure"], row["in_common"]) for test, row in found.items()} == {
        "all_reduce": ("wrong_result", "only avg; only when count % 8 is 4"),
        "reduce_scatter": ("input_changed", "only max"),
        "all_gather": ("out_of_bounds", "only with buffers at an offset"),
        "broadcast": ("wrong_result", ""),
        "all_to_all": ("wrong_result", ""),  # which fails once in a process
    }
    assert "op=avg count=4 ranks=0 " in found["all_reduce"]["command"]
    assert all(row["command"] in result.out for row in found.values())
    (tmp_path / "suite.yaml").write_text("checks:\n- {name: right, verify: {}}\n")
    judged = cli("accept", tmp_path / "suite.yaml", "--results", tmp_path / "run.jsonl")
    assert judged.code == 4 and "rows with it_s_mine" in " ".join(judged.out.split()), judged
    stored = cli("report", tmp_path / "rows.csv").out
    assert "WRONG DATA" in stored and "only when count % 8 is 4" in stored
    for test in ("all_reduce", "broadcast"):  # the second needs the call before it
        again = job(shlex.split(found[test]["command"])[1:-2], env={"VERIFY_BUGS": bugs})
        assert again.code == 4 and f"{test} gives a wrong result" in again.out, again
    assert job(shlex.split(found["all_reduce"]["command"])[1:-2]).code == 0


def test_at_80_columns_a_failure_fits_and_its_command_can_be_pasted(job, command, tmp_path):
    shutil.copy(ROOT / "tests/support/verify_bugs.py", tmp_path / IMPL)
    case = "all_reduce op=avg count=4 ranks=0,1 input_offset=1 values=special"
    env = {"VERIFY_BUGS": "tail", "COLUMNS": 80}
    result = job([*PLAIN, "--impl", IMPL, "--case", case], env=env)
    assert result.code == 4 and max(map(len, result.out.splitlines())) <= 80, result
    assert "\nit_s_mine has a bug: all_reduce gives a wrong result in " in result.out
    pasted = re.search(r"to do: +(ccbench .*?--nranks[\s\\]+2)", result.out, re.S)[1]
    again = command(["sh", "-c", f'ccbench() {{ {shlex.join(CCBENCH)} "$@"; }}\n{pasted}'], env=env)
    assert "\n" in pasted and again.code == 4, again


def test_disagreement_a_rare_failure_and_a_bad_rank(job, tmp_path):
    arguments = ["all_reduce", "reduce_scatter", "all_gather", "-d", "float", "-o", "sum", "--cases", 250]
    result = with_bugs(job, tmp_path, "own_order,rare,bad_rank", arguments, 3, hosts="abc")
    assert result.code == 4 and "blamed" not in host_statuses(result).values(), result
    found = shrunk(result)
    assert {test: (row["failure"], row["follows"]) for test, row in found.items()} == {
        "all_reduce": ("ranks_disagree", "input"),
        "reduce_scatter": ("wrong_result", "chance"),
        "all_gather": ("wrong_result", "ranks"),
    }
    assert found["all_gather"]["case_hosts"] == "b" and "--repeat" in found["reduce_scatter"]["command"]
    assert result.out.count("run `ccbench links`") == 1 and result.out.count(" has a bug: ") == 1


def test_a_changing_order_of_summation_and_a_dtype_that_torch_lacks_are_not_wrong(job, tmp_path):
    arguments = ["all_reduce", "-d", "float,uint32", "-o", "sum", "--cases", 10]
    result = with_bugs(job, tmp_path, "any_order", arguments, 3)
    found = [(row["status"], row["repeatable"]) for row in result.rows]
    assert result.code == 0 and found == [("ok", "0"), ("unsupported", "")], result


def test_a_crash_costs_its_case_and_the_search_goes_on(job, tmp_path):
    result = with_bugs(job, tmp_path, "crash", ["all_to_all", "broadcast", "-d", "float", "--cases", 2])
    assert result.code == 4, result
    row, after = result.records("verify")
    assert (row["failure"], row["wrong"], after["status"]) == ("crash", 0, "ok") and "SIGSEGV" in row["reason"]
    assert "count=101 " in row["command"] and row["in_common"] == "only from count 101"


def test_a_refusal_costs_no_workers_and_hides_no_bug(job, tmp_path):
    arguments = ["reduce_scatter", "-d", "half,double", "-o", "avg", "--cases", 150]
    result = job([*QUICK, *arguments], inject="verify_faults:as_nccl_2_28_9")
    half, double = result.records("verify")
    assert (half["status"], half["crashed"], double["failure"]) == ("ok", 0, "wrong_result"), result
    assert "gloo lacks reduce_scatter half avg; refused on 1 rank: RuntimeError: NCCL error in" in result.out
    assert len((tmp_path / "workers").read_text()) == 2 * 2  # for the search, and to confirm the wrong result


def test_a_communicator_that_an_error_has_spoilt_gives_no_wrong_data(job, tmp_path):
    arguments = [*QUICK, "all_gather", "-d", "half,float", "--cases", 2]
    result = job(arguments, inject="verify_faults:after_an_error:raises")
    assert result.code == 0 and [row["status"] for row in result.rows] == ["unsupported", "ok"], result
    assert len((tmp_path / "workers").read_text()) == 2
    (tmp_path / "run.jsonl").unlink()
    result = job(arguments, inject="verify_faults:after_an_error:idles")
    assert [row["failure"] for row in result.records("verify")] == ["crash", ""], result


def test_an_error_that_follows_the_count_is_a_failure(job, tmp_path):
    result = with_bugs(job, tmp_path, "raises", ["all_to_all", "-d", "float", "--cases", 30])
    (row,) = result.records("verify")
    assert result.code == 4 and (row["failure"], row["in_common"]) == ("raised", "only when count % 2 is 1"), result


def test_an_error_on_one_rank_is_told_in_its_words_though_the_other_waits(job, tmp_path):
    result = with_bugs(job, tmp_path, "raises_alone", ["--case", "all_to_all count=1 ranks=0,1"], quick=PLAIN)
    (row,) = result.records("verify")
    assert row["failure"] == "crash" and "rank 1 " in row["reason"] and "the count is odd" in row["reason"], result


def test_a_first_call_may_compile_for_longer_than_a_hang_takes(job, tmp_path):
    result = with_bugs(job, tmp_path, "compiles", ["--case", "all_to_all count=2 ranks=0,1"], quick=PLAIN)
    assert result.code == 0, result


def test_two_runs_have_no_figure_to_compare(job, tmp_path):
    for name in ("base.csv", "new.csv"):
        job(["verify", "--device", "cpu", "--case", "all_gather count=3", "--csv", name], 1)
    compared = cli("compare", tmp_path / "base.csv", tmp_path / "new.csv")
    assert compared.code == 2 and "have no figure to compare" in compared.err, compared


def test_after_the_budget_a_crash_is_confirmed_and_no_more(job, tmp_path):
    result = with_bugs(job, tmp_path, "crash", ["all_to_all", "-d", "float,int32", "--budget", 0.001])
    assert result.code == 4 and [row["crashed"] for row in result.records("verify")] == [2, None], result


def test_a_crash_that_no_case_repeats_is_not_laid_to_the_library(job, tmp_path):
    arguments = ["all_to_all", "-d", "float", "--cases", 3, "--group-size", 2]
    result = with_bugs(job, tmp_path, "dies_later", arguments, hosts="ab")
    assert result.code == 4 and host_statuses(result) == {"a": "suspect", "b": "suspect"}, result
    assert "--cases " in result.rows[0]["command"] and "--case " not in result.rows[0]["command"]


def test_a_hang_does_too(job, tmp_path):
    arguments = ["all_to_all", "broadcast", "-d", "int32", "--cases", 2, "--timeout", 2]
    result = with_bugs(job, tmp_path, "hang", arguments, hosts="ab")
    assert result.code == 4 and host_statuses(result) == {"a": "pass", "b": "pass"}, result
    row, after = result.records("verify")
    assert (row["failure"], after["status"]) == ("hang", "ok") and "dtype=int32 count=1 ranks=0,1 " in row["command"]
    assert row["reason"].endswith("raise --timeout if it is only slow") and "links" not in row["reason"]


def test_faults_in_a_barrier_in_uneven_splits_and_in_a_graph(job):
    arguments = [*QUICK, "-d", "float", "--cases", 100]
    result = job([*arguments, "barrier", "all_to_allv"], inject="verify_faults:at_the_communicator")
    found = shrunk(result)
    assert result.code == 4 and found["barrier"]["failure"] == "early_exit", result
    assert "only with uneven traffic" in found["all_to_allv"]["in_common"]
    result = job([*arguments, "scatter"], inject="verify_faults:graphs:stale")
    assert result.code == 4 and "mode=graph calls=3" in shrunk(result)["scatter"]["command"], result


def test_a_suites_check_fails_on_wrong_data(job, tmp_path):
    checks = ("all_to_all", "all_to_allv")
    lines = [f"- {{name: {test}, verify: {{test: {test}, dtype: half, cases: 30, max_size: 4K}}}}" for test in checks]
    (tmp_path / "suite.yaml").write_text("\n".join(["checks:", *lines]))
    result = job(["accept", "suite.yaml", "--device", "cpu", *FILES], inject="verify_faults:at_the_communicator")
    assert result.code == 4 and [row["status"] for row in result.rows] == ["ok", "wrong"], result
    assert "ccbench verify --case 'all_to_allv " in result.rows[1]["reason"]
    assert cli("accept", tmp_path / "suite.yaml", "--results", tmp_path / "run.jsonl").code == 4


def test_a_run_that_checks_nothing_does_not_pass(job):
    result = job([*QUICK, "all_reduce", "-d", "uint64"])
    assert result.code == 2 and "cannot reduce uint64" in result.out, result


def test_mpi_is_right_where_it_does_not_saturate(ccbench):
    """Open MPI 4.1's sums of 8-bit integers do, on a CPU with AVX."""
    arguments = ["--backend", "mpi", "--max-size", "64K", "--cases", 700, *FILES]
    result = ccbench("verify", *arguments, env={"OMPI_MCA_op": "^avx"})
    assert result.code == 0 and sum(int(row["cases"]) for row in result.rows) >= 700, result
