"""A scan that knows the switches: its rounds, and its equals."""

from collections import Counter
from dataclasses import replace

import pytest

from ccbench.benchmarks.links.schedule import Cluster
from ccbench.benchmarks.links.settings import LinkSettings
from tests.support.harness import FILES
from tests.support.links_fabric import Fabric, judged, topology_of
from tests.support.stored_runs import cli

TWO_LEAVES = (("a",),) * 4 + (("b",),) * 4
SCAN = ["links", "--size", "64K", "-n", 2, "--scaleout-bw", "1B/s", *FILES]


def topics(found):
    return {fault.topic for fault in found.faults}


@pytest.mark.parametrize(("per_host", "shared"), [(1, False), (2, False), (2, True)])
def test_no_round_sends_more_through_an_uplink_than_it_was_built_for(per_host, shared):
    paths = tuple((f"pod{host // 8}", f"leaf{host // 4}") for host in range(16) for _ in range(per_host))
    topology = replace(topology_of(16, per_host), switch_paths=paths)
    cluster = Cluster(topology, LinkSettings(oversubscription=2), frozenset(range(len(paths)) if shared else ()))
    rounds, nics = cluster.rounds(cluster.pairs()), 1 if shared else per_host
    assert sorted(pair for pairs in rounds for pair in pairs) == sorted(cluster.pairs())
    busiest = Counter()
    for pairs in rounds:
        busiest |= Counter(switch for one, other in pairs for switch in set(paths[one]) ^ set(paths[other]))
    assert (busiest["leaf0"], busiest["pod1"], max(busiest.values())) == (2 * nics, 4 * nics, 4 * nics)


def test_a_designed_uplink_passes_and_a_thinner_one_does_not():
    def scanned(room, **settings):
        return Fabric(8, noise=0.01, paths=TWO_LEAVES).cut(range(4), room=room).scan(**settings)

    assert scanned(2).word == "FAIL"
    assert scanned(2, oversubscription=2).word == "PASS"
    thin = scanned(1, oversubscription=2)
    assert (thin.word, thin.blamed) == ("FAIL", ())


def test_further_pairs_are_held_to_each_other_unless_they_are_all_slow():
    def scanned(share, paths):
        """Most pairs are within the large leaf, so they set the level."""
        fabric = Fabric(10, noise=0.002, paths=paths).cut(range(2), share)
        fabric.faults.append(lambda src, dst, *_: 0.82 if {src, dst} == {0, 9} else 1)
        return fabric.scan()

    paths = (("a",),) * 2 + (("b",),) * 8
    assert scanned(0.88, ()).word == "FAIL" and scanned(0.88, paths).word == "PASS"
    assert topics(scanned(0.7, paths)) == {"slow_cut"}


@pytest.mark.parametrize(("far_us", "word"), [(7.8, "PASS"), (12.0, "FAIL")])
def test_each_further_switch_may_add_to_the_latency(far_us, word):
    rows = Fabric(8, noise=0.002, paths=TWO_LEAVES).scan().rows
    rows = [replace(row, latency_us=5.0 if row.switches == 1 else far_us, latencies_us="") for row in rows]
    assert judged(rows).word == word
    assert judged([replace(row, switches=None) for row in rows]).word == "FAIL"


def test_slurms_variables_are_used_unasked_and_a_file_for_stored_rows(job, tmp_path):
    hosts = ["a1", "a2", "b1"]
    each = {rank: {"SLURM_TOPOLOGY_ADDR": f"top.sw_{host[0]}.{host}"} for rank, host in enumerate(hosts)}
    result = job(SCAN, nranks=3, hosts=hosts, each=each)
    distances = {(row["src_host"], row["dst_host"]): row["switches"] for row in result.records("link")}
    assert (distances["a1", "a2"], distances["b1", "a2"]) == (1, 3) and "along a rail, 3 switches" in result.out, result
    (tmp_path / "one.conf").write_text("SwitchName=all Nodes=a1,a2,b1")
    stored = cli("links", "--results", tmp_path / "run.jsonl", "--topology", tmp_path / "one.conf")
    assert "along a rail, 1 switch " in stored.out and "3 switches" not in stored.out, stored


def test_an_oversubscription_needs_the_switches(job):
    result = job([*SCAN, "--oversubscription", 2], hosts=["a1", "b1"])
    assert result.code == 2 and "give --topology" in result.err, result
