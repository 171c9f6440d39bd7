"""`ccbench overlap` on real gloo and MPI ranks: healthy runs, planted faults and bad input."""

import pytest

from ccbench.benchmarks.overlap.plan import PATTERNS
from tests.support.harness import FILES

QUICK = ["overlap", "-n", 2, "-w", 0, *FILES]
EVERYTHING = ["--pattern", ",".join(PATTERNS), "-d", "half,bfloat16,float"]
SMALL = ["--shape", "48x32x16", "--chunks", 2]
COLUMNS = "pattern dtype m k n nranks chunks compute_us comm_us sequential_us pipelined_us speedup overlap_pct"


def assert_sound(row, nranks):
    assert (row["status"], row["wrong"], row["nranks"], row["iters"]) == ("ok", 0, nranks, 2)
    assert row["error"] <= row["tolerance"] == {"half": 0.001, "float": 0.001, "bfloat16": 2**-7}[row["dtype"]]
    assert 0 < row["comm_done_us"] <= row["pipelined_us"] >= row["compute_done_us"] > 0
    assert row["speedup"] == pytest.approx(row["sequential_us"] / row["pipelined_us"])
    assert row["compute_GFLOPs"] == pytest.approx(2 * row["m"] * row["k"] * row["n"] / row["compute_us"] / 1e3)


@pytest.mark.parametrize("nranks", [3, pytest.param(2, marks=pytest.mark.lab), pytest.param(8, marks=pytest.mark.lab)])
def test_every_pattern_and_dtype_on_gloo(job, nranks):
    result = job([*QUICK, *EVERYTHING, "--shape", "48x32x16,31x7x5,1x9x1", "--chunks", 3], nranks)
    padded = 33 if nranks == 3 else 32
    assert result.code == 0, result
    rows = result.records("overlap")
    assert len(rows) == int(result.rows[0]["rows_planned"]) == 18
    assert set(COLUMNS.split()) <= set(result.rows[0])
    for row in rows:
        assert_sound(row, nranks)
        assert row["chunks"] == (1 if row["m"] == 1 else 3)
        assert row["padded_m"] == {48: 48, 31: padded, 1: nranks}[row["m"]]
    assert f"31x7x5: {nranks} ranks do not divide M, so it is padded to {padded} rows" in result.out
    assert f"48x32x16: {nranks} ranks do not divide" not in result.out
    assert result.out.splitlines()[-1].startswith("OK: 18 rows")
    assert not result.left


def test_mpi_pipelines_too_and_names_what_it_cannot_reduce(ccbench):
    pytest.importorskip("mpi4py")
    result = ccbench(*QUICK, *EVERYTHING, "--shape", "301x256x64", "--chunks", 2, "--backend", "mpi", "--nranks", 3)
    assert result.code == 0, result
    rows = result.records("overlap")
    for row in rows[:3] + rows[5:]:
        assert_sound(row, 3)
    assert [(row["status"], row["reason"], row["speedup"]) for row in rows[3:5]] == [
        ("unsupported", f"MPI cannot reduce {dtype}", None) for dtype in ("half", "bfloat16")
    ]


def test_one_rank_has_no_speedup_and_long_sums_stay_in_float32(job):
    result = job([*QUICK, *EVERYTHING, "--shape", "8x60000x8"], 1)
    assert result.code == 0, result
    assert "NOTHING CROSSES A LINK" in result.out
    for row in result.rows:
        assert row["status"] == "ok" and float(row["compute_us"]) > 0
        assert row["comm_us"] == row["speedup"] == row["overlap_pct"] == row["pipelined_GBps"] == ""


def test_the_quickest_number_of_chunks_is_chosen(job):
    result = job([*QUICK, "--shape", "8x32x16"], inject="overlap_faults:punish_chunks_but:2:0.25")
    assert (result.code, result.rows[0]["chunks"], result.rows[0]["iters"]) == (0, "2", "2"), result
    assert "2 chunks a rank (the best tried)" in result.out


@pytest.mark.parametrize("lane", ["main", "comm"])
def test_a_late_lane_on_one_rank_costs_time_and_no_data(job, lane):
    result = job([*QUICK, *SMALL, *EVERYTHING[:2]], 3, inject=f"overlap_faults:lag:2:{lane}:0.03")
    assert result.code == 0, result
    for row in result.records("overlap"):
        assert row["compute_done_us" if lane == "main" else "comm_done_us"] >= 4 * 30_000


