"""The survey and its judge, on a modelled fabric."""

import math
import random
from dataclasses import dataclass, replace

import pytest

from ccbench.benchmarks.fabric import BENCHMARK
from ccbench.benchmarks.fabric.hosts import loaded_pct
from ccbench.benchmarks.fabric.infer import infer_leaves
from ccbench.benchmarks.fabric.outputs import FileWriter
from ccbench.benchmarks.fabric.plan import FabricPlan
from ccbench.benchmarks.fabric.tree import Tree
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import flag_layer, resolve
from tests.support.gallery.cluster import GalleryCluster
from tests.support.gallery.machines import GALLERY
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


def fabric_of(sizes, uplinks, **more):
    """Leaves of so many hosts, whose uplinks carry so many NICs."""
    paths = [(f"sw{leaf}",) for leaf, size in enumerate(sizes) for _ in range(size)]
    return ModelledFabric(paths, {f"sw{leaf}": nics for leaf, nics in enumerate(uplinks)}, **more)


@pytest.mark.parametrize("shape", [(2, 4), (2, 12), (4, 8)])
def test_a_topology_of_one_switch_is_tested_at_any_size(shape):
    one_switch = [()] * math.prod(shape)
    assert "no pairs of" in ModelledFabric.of(*shape).surveyed(one_switch)[1].text
    rows, found = ModelledFabric.of(*shape, 4).surveyed(one_switch, limit=4)
    assert (found.word, topics(found), found.blamed) == ("FAIL", {"miscabled"}, ())
    assert {row.filed_under for row in rows if row.is_of_host} == {"the top switch"}


def test_that_no_pairs_slow_each_other_is_said_only_if_pairs_ran():
    rows = tuple(row for row in ModelledFabric.of(1, 8).surveyed()[0] if row.test != "pairs")
    found = BENCHMARK.assess_run(StoredRun(run=Run(run_id="1", command="fabric"), rows=rows))
    assert "no pairs" not in found.text


@pytest.mark.parametrize("seed", range(3))
def test_a_large_topology_that_has_nothing_to_do_with_the_cables_does_not_pass(seed):
    fabric = ModelledFabric.of(6, 8, 2, shuffled=True, seed=seed)
    _, found = fabric.surveyed(sorted(fabric.paths))
    assert "miscabled" in topics(found) and not found.blamed


def test_a_topology_that_lacks_a_thin_level_does_not_pass():
    fabric = ModelledFabric.of(16, 4, per_pod=4)
    fabric.uplinks |= {f"pod{pod}": 16 / 1.3 for pod in range(4)}
    # In this order of leaves, the bisection's halves share every pod.
    filed = [(f"sw{int(leaf[2:]) % 2}-{leaf[2:]}",) for _, leaf in fabric.paths]
    _, found = fabric.surveyed(filed)
    assert found.word == "INCONCLUSIVE" and "no known switch explains" in found.text


def test_a_leaf_that_only_some_of_its_hosts_could_load_is_undecided():
    fabric = fabric_of([6, 2], [2, 2])
    _, found = fabric.surveyed(fabric.paths)
    assert found.word == "INCONCLUSIVE" and "only 2 of the 6 hosts of sw0" in found.text
    assert "run on these hosts and 6 or more of other switches" in found.text
    assert fabric.surveyed(fabric.paths, limit=3)[1].word == "PASS"  # two NICs are all that 3 to 1 asks of six
    fabric = fabric_of([6, 2, 4], [2, 2, 4])
    assert "uplinks of sw0 " in fabric.surveyed(fabric.paths)[1].text


def test_with_one_host_on_each_leaf_the_nics_rate_is_unknown():
    fabric = fabric_of([1] * 6, [0.5] * 6)
    _, found = fabric.surveyed(fabric.paths)
    assert found.word == "INCONCLUSIVE" and "two hosts on one leaf" in found.text
    fabric = fabric_of([2, 1, 1, 1, 1], [2, 1, 1, 1, 1])
    assert fabric.surveyed(fabric.paths)[1].word == "PASS"
    fabric = fabric_of([2, 1, 1, 1, 1], [1, 0.5, 0.5, 0.5, 0.5])
    _, found = fabric.surveyed(fabric.paths)
    assert (found.word, found.blamed) == ("FAIL", ())


@pytest.mark.parametrize("ratio", [1.2, 1.5])
@pytest.mark.parametrize("per_leaf", [4, 6, 16])
def test_without_a_file_mild_oversubscription_never_passes(per_leaf, ratio):
    for seed in range(4):
        _, found = ModelledFabric.of(2, per_leaf, ratio, shuffled=True, seed=seed).surveyed()
        assert found.exit_code and not found.blamed


