"""What `ccbench tune` shows of made-up rows, at 80 columns."""

import pytest

from ccbench.benchmarks.tune import BENCHMARK
from ccbench.benchmarks.tune.assess import assess
from ccbench.benchmarks.tune.row import TuneRow
from ccbench.core.statement import Statement
from ccbench.results.records import Outcome, Run
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import resolve
from ccbench.verdict.assessment import Criteria

WINS = {"best": True, "range_speedup": 1.5, "range_speedup_low": 1.4, "range_speedup_high": 1.6}


def row(variant, size_bytes=1024, **more):
    return TuneRow(test="reduce_scatter", dtype="bfloat16", op="sum", size_bytes=size_bytes, variant=variant, **more)


@pytest.mark.parametrize(
    ("winner", "other", "shown"),
    [
        (*(f"OMPI_MCA_coll_tuned_reduce_scatter_block_algorithm={name}" for name in ("butterfly", "99")), "butterfly"),
        ("NCCL_MIN_NCHANNELS=32 NCCL_MAX_NCHANNELS=32", "NCCL_ALGO=Ring", "NCCL_MIN_NCHANNELS=32"),
    ],
)
def test_long_variables_leave_a_line_for_each_variant(monkeypatch, capsys, winner, other, shown):
    monkeypatch.setenv("COLUMNS", "80")
    view = BENCHMARK.view(BENCHMARK.plan.of(resolve(BENCHMARK.groups, [])))
    for size_bytes in (2**17, 2**27):
        view(row("current", size_bytes, speedup=1.0))
        view(row(winner, size_bytes, speedup=1.5, algorithm="RING", protocol="SIMPLE", **WINS))
        view(row(other, size_bytes, status="unsupported"))
    view(Outcome(exit_code=0, text="OK: 6 rows; exit 0", complete=True))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    variant_line, winner_line = (line for line in lines if shown in line)
    assert "1.50" in variant_line and "128K to 128M" in winner_line and "1.50x (1.40 to 1.60)" in winner_line


def test_a_stored_doubt_comes_back_in_its_three_parts():
    doubt = Statement("NCCL_ALGO=allreduce:Tree;allgather:NVLS may be faster", "1.40x (0.90 to 2.10)", "raise --budget")
    rows = [row("a", time_us=1.0, undecided=doubt.sentence)]
    (fault,) = assess(StoredRun(run=Run(run_id="", command="tune")), rows, Criteria()).faults
    assert fault.statement == doubt and fault.exit_code == 5
