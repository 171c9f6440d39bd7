"""What a quick scan concludes when its time runs out, on made-up rates."""

from dataclasses import replace
from itertools import islice

import pytest

from ccbench.benchmarks.links.assess_quick import assess_quick_scan
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.quick_plan import QuickCluster, quick_plan, quick_planner
from ccbench.benchmarks.links.row import LinkSample
from tests.support.links_fabric import topology_of


def bridged(src, dst):
    """NVLink in twos, and PCIe to the rest."""
    return 250.0 if src // 2 == dst // 2 else 25.0


def scan(rate_GBps, most_steps, hosts=1, ranks_per_host=8, **settings):
    topology = topology_of(hosts, ranks_per_host)
    options = replace(quick_plan(on_cpu=False).options, **settings)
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


@pytest.mark.parametrize(
    ("sending_GBps", "receiving_GBps", "steps", "word", "blamed"),
    [
        (0.5, 0.5, 1, "FAIL", ()),
        (0.5, 0.5, 2, "FAIL", ("node2",)),
        (0.5, 50.0, 1, "INCONCLUSIVE", ()),
        (25.0, 25.0, 1, "INCONCLUSIVE", ()),
    ],
    ids=["one pair crawls both ways", "two pairs crawl", "one measurement crawls", "half the rate needs a retest"],
)
def test_two_crawling_measurements_stop_the_job(sending_GBps, receiving_GBps, steps, word, blamed):
    def rate_GBps(src, dst):
        return sending_GBps if src == 2 else receiving_GBps if dst == 2 else 50.0

    found = scan(rate_GBps, steps, hosts=4, ranks_per_host=1)
    assert (found.word, found.blamed) == (word, blamed), found.text
    assert {host.host: host.status for host in found.host_verdicts}["node2"] != "pass"
