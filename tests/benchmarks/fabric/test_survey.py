"""The survey and its judge, on a modelled fabric."""

import math
from dataclasses import replace

import pytest

from ccbench.benchmarks.fabric import BENCHMARK
from ccbench.benchmarks.fabric.tree import Tree
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from tests.support.scorecard.fabric import ModelledFabric, case


def topics(found):
    return {fault.topic for fault in found.faults}


def ratios(rows):
    return [row.ratio for row in rows if row.test.startswith("uplink")]


def leaves_in(rows):
    return sorted(sorted(row.host_names) for row in rows if row.test == "uplink_out")


def leaves_of(fabric):
    return sorted(sorted(f"node{host}" for host in leaf) for leaf in Tree(fabric.paths).leaves)


@pytest.mark.parametrize("ratio", [1.5, 2, 4])
@pytest.mark.parametrize("shape", [(2, 3), (2, 4), (3, 2)])
def test_without_a_file_it_finds_the_leaves_and_their_oversubscription(shape, ratio):
    for seed in range(5):
        fabric = ModelledFabric.of(*shape, ratio, shuffled=True, seed=seed)
        rows, found = fabric.surveyed()
        assert leaves_in(rows) == leaves_of(fabric) and ratios(rows) == pytest.approx([ratio] * 2 * shape[0], rel=0.1)
        assert (topics(found), found.blamed) == ({"slow_uplink"}, ())
        assert fabric.surveyed(limit=ratio)[1].word == "PASS"


def test_a_full_fabric_behaves_as_one_switch():
    _, found = ModelledFabric.of(2, 4).surveyed()
    assert found.word == "PASS" and "behaves as one switch" in found.text


def test_a_thin_uplink_is_named_beside_a_slow_host_and_a_slow_host_alone_names_no_switch():
    fabric = ModelledFabric.of(3, 4, nics={0: 0.4})
    _, found = fabric.surveyed(fabric.paths)
    assert (topics(found), found.blamed) == ({"slow_host"}, ("node0",))
    fabric.uplinks["sw1"] = 2
    _, found = fabric.surveyed(fabric.paths)
    (thin,) = (fault for fault in found.faults if fault.topic == "slow_uplink")
    assert "uplinks of sw1 " in thin.text and "node" not in thin.text and found.blamed == ("node0",)


def test_a_thin_uplink_on_one_rail_is_not_averaged_away():
    fabric = ModelledFabric.of(3, 4, rails=({}, {}, {"sw2": 3}, {}))
    (fault,) = fabric.surveyed(fabric.paths)[1].faults
    assert fault.text.startswith("rail 2: the uplinks of sw2 ")


def test_a_thin_pod_is_named_and_not_its_leaves():
    fabric = ModelledFabric.of(12, 4, per_pod=4)
    fabric.uplinks["pod1"] /= 2
    (fault,) = fabric.surveyed(fabric.paths)[1].faults
    assert fault.topic == "slow_uplink" and "uplinks of pod1 " in fault.text


@pytest.mark.parametrize(("leaves", "per_leaf", "ratio"), [(2, 4, 1.5), (2, 3, 2), (3, 2, 2), (6, 8, 2)])
def test_two_swapped_hosts_are_miscabled(leaves, per_leaf, ratio):
    fabric = ModelledFabric.of(leaves, per_leaf, ratio)
    filed = [fabric.paths[-1], *fabric.paths[1:-1], fabric.paths[0]]
    rows, found = fabric.surveyed(filed, ratio)
    if per_leaf == 2:  # either host of each leaf may be the one that was moved
        assert (found.word, found.blamed) == ("FAIL", ()) and topics(found) == {"miscabled"}
        return
    assert {row.hosts for row in rows if row.filed_under} == {"node0", f"node{len(filed) - 1}"}
    assert (topics(found), found.blamed) == ({"miscabled"}, ())


def test_collisions_are_told_from_a_lack_of_capacity():
    fabric = ModelledFabric.of(4, 8, ecmp=True)
    assert topics(fabric.surveyed(fabric.paths)[1]) == {"congestion"}
    fabric.uplinks["sw2"] = 2
    (thin,) = (fault for fault in fabric.surveyed(fabric.paths)[1].faults if fault.topic == "slow_uplink")
    assert "uplinks of sw2 " in thin.text


@pytest.mark.parametrize("faults", [{}, {"ratio": 2, "nics": {0: 0.3}}], ids=["healthy", "slow"])
def test_ranks_that_waited_for_a_cpu_neither_pass_nor_fail(faults):
    fabric = ModelledFabric.of(3, 4, **faults)
    rows = tuple(replace(row, cpu_wait_pct=60) for row in fabric.surveyed(fabric.paths)[0])
    found = BENCHMARK.assess_run(StoredRun(run=Run(run_id="1", command="fabric"), rows=rows))
    assert (found.word, found.blamed) == ("INCONCLUSIVE", ())


def test_hosts_behind_a_switch_that_the_inference_missed_are_not_blamed():
    drawn = case(1405, 48)
    assert drawn.exit_code and not drawn.blames_innocent, drawn


def test_three_hosts_prove_nothing():
    assert ModelledFabric.of(1, 3).surveyed()[1].word == "INCONCLUSIVE"


@pytest.mark.slow
def test_with_a_topology_the_rounds_do_not_grow_with_the_hosts():
    rounds = []
    for leaves, per_leaf in ((6, 4), (33, 32)):
        fabric = ModelledFabric.of(leaves, per_leaf)
        assert fabric.surveyed(fabric.paths)[1].word == "PASS"
        rounds.append(fabric.rounds)
    assert rounds[0] == rounds[1]


@pytest.mark.parametrize("leaves", [4, 8, *(pytest.param(many, marks=pytest.mark.lab) for many in (16, 32))])
def test_without_one_they_grow_as_s_log_s(leaves):
    fabric = ModelledFabric.of(leaves, 8, 2, shuffled=True)
    assert leaves_in(fabric.surveyed(limit=2)[0]) == leaves_of(fabric)
    assert fabric.rounds <= 100 + 3 * leaves * math.log2(leaves)
