"""`ccbench verify` on real NCCL ranks that share one GPU. No rank is killed, so these may run under MPS."""

import shlex

import pytest

from tests.support.harness import FILES, ROOT

pytestmark = pytest.mark.gpu
QUICK = ["verify", "--share-device", *FILES]


def failures(result):
    return [row for row in result.records("verify") if row["failure"]]


def test_nccl_is_right_through_torch_and_directly(job):
    """Without avg, where NCCL 2.28.9 has a bug."""
    result = job([*QUICK, "-d", "float,bfloat16,f8e4m3,int8,uint64", "-o", "sum,prod,max", "--budget", 8])
    assert result.code == 0, result
    checked = {(row["impl"], row["test"]) for row in result.records("verify") if row["cases"]}
    assert len(checked) == 2 * 11 and {impl for impl, _ in checked} == {"nccl", "nccl-direct"}


def test_the_averages_of_nccl_2_28_9_are_found_wrong_and_the_command_shows_it(job):
    result = job([*QUICK, "all_reduce", "-d", "float", "-o", "sum,avg", "--cases", 400, "--max-size", "2M"], 1)
    if (version := result.records("run")[0]["versions"]["nccl"]) != "2.28.9":
        pytest.skip(f"this is NCCL {version}")
    (row,) = [row for row in failures(result) if row["shrunk"]]
    assert result.code == 4 and row["follows"] == "input" and "only avg" in row["in_common"], result
    assert job(shlex.split(row["command"])[1:], 1).code == 4


def test_nccl_2_28_9_lacks_an_avg_of_fp8_on_one_rank(job):
    result = job([*QUICK, "all_reduce", "-d", "f8e4m3", "-o", "sum,avg", "--cases", 100, "--max-size", "8K"], 1)
    if (version := result.records("run")[0]["versions"]["nccl"]) != "2.28.9":
        pytest.skip(f"this is NCCL {version}")
    rows = result.records("verify")
    if rows[0]["status"] == "unsupported":
        pytest.skip(rows[0]["reason"])
    assert result.code == 0 and [row["status"] for row in rows] == ["ok", "unsupported"] * 2, result
    assert all("invalid argument" in row["reason"] for row in rows[1::2])


def test_symmetric_memory_is_right(job):
    result = job([*QUICK, "--impl", "symm-mem", "--cases", 200, "--max-size", "4M"])
    assert result.code == 0, result
    checked = {(row["impl"], row["dtype"]) for row in result.records("verify") if row["cases"] > 2}
    assert checked == {(f"symm-mem-{way}-shot", dtype) for way in ("one", "two") for dtype in ("float", "bfloat16")}


def test_a_graph_that_holds_stale_data_is_found(job):
    arguments = ["--impl", ROOT / "tests/support/verify_bugs.py", "all_gather", "-d", "float", "--max-size", "4K"]
    result = job([*QUICK, *arguments, "--cases", 100], 1, env={"VERIFY_BUGS": "stale_graph"})
    (row,) = failures(result)
    assert result.code == 4 and "mode=graph" in row["command"], result
    assert "only with a graph replayed with new data" in row["in_common"]
