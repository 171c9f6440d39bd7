"""A quick scan of nodes whose GPUs have NVLink in twos, and PCIe to the rest."""

from dataclasses import replace
from itertools import islice

import pytest

from ccbench.benchmarks.links.assess_quick import assess_quick_scan
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.quick_plan import QuickCluster, quick_plan, quick_planner
from ccbench.benchmarks.links.row import LinkSample
from tests.support.links_fabric import topology_of


def bridged(src, dst):
    return 250.0 if src // 2 == dst // 2 else 25.0


def scan(rate_GBps, most_steps, **settings):
    topology, options = topology_of(1, 8), replace(quick_plan(on_cpu=False).options, **settings)
    cluster, ledger = QuickCluster.of(topology, options, on_cpu=False), Ledger(topology, options)
    planner = quick_planner(cluster, ledger)
    steps = planner.steps()
    for step in islice(steps, most_steps):
        for src, dst in (*step.pairs, *(pair[::-1] for pair in step.pairs)):
            rate = rate_GBps(src, dst)
            figures = {"bw_GBps": rate, "samples_us": (1 / rate,) * 3, "wrong": 0}
            planner.take([LinkSample(src_rank=src, dst_rank=dst, phase=step.phase, concurrent=4, **figures)])
    is_cut_short = next(steps, None) is not None
    return assess_quick_scan([replace(row, cut_short=is_cut_short) for row in ledger.final_rows()], cluster)


@pytest.mark.parametrize("steps", range(1, 7))
def test_without_all_its_pairs_a_lone_node_is_inconclusive(steps):
    found = scan(bridged, steps)
    assert (found.word, found.blamed) == ("INCONCLUSIVE", ()), found.text


def test_with_all_its_pairs_it_passes():
    assert scan(bridged, 100).word == "PASS"


def test_a_slow_gpu_is_still_blamed():
    found = scan(lambda *ends: 25.0 if 3 in ends else 250.0, 100)
    assert (found.word, found.blamed) == ("FAIL", ("node0",))


def test_a_limit_needs_no_other_pairs():
    assert scan(lambda *ends: 25.0, 3, scaleup_bw=200.0).word == "FAIL"
