"""--data-dir, against files that numpy made."""

import numpy as np
import pytest

from ccbench.benchmarks.overlap.operands import load_operands
from ccbench.benchmarks.overlap.plan import ALL_GATHER_GEMM, GEMM_REDUCE_SCATTER, OverlapCase
from tests.support.harness import FILES

M, K, N = 10, 24, 6
OWN = [slice(0, 4), slice(4, 8), slice(8, 10)]
CASE = OverlapCase(ALL_GATHER_GEMM, "half", M, K, N)
RUN = ["overlap", "-n", 1, "-w", 0, "--chunks", 2, "--shape", CASE.shape, "-d", "half", "--data-dir", ".", *FILES]


def write(folder, pattern=ALL_GATHER_GEMM, one_golden=True):
    """Three ranks' files. Returns each rank's right output."""
    random = np.random.default_rng(1)
    a, b = (random.normal(size=(3, *shape)).astype(np.float16).astype(float) for shape in ((M, K), (K, N)))
    if pattern == ALL_GATHER_GEMM:
        b = b[[0, 0, 0]] if one_golden else b
        inputs, whole, outputs = [a[0][own] for own in OWN], a[0] @ b[0], a[0] @ b
    else:
        inputs, whole = a, (a @ b).sum(0)
        outputs = [whole[own] for own in OWN]
    for rank in range(3):
        inputs[rank].astype(np.float16).tofile(folder / f"pe_{rank}_a.bin")
        b[rank].astype(np.float16).tofile(folder / f"pe_{rank}_b.bin")
        golden, name = (whole, "golden.bin") if one_golden else (outputs[rank], f"golden_{rank}.bin")
        golden.astype(np.float32).tofile(folder / name)
    return outputs


@pytest.mark.parametrize("one_golden", [True, False])
@pytest.mark.parametrize("pattern", [ALL_GATHER_GEMM, GEMM_REDUCE_SCATTER])
def test_outputs_are_written_back_in_the_true_shape(job, tmp_path, pattern, one_golden):
    outputs = write(tmp_path, pattern, one_golden)
    result = job([*RUN, "--pattern", pattern], 3)
    assert result.code == 0, result
    for rank, right in enumerate(outputs):
        written = np.fromfile(tmp_path / f"output_rank{rank}.bin", np.float32).reshape(right.shape)
        np.testing.assert_allclose(written, right, atol=0.03)


def test_a_golden_file_that_differs_in_one_element_exits_4(job, tmp_path):
    outputs = write(tmp_path, one_golden=False)
    outputs[2][9, 1] += 0.002 * abs(outputs[2]).max()
    outputs[2].astype(np.float32).tofile(tmp_path / "golden_2.bin")
    result = job(RUN, 3)
    assert result.code == 4, result
    (row,) = result.records("overlap")
    assert [(fault["rank"], fault["offset"], fault["wrong"]) for fault in row["faults"]] == [(2, 9 * N + 1, 1)]
    assert "row 9, column 1, from the rows of rank 2" in row["reason"] and "golden file" in row["reason"]


def test_one_ranks_missing_file_stops_all_before_they_start(job, tmp_path):
    write(tmp_path)
    (tmp_path / "pe_2_a.bin").unlink()
    result = job(RUN, 3, hosts="abc")
    assert (result.code, result.out) == (2, ""), result
    (line,) = result.err.splitlines()
    assert "has no file pe_2_a.bin; expected 96 bytes, 2 x 24 in float16 (rank 2 of 3 on c" in line
    assert not list(tmp_path.glob("output_*"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("pe_1_b.bin", np.ones(K * N, np.float32), "has 576 bytes in pe_1_b.bin; expected 288 bytes"),
        ("pe_1_a.bin", np.ones(0), "has 0 bytes in pe_1_a.bin; expected 192 bytes"),
        ("golden.bin", np.ones(M * N, np.float16), "has 120 bytes in golden.bin; expected 240 bytes"),
        ("golden.bin", np.float32([1] * 8 + [np.inf] * 52), "has inf at row 1, column 2 of golden.bin"),
        ("golden.bin", np.full(M * N, 1e6, np.float32), "must be finite in float16"),
        ("pe_1_a.bin", np.full(4 * K, np.nan, np.float16), "has nan at row 0, column 0 of pe_1_a.bin"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    write(tmp_path)
    content.tofile(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        load_operands(str(tmp_path), CASE, 1, 3)


def test_an_output_that_cannot_be_written_is_refused_beforehand(tmp_path):
    write(tmp_path)
    (tmp_path / "output_rank1.bin").mkdir()
    with pytest.raises(ValueError, match="does not let output_rank1"):
        load_operands(str(tmp_path), CASE, 1, 3)


def test_a_rank_with_only_padding_has_an_empty_file(tmp_path):
    for name, count in (("pe_1_a.bin", 0), ("pe_1_b.bin", 6), ("golden.bin", 3)):
        np.ones(count, np.float32).tofile(tmp_path / name)
    assert load_operands(str(tmp_path), OverlapCase(ALL_GATHER_GEMM, "float", 1, 2, 3), 1, 2).a.shape == (0, 2)