@pytest.mark.parametrize("lane", ["main", "comm"])
def test_skipping_the_wait_for_a_chunk_exits_4(job, lane):
    """On the main lane a chunk is used before it arrived; on the other, sent before it was multiplied."""
    patterns = PATTERNS if lane == "main" else PATTERNS[1:]
    arguments = [*QUICK, *SMALL, "--pattern", ",".join(patterns), "-n", 1]
    result = job(arguments, inject=f"overlap_faults:skip_wait:1:{lane}:0:0.25", hosts=["a", "b"])
    assert result.code == 4, result
    for row in result.records("overlap"):
        (fault,) = row["faults"]
        assert (row["status"], row["error"], fault["check"], fault["found"]) == ("wrong", None, "pipelined", "nan")
        assert (fault["rank"], fault["host"]) == ((1, "b") if lane == "main" else (0, "a"))
        assert row["wrong"] >= 12 * 16
    assert "used before it arrived" in result.out and result.out.splitlines()[-1].startswith("WRONG DATA")


@pytest.mark.parametrize(
    ("fault", "pattern", "check"),
    [
        ("drop_last_gemm:1", "all_gather_gemm,gemm_reduce_scatter", "pipelined"),
        ("spoil:1:exchange", "all_gather_gemm,gemm_reduce_scatter", "pipelined"),
        ("spoil:1:exchange:3", "all_gather_gemm", "pipelined"),  # in the first timed pipeline alone
        ("spoil:1:all_gather", "all_gather_gemm", "sequential"),
        ("spoil:1:reduce_scatter", "gemm_reduce_scatter", "sequential"),
    ],
)
def test_wrong_data_on_one_rank_is_named(job, fault, pattern, check):
    result = job([*QUICK, *SMALL, "--pattern", pattern, "-d", "bfloat16"], inject=f"overlap_faults:{fault}")
    assert result.code == 4, result
    for row in result.records("overlap"):
        assert [(fault["rank"], fault["check"]) for fault in row["faults"]] == [(1, check)]


def test_a_shape_that_cannot_fit_is_refused_before_any_row(job):
    result = job([*QUICK, "--shape", "8x8x8,4000000x4000000x8"])
    assert (result.code, result.out) == (2, ""), result
    (line,) = result.err.splitlines()
    assert "4000000x4000000x8" in line and "are free on" in line and line.endswith(" fits")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "8x8"], "--shape 8x8 is not MxKxN"),
        (["--shape", "8x8x8,8x0x8"], "holds 8x0x8, which is not MxKxN"),
        (["-d", "int8"], "half, bfloat16, float"),
        (["--chunks", "0"], "--chunks 0 is not a whole number from 1"),
        (["--data-dir", "in"], "add --shape MxKxN"),
        (["--data-dir", "in", "--shape", "8x8x8", "-d", "half,float"], "are for one dtype"),
    ],
)
def test_bad_settings_get_one_line(ccbench, arguments, message):
    result = ccbench("overlap", *arguments)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1), result
    assert message in result.err


def test_a_dry_run_shows_the_cases_of_a_file(ccbench, tmp_path):
    (tmp_path / "c.yaml").write_text("shape: [10 X 4 x 2, 6*4*2]\ndtype: BF16\n")
    result = ccbench("overlap", "--config", "c.yaml", "--nranks", 3, "--device", "cpu", "--dry-run")
    assert result.out.splitlines()[-2:] == [
        "  all_gather_gemm bfloat16 10x4x2: chunks 1,2,4, M padded to 12",
        "  all_gather_gemm bfloat16 6x4x2: chunks 1,2",
    ]


@pytest.mark.lab
def test_a_skipped_wait_shows_on_a_slow_link_without_help(netlab):
    arguments = [*QUICK, "--shape", "2048x2048x16", "--chunks", 4]
    assert netlab(["--hosts", 2], arguments, inject="overlap_faults:skip_wait:1:main:-1").code == 4


@pytest.mark.lab
def test_no_rate_is_above_the_wire(netlab):
    result = netlab(["--hosts", 3], [*QUICK, *EVERYTHING[:2], "--shape", "1536x512x512", "--chunks", 4])
    assert result.code == 0, result
    for row in result.records("overlap"):
        assert row["comm_GBps"] < 0.055 and row["pipelined_GBps"] < 0.055  # 400 Mbit/s, and the shaper's burst
