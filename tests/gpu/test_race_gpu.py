"""--impl and the library's own time, on ranks that share one GPU."""

import pytest

from tests.support.harness import FILES, ROOT

pytestmark = pytest.mark.gpu
EXAMPLE = ROOT / "examples/gather_and_add.py"
SYMM_MEM = ["symm-mem-one-shot", "symm-mem-two-shot"]


def statuses(result):
    return {(row["impl"], row["status"]) for row in result.rows}


@pytest.mark.parametrize(("nranks", "graph", "backend"), [(2, 0, "auto"), (4, 2, "nccl-direct")])
def test_all_that_ship_and_a_file_have_right_data(job, real_times, nranks, graph, backend):
    raced = ["--impl", f"nccl,nccl-direct,symm-mem,gloo,{EXAMPLE}", "--backend", backend, "--graph", graph]
    result = job([*raced, "--size", "8,4100,1M", "-d", "float,bfloat16", "--share-device", *FILES], nranks)
    right = {(name, "ok") for name in ("nccl", "nccl-direct", *SYMM_MEM, EXAMPLE.stem)}
    assert result.code == 0, result
    assert statuses(result) == right | {("symm-mem-multimem", "unsupported"), ("gloo", "unsupported")}, result
    for name in ("nccl-direct", *SYMM_MEM) if graph else ("nccl-direct",):
        assert not any(row["library_us"] for row in result.rows if row["impl"] == name)


def test_the_library_s_own_time_is_given_where_the_host_bounds_a_row(ccbench, real_times, p2p):
    raced = ["--impl", f"nccl,{EXAMPLE}", "--size", "8,256M", "--share-device", "--nranks", 2]
    result = ccbench(*raced, *FILES, env=p2p)
    assert result.code == 0 and [row["bound_by"] for row in result.rows] == ["host"] * 2 + ["library"] * 2, result
    assert all(0 < float(row["library_us"]) < float(row["time_us"]) for row in result.rows[:2]), result
    assert result.out.count("limits go by library_us") == 1 and result.rows[0]["network"] == "none", result


def test_every_test_through_nccl_s_own_calls_on_torch_s_communicator(ccbench, real_times, p2p):
    result = ccbench("all", "--size", 64, "--measure", "latency", "--share-device", "--nranks", 2, *FILES, env=p2p)
    assert result.code == 0 and all(row["library_us"] and row["library_p99_us"] for row in result.rows), result


def test_our_pipeline_races_the_fused_gemms(job, real_times):
    patterns = ["--pattern", "all_gather_gemm,gemm_reduce_scatter", "--shape", "2047x1024x1024", "--chunks", 2]
    result = job(["overlap", "--impl", "nccl,nccl-direct,symm-mem", *patterns, "--share-device", *FILES])
    assert result.code == 0 and statuses(result) == {("nccl", "ok"), ("nccl-direct", "ok"), ("symm-mem", "ok")}, result


@pytest.mark.without_mps
def test_a_kernel_that_breaks_the_device_costs_only_its_own_rows(job, tmp_path):
    (tmp_path / "wild.py").write_text(
        "import torch\n"
        "def all_reduce(output, input, op, group):\n"
        "    output[torch.tensor([10**9], device=output.device)] = 1\n"
    )
    result = job(["--impl", "wild.py,nccl", "--size", "1K", "-n", 1, "--share-device", *FILES])
    assert result.code == 1 and statuses(result) == {("wild", "failed"), ("nccl", "ok")}, result
