"""That the figures mean what they say. Only lower bounds and wide ratios: speed is for the benchmarks to show."""

import pytest

from ccbench.benchmarks.sweep import BENCHMARK
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.measure.policies import Pacing
from ccbench.measure.stats import Samples, late_rank
from ccbench.results.records import HostInfo, Nic, Run
from ccbench.results.stored import StoredRun
from tests.support.harness import FILES

WIRE_GBPS = 0.05


@pytest.mark.parametrize("measure", ["bw", "latency"])
def test_the_time_ends_when_the_data_has_arrived(job, measure):
    result = job(["--size", 8, "-n", 4, "--measure", measure, *FILES], inject="faults:complete_late:0.01")
    assert float(result.rows[0]["time_us"]) >= 10_000


def test_a_rank_that_arrives_late_at_each_size_moves_no_figure(job):
    result = job(["--size", "8,16", "-n", 1, *FILES], inject="faults:arrive_late_at_each_size:1:1")
    assert [float(row["worst_us"]) < 500_000 for row in result.rows] == [True, True]


def test_a_rank_that_sleeps_before_each_operation_is_named(job):
    result = job(
        ["all_reduce", "broadcast", "--size", "1K,1M", "-n", 16, *FILES], 4, inject="faults:sleep_before_each:2:0.005"
    )
    assert result.code == 0
    assert {row["late_rank"] for row in result.rows} - {""} == {"2"}
    assert [finding["ranks"] for finding in result.records("finding") if finding["topic"] == "late"] == [[2]]
    assert " is late\n  evidence: it enters operations" in result.out


def test_a_slow_operation_makes_nobody_late(job):
    result = job(["--size", "1K", "-n", 8, *FILES], 3, inject="faults:complete_late:0.02")
    assert result.rows[0]["late_rank"] == "" and "is late" not in result.out


def test_a_soak_lists_its_dips_with_the_late_rank(job):
    result = job(["--size", 8, "-n", 4, "--duration", 7, *FILES], inject="faults:sleep_before_each:1:0.1:3")
    assert result.code == 0 and len(result.rows) > 5 and {row["status"] for row in result.rows} == {"ok"}
    assert "worst(us)" in result.out
    assert any(finding["ranks"] == [1] and "dip at 0:00:" in finding["text"] for finding in result.records("finding"))


def test_a_soak_checks_the_data_all_the_way(job):
    result = job(["--size", "1K", "-n", 2, "-w", 0, "--duration", 3, *FILES], inject="faults:flip_after:1:8")
    assert result.code == 4 and (result.rows[0]["status"], result.rows[-1]["status"]) == ("ok", "wrong")


def test_the_median_of_the_slowest_rank():
    samples = Samples([4, 7])
    samples.add([[1, 9, 2], [3, 1, 4]], [10, 10, 10], only_sends=[False, False])
    assert (samples.times_s, samples.median_s, samples.slowest_rank) == ([3, 9, 4], 4, 4)


def test_a_senders_own_clock_never_counts():
    samples = Samples([0, 1], "mean")
    samples.add([[0.05], [1.0]], [1], only_sends=[True, False])
    assert samples.median_s == 1.0


def test_lateness_that_the_row_does_not_show_is_no_finding():
    entries_s = {0: 2e-5, 1: 5e-3, 2: 3e-5}
    assert late_rank(entries_s, 6e-3)[0] == 1 and late_rank(entries_s, 1e-3) is None
    assert late_rank(entries_s, 1.0) is None, "beside so long an operation it costs nothing"


@pytest.mark.parametrize("latency", [False, True])
@pytest.mark.parametrize("operation_s", [1e-6, 1e-3, 0.3, 50])
@pytest.mark.parametrize("iters", [1, 7, 1000, 100_003])
def test_fixed_iterations_are_all_run_in_blocks_well_under_the_timeout(iters, operation_s, latency):
    pacing, done = Pacing(iters, latency, 0, timeout_s=5), 0
    while blocks := pacing.next_round(operation_s, done, done, 0, 0):
        assert min(blocks) >= 1 and max(blocks) * operation_s <= max(operation_s, 0.5)
        done += sum(blocks)
    assert done == iters


def test_adaptive_rounds_end_when_steady_or_out_of_time():
    pacing = Pacing(None, False, 0, timeout_s=120)
    assert pacing.next_round(1e-5, 4000, 5, 0.04, spread_pct=20)
    assert not pacing.next_round(1e-5, 4000, 5, 0.04, spread_pct=0.1)
    assert not pacing.next_round(1e-5, 4000, 5, 5.0, spread_pct=20)
    assert pacing.next_round(1e-2, 20, 5, 0.2, spread_pct=20) and not pacing.next_round(1e-5, 4000, 20, 0.2, 20)


def findings(busbws, rate_Gbps=None):
    hosts = tuple(HostInfo(name=name, cards=(Nic(name="ib0", rate_Gbps=rate_Gbps),)) for name in "ab")
    rows = tuple(
        SweepRow(test="all_reduce", hosts="a,b", size_bytes=2**power, time_us=1.0, busbw_GBps=busbw)
        for power, busbw in enumerate(busbws, start=19)
    )
    return BENCHMARK.assess_run(StoredRun(run=Run(run_id="r", command="run", hosts=hosts), rows=rows)).findings


def test_the_summary_points_out_a_dip():
    assert not findings([20, 40, 45, 41, 48, 50])
    (dip,) = findings([20, 40, 9, 8, 12, 50, 52])
    assert "at 2M to 8M: busBW falls to 8 GB/s from 40 at 1M" in dip.text


def test_bus_bandwidth_above_the_nominal_rate_is_a_note():
    assert not findings([40, 49], rate_Gbps=400)
    (note,) = findings([40, 70], rate_Gbps=400)
    assert note.exit_code == 0 and "in-switch reduction" in note.text


@pytest.mark.lab
@pytest.mark.parametrize("hosts", [2, 4])
def test_no_test_beats_the_wire_and_the_rings_fill_it(netlab, hosts):
    result = netlab(["--hosts", hosts], ["all", "--size", "1M,8M", *FILES], timeout=300)
    shares = {(r["test"], r["size_bytes"]): float(r["busbw_GBps"]) / WIRE_GBPS for r in result.rows if r["busbw_GBps"]}
    print({key: round(share, 3) for key, share in shares.items()})
    assert result.code == 0 and len(shares) == 20 and max(shares.values()) <= 1.05
    # Between two hosts gloo's own all_gather reaches only about 60%, in a bare loop too.
    rings = ["send_recv", "all_reduce"] + ["all_gather"] * (hosts > 2)
    assert min(shares[test, str(2**23)] for test in rings) >= 0.8


@pytest.mark.lab
@pytest.mark.parametrize("ranks_time", ["max", "mean", "rank0"])
def test_one_send_is_never_faster_than_the_wire(netlab, ranks_time):
    arguments = ["send_recv", "broadcast", "--pairs", "0,1", "--size", "1M", "-n", 1, "--ranks-time", ranks_time]
    result = netlab(["--hosts", 2], [*arguments, *FILES])
    most_GBps = WIRE_GBPS * 2**20 / (2**20 - 2**16)  # the shaper lets the first 64K through at once
    assert [float(row["busbw_GBps"]) <= most_GBps for row in result.rows] == [True, True]
