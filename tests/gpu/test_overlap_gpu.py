"""`ccbench overlap` on real NCCL ranks that share one GPU."""

import pytest

from tests.support.harness import FILES

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])]
QUICK = ["overlap", "--share-device", "--pattern", "all_gather_gemm,gemm_reduce_scatter", "-n", 2, "-w", 0, *FILES]


def test_every_pattern_and_dtype_is_right(job, backend):
    arguments = [*QUICK, "--backend", backend, "--shape", "1000x4096x264", "-d", "half,bfloat16,float", "--chunks", 2]
    result = job(arguments, 3, env={"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": 1})
    assert result.code == 0, result
    rows = result.records("overlap")
    assert [(row["status"], row["backend"], row["shared_device"]) for row in rows] == [("ok", backend, True)] * 6
    for row in rows:
        assert 0 < row["comm_done_us"] <= row["pipelined_us"] >= row["compute_done_us"] > 0
        assert row["dtype"] != "float" or row["error"] < 2e-5  # TF32 would give ten times that


def test_skipping_the_wait_for_a_chunk_exits_4(job, backend):
    arguments = [*QUICK, "--backend", backend, "--shape", "2048x1024x1024", "--chunks", 4]
    result = job(arguments, inject="overlap_faults:skip_wait:1:main:-1")
    assert result.code == 4, result
    for row in result.records("overlap"):
        assert [(fault["rank"], fault["check"], fault["found"]) for fault in row["faults"]] == [(1, "pipelined", "nan")]