def test_without_a_file_a_full_fabric_passes_only_where_every_split_was_loaded():
    assert ModelledFabric.of(2, 6).surveyed()[1].word == "PASS"
    _, found = ModelledFabric.of(2, 8).surveyed()
    assert found.word == "INCONCLUSIVE" and "give --topology" in found.text
    assert ModelledFabric.of(2, 8).surveyed(limit=3)[1].word == "PASS"


def test_without_a_file_one_thin_rail_of_eight_is_found():
    fabric = ModelledFabric.of(2, 4, shuffled=True, rails=(*[{}] * 7, {"sw0": 2}))
    (fault,) = fabric.surveyed()[1].faults
    assert fault.topic == "slow_uplink" and fault.text.startswith("rail 7: ")


def test_of_two_leaves_neither_is_named_alone_whatever_collides():
    for seed in range(20):
        fabric = fabric_of([3, 3], [1.2, 3], nics={4: 0.23}, ecmp=True, noise=0.002, seed=seed)
        _, found = fabric.surveyed(fabric.paths)
        assert "the uplinks between" in " ".join(fault.text for fault in found.faults)
        assert not any("uplinks of sw1 " in fault.text for fault in found.faults)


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


@pytest.mark.parametrize(
    ("loaded_pct", "word"), [(100, "PASS"), (80, "PASS"), (50, "INCONCLUSIVE"), (12.5, "INCONCLUSIVE")]
)
def test_a_fabric_does_not_pass_on_a_few_of_each_host_s_nics(loaded_pct, word):
    fabric = ModelledFabric.of(3, 4)
    rows = tuple(replace(row, nics_loaded_pct=loaded_pct) for row in fabric.surveyed(fabric.paths)[0])
    assert BENCHMARK.assess_run(StoredRun(run=Run(run_id="1", command="fabric"), rows=rows)).word == word


@pytest.mark.parametrize("machine", GALLERY, ids=lambda machine: machine.name)
def test_a_rank_for_each_gpu_loads_a_real_machine_s_nics_and_one_rank_does_not(machine, tmp_path):
    cluster = GalleryCluster(machine, tmp_path)
    wirings = cluster.wirings(cluster.joined()[2])[: machine.gpus]
    assert loaded_pct(wirings) > 50 >= loaded_pct(wirings[:1])


@pytest.mark.parametrize(("per_leaf", "is_written"), [(6, True), (8, False)])
def test_one_switch_is_exported_only_where_it_was_proven(tmp_path, per_leaf, is_written):
    """Given back as --topology, the file would turn INCONCLUSIVE into PASS."""
    export = tmp_path / "found.conf"
    writer = FileWriter(FabricPlan(resolve(BENCHMARK.groups, [flag_layer({"export": export})])))
    for row in ModelledFabric.of(2, per_leaf).surveyed()[0]:
        writer.see(row)
    assert (not list(writer.conclude(None)), export.exists()) == (is_written, is_written)


def test_a_fabric_that_passes_has_no_negative_margin():
    fabric = ModelledFabric.of(8, 4, 2, per_pod=2)
    fabric.uplinks |= {f"sw{leaf}": 2.1 for leaf in range(8)}
    _, found = fabric.surveyed(fabric.paths, limit=2)
    assert found.word == "PASS" and {margin.limit for margin in found.margins} == {"oversubscription"}
    assert min(margin.margin_pct for margin in found.margins) > 0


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


@dataclass
class DisturbedFabric(ModelledFabric):
    """Hosts 0 and 1 share a leaf, but are slow together in the first rounds."""

    def run(self, flows, both_ways=False):
        (rates,) = super().run(flows, both_ways)
        is_disturbed = self.rounds <= 12
        return [
            [rate / 5 if is_disturbed and flow == (0, 1) else rate for flow, rate in zip(flows, rates, strict=True)]
        ]


def test_the_leaves_are_found_although_one_pair_was_slow_for_a_while():
    rows, found = DisturbedFabric.of(2, 3, 2).surveyed()
    assert leaves_in(rows) == [["node0", "node1", "node2"], ["node3", "node4", "node5"]]
    assert topics(found) == {"slow_uplink"}


def test_a_pair_that_was_slow_for_a_while_keeps_a_full_fabric_from_passing():
    assert DisturbedFabric.of(2, 3, 1).surveyed()[1].exit_code


def test_a_second_inference_that_misses_a_pair_that_is_always_slow_does_not_count():
    fabric, rounds = ModelledFabric.of(2, 3, 2), []

    def measure(pairs):
        """The pair 0-1 is fast only when the second inference's own rounds come upon it."""
        rounds.append(pairs)
        (rates,) = fabric.run(pairs, both_ways=True)
        is_bad = len(rounds) <= 12 or list(pairs) == [(0, 1)]
        return [rate / 5 if is_bad and pair == (0, 1) else rate for pair, rate in zip(pairs, rates, strict=True)]

    assert not infer_leaves(6, measure, random.Random(0)).is_clear
