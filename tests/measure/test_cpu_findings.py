"""Which ranks are named for their CPU, from given readings."""

import pytest

from ccbench.measure.observers import CpuFindings, CpuSpeed
from ccbench.results.records import Metric
from tests.support.stored_runs import row


def reading(name, rank, value):
    return Metric(source="cpu", name=name, host="ab"[rank // 2], rank=rank, value=value)


def concluded(readings, measurements):
    judge = CpuFindings()
    for record in (*(row(row=number + 1) for number in range(measurements)), *readings):
        judge.see(record)
    return list(judge.conclude(None))


def named(readings):
    return [(finding.topic, finding.ranks) for finding in concluded(readings, measurements=8)]


@pytest.mark.parametrize(
    ("share_pct", "measurements", "findings"),
    [(25, 5, [("contended_cpu", (1,))]), (24.9, 8, []), (100, 4, [])],
    ids=["a quarter of the time in most measurements", "always a little less", "in only half of them"],
)
def test_a_rank_is_named_where_it_mostly_waits_long_for_a_cpu(share_pct, measurements, findings):
    assert named([reading("run_queue_delay", 1, share_pct)] * measurements) == findings


def test_each_cause_has_one_finding_for_all_hosts():
    waits = [reading("run_queue_delay", rank, 60 + rank) for rank in (0, 1, 3)]
    assert [finding.text for finding in concluded([*waits, reading("slowdown", 2, 2.0)], measurements=1)] == [
        "ranks 0-1,3 on a, b waited for a CPU, up to 63% of the time; the times include that",
        "the CPUs of rank 2 on b ran up to 2.0 times slower than usual; the times include that",
    ]


def test_a_cpu_is_slow_against_the_other_ranks_and_against_earlier_rows():
    observer = CpuSpeed()

    def slowdowns(*loops_s):
        stored = observer.worth_storing([reading("slowdown", rank, loop_s) for rank, loop_s in enumerate(loops_s)])
        return {metric.rank: metric.value for metric in stored}

    assert slowdowns(2.0, 2.6, 4.0, 2.0) == {2: 2.0}
    assert slowdowns(3.0, 3.0, 3.0, 3.0) == dict.fromkeys(range(4), 1.5)
