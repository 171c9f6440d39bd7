"""Which ranks are named for their CPU, from given readings."""

import pytest

from ccbench.measure.observers import CpuFindings, CpuSpeed
from ccbench.results.records import Metric
from tests.support.stored_runs import row


def reading(name, rank, value):
    return Metric(source="cpu", name=name, host="ab"[rank // 2], rank=rank, value=value)


def named(readings, measurements=8):
    judge = CpuFindings()
    for record in (*(row(row=number + 1) for number in range(measurements)), *readings):
        judge.see(record)
    return [(finding.topic, finding.ranks) for finding in judge.conclude(None)]


@pytest.mark.parametrize(
    ("share_pct", "measurements", "findings"),
    [(25, 2, [("contended_cpu", (1,))]), (24.9, 8, []), (100, 1, [])],
    ids=["a quarter of the time in a quarter of the rows", "always a little less", "once"],
)
def test_a_rank_is_named_where_it_often_waits_long_for_a_cpu(share_pct, measurements, findings):
    assert named([reading("run_queue_delay", 1, share_pct)] * measurements) == findings


def test_each_host_and_symptom_has_one_finding():
    waits = [reading("run_queue_delay", rank, 60) for rank in (0, 1, 3)]
    assert named([*waits, reading("slowdown", 2, 2.0)], measurements=1) == [
        ("contended_cpu", (0, 1)),
        ("contended_cpu", (3,)),
        ("slow_cpu", (2,)),
    ]


def test_a_cpu_is_slow_against_the_other_ranks_and_against_earlier_rows():
    observer = CpuSpeed()

    def slowdowns(*loops_s):
        stored = observer.worth_storing([reading("slowdown", rank, loop_s) for rank, loop_s in enumerate(loops_s)])
        return {metric.rank: metric.value for metric in stored}

    assert slowdowns(2.0, 2.6, 4.0, 2.0) == {2: 2.0}
    assert slowdowns(3.0, 3.0, 3.0, 3.0) == dict.fromkeys(range(4), 1.5)
