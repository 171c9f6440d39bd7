"""`--load gemm` beside real NCCL ranks that share one GPU."""

import pytest

from tests.support.harness import FILES
from tests.support.scans import HOSTS, excluded, named

pytestmark = pytest.mark.gpu
LOADED = ["--load", "gemm", "--share-device", "--size", "1M", "-n", 2, *FILES]


def test_a_healthy_gpu_is_exact_and_busy_through_a_suite(job, tmp_path):
    """The second check starts a load again in the same workers, and captures graphs beside it."""
    checks = "[{size: 64M, load: gemm, duration: 2s}, {size: [4K, 1M], load: gemm, graph: 2, duration: 1s}]"
    (tmp_path / "suite.yaml").write_text(f"checks: {checks}")
    result = job(["accept", "suite.yaml", "--backend", "nccl", *FILES], 1, timeout=60)
    assert result.code == 0 and not result.left, result
    rows = result.records("sweep")
    assert {(row["load"], row["wrong_compute"], row["status"]) for row in rows} == {("gemm", "", "ok")}
    last = [row for row in rows if not row["graph"]][-1]
    assert last["load_gemms"] > rows[0]["load_gemms"] and 0 < last["load_tflops"] < 5000
    assert last["load_power_W"] > 0 and last["load_temperature_C"] > 0
    print(result.out)


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
def test_one_flipped_bit_in_a_soak_of_graphs(job, backend):
    arguments = [*LOADED, "--backend", backend, "--graph", 2, "--duration", "2s"]
    result = job(arguments, inject="load_faults:flip_once:gpu:1:600", hosts=HOSTS, timeout=60)
    assert result.code == 4 and named(result) == [("wrong_compute", [1], ["b"])], result
    assert "wrong compute on b, rank 1\n  evidence: 1 of " in result.out
    assert {row["status"] for row in result.rows} == {"ok"} and not result.left


@pytest.mark.parametrize("backend", ["nccl", "nccl-direct"])
def test_a_scan_with_a_rank_that_is_wrong_from_its_first(job, backend):
    arguments = ["links", *LOADED, "--backend", backend, "--exclude-file", "bad"]
    result = job(arguments, inject="load_faults:always_wrong:gpu:0", hosts=HOSTS, timeout=60)
    assert (result.code, excluded(result)) == (4, "a\n") and named(result) == [("wrong_compute", [0], ["a"])], result
    assert "its first GEMM had 1 wrong element, and the later ones repeated it" in result.out
    assert {row["status"] for row in result.rows} == {"ok"} and not result.left
