"""The schedule, the retests and the verdict, on modelled clusters."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccbench.benchmarks.links.rate_units import RateUnit
from ccbench.benchmarks.links.schedule import Cluster, path_of
from ccbench.benchmarks.links.settings import SCOPES, LinkSettings
from ccbench.benchmarks.links.view import matrix
from ccbench.core.topology import Topology
from tests.support.links_fabric import KINDS, UNSTEADY_KINDS, Fabric, judged, named, planted, score, topology_of


def large(*cluster):
    return pytest.param(*cluster, marks=pytest.mark.slow)


@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=7),
    st.sampled_from([None, 2, 4]),
    st.sampled_from(list(SCOPES)),
    st.sampled_from([None, 1, 2, 3]),
    st.booleans(),
)
def test_rounds_hold_each_pair_once_share_nothing_and_leave_no_rank_out(sizes, group, scope, partners, shared):
    topology = Topology.of([f"h{host}" for host, size in enumerate(sizes) for _ in range(size)], None, group)
    ranks, settings = range(sum(sizes)), LinkSettings(scope=(scope,), rounds=partners)
    cluster = Cluster(topology, settings, frozenset(ranks if shared else ()))
    rounds = cluster.rounds(cluster.pairs())
    pairs = [pair for pairs in rounds for pair in pairs]
    every = {pair for pair in combinations(ranks, 2) if path_of(topology, *pair) in settings.paths}
    assert len(set(pairs)) == len(pairs) and cluster.pairs_in_scope() == 2 * len(every)
    assert set(pairs) <= every if partners else set(pairs) == every
    for inside in (True, False):
        heard = [
            {r for p in some if (path_of(topology, *p) == "scaleup") == inside for r in p} for some in (pairs, every)
        ]
        assert heard[0] == heard[1]
    for pairs in rounds:
        assert len({rank for pair in pairs for rank in pair}) == 2 * len(pairs)
        nics = Counter(host for p in pairs if path_of(topology, *p) != "scaleup" for host in topology.hosts_of(p))
        assert not shared or set(nics.values()) <= {1}


@pytest.mark.parametrize(
    ("hosts", "per_host", "settings", "rounds", "partners"),
    [
        (8, 1, {}, 7, 7),
        (7, 1, {}, 7, 6),
        (8, 1, {"serial": True}, 28, 7),
        (8, 1, {"rounds": 3}, 3, 3),
        (64, 1, {}, 63, 63),
        (2, 8, {"scope": ("scaleup", "rail")}, 8, 8),
        (512, 8, {}, 15, 15),
    ],
)
def test_the_rounds_grow_with_the_partners_and_not_with_the_pairs(hosts, per_host, settings, rounds, partners):
    cluster = Cluster(topology_of(hosts, per_host), LinkSettings(**settings))
    assert len(cluster.rounds(pairs := cluster.pairs())) == rounds
    assert set(Counter(rank for pair in pairs for rank in pair).values()) == {partners}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("hosts", "per_host", "rounds"), [(4, 1, None), (8, 2, None), large(100, 1, None), large(24, 4, 4)]
)
def test_a_planted_fault_is_named_exactly(kind, hosts, per_host, rounds):
    for seed in (1, 4):
        fabric, expected = planted(kind, hosts, per_host, seed, rounds=rounds)
        assert score(fabric, fabric.scan(rounds=rounds), expected) == (True, set())


@pytest.mark.parametrize("hosts", [large(128), pytest.param(512, marks=pytest.mark.lab)])
def test_faults_of_every_kind_at_once(hosts):
    fabric = Fabric(hosts, 8)
    leaf, link = fabric.ranks(*range(64, 80)), Cluster(topology_of(hosts, 8), LinkSettings()).pairs()[-1]
    fabric.host(7, 0.7).host(30, 0.5, inside=True).plant(0.25, sends={1001}).link(*link, 0.5).cut(leaf, room=20)
    verdict = fabric.scan()
    expected = [("slow_host", fabric.ranks(7)), ("slow_host", fabric.ranks(30)), ("slow_rank", {1001})]
    assert score(fabric, verdict, [*expected, ("slow_link", set(link)), ("slow_cut", leaf)]) == (True, set())
    assert sorted(verdict.blamed) == ["node125", "node30", "node7"]
    shown = matrix(verdict.rows, RateUnit())
    assert f"20 senders and 20 receivers of {hosts}" in shown and " node7 " in shown


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["host", "sender", "cut", "uplink"])
def test_one_partner_each_gives_no_false_name(kind):
    for seed in range(3):
        fabric, expected = planted(kind, 40, 2, seed, rounds=1)
        verdict = fabric.scan(rounds=1)
        assert verdict.exit_code == 1 and not score(fabric, verdict, expected)[1]


@pytest.mark.slow
def test_a_leaf_behind_a_bad_uplink_is_no_list_of_bad_hosts():
    fabric = Fabric(200)
    verdict = fabric.cut(side := set(range(40, 48)), 0.5).scan()
    assert (named(verdict), verdict.blamed) == ([("slow_cut", side)], ())
    assert any(step.phase == "again" and len(step.pairs) > 50 for step in fabric.steps)


def test_a_slow_rail_blames_no_host():
    rail = set(range(2, 24, 4))
    verdict = Fabric(6, 4).plant(0.5, rail, rail).scan()
    assert (named(verdict), verdict.blamed) == ([("slow_rail", rail)], ())


def test_a_host_that_is_slow_over_the_network_has_its_cable_checked():
    (fault,) = Fabric(5).host(1, 0.5).scan().faults
    assert fault.blamed == ("node1",) and "cable" in fault.advice


def test_a_link_inside_a_host_is_that_host_s():
    verdict = Fabric(3, 4).link(5, 6, 0.5).scan()
    assert (named(verdict), verdict.blamed) == ([("slow_link", {5, 6})], ("node1",))
    assert "the link from rank 5 on node1 to rank 6 on node1 is slow" in verdict.findings[0].text


def test_pairs_that_are_slow_in_every_node_alike_are_wired_so():
    fabric = Fabric(3, 4)
    fabric.faults.append(lambda src, dst, path, _: 0.3 if path == "scaleup" and (src + dst) % 4 == 3 else 1)
    assert named(fabric.scan()) == []
    assert fabric.scan(scaleup_bw=350).exit_code == 1


def test_a_bridge_between_neighbours_makes_no_other_pair_slow():
    fabric = Fabric(1, 8)
    fabric.faults.append(lambda src, dst, *_: 1 if src // 2 == dst // 2 else 0.1)
    assert named(fabric.scan()) == []


def test_slow_only_under_load_is_a_finding_of_its_own():
    fabric = Fabric(6)
    fabric.faults.append(lambda src, dst, path, running: 0.5 if 2 in (src, dst) and len(running) > 1 else 1)
    verdict = fabric.scan()
    assert (named(verdict), verdict.blamed) == ([("slow_under_load", {2})], ())
    assert named(fabric.scan(serial=True)) == []


@pytest.mark.parametrize("serial", [False, True])
def test_a_passing_disturbance_of_all_is_inconclusive_and_blames_nobody(serial):
    fabric = Fabric(6)
    fabric.faults.append(lambda *_: 0.4 if len(fabric.steps) in (2, 3) else 1)
    verdict = fabric.scan(serial=serial)
    assert (verdict.exit_code, verdict.blamed) == (5, ()) and "--duration" in verdict.findings[0].text


def test_a_host_that_was_slow_for_one_whole_pass_does_not_pass_on_its_retests():
    fabric = Fabric(6)
    fabric.faults.append(lambda src, dst, *_: 0.4 if 2 in (src, dst) and fabric.steps[-1].phase == "scan" else 1)
    verdict = fabric.scan()
    assert verdict.exit_code == 1 and set(verdict.blamed) <= {"node2"}


@pytest.mark.parametrize("kind", UNSTEADY_KINDS)
@pytest.mark.parametrize(("hosts", "per_host"), [(4, 1), large(8, 2), large(20, 1)])
def test_an_unsteady_fault_gives_no_false_name(kind, hosts, per_host):
    for seed in range(3):
        fabric, expected = planted(kind, hosts, per_host, seed)
        verdict = fabric.scan()
        assert not score(fabric, verdict, expected)[1] and (verdict.exit_code or not expected)


@pytest.mark.parametrize("brief", [False, True])
@pytest.mark.parametrize("duty", [0.1, 0.5])
def test_a_long_scan_names_a_flapping_host_with_its_direction_and_share(duty, brief):
    verdict = Fabric(4).flap(duty, 0.15, sends={2}, brief=brief).scan(passes=60)
    assert named(verdict) == [("intermittent_host", {2})] and "when sending" in verdict.findings[0].text
    own = [row for row in verdict.rows if row.src_rank == 2]
    assert all(row.worst_GBps < 10 for row in own)
    assert brief or all(row.slow_share_pct > 30 * duty for row in own)


def test_two_hosts_that_flap_at_once_and_one_beside_a_steady_fault():
    two = Fabric(8).flap(0.2, 0.3, sends={2}).flap(0.2, 0.5, receives={5}).scan(passes=20)
    assert sorted(two.blamed) == ["node2", "node5"] and {topic for topic, _ in named(two)} == {"intermittent_host"}
    mixed = Fabric(8).flap(0.3, 0.3, sends={2}).host(6, 0.5).scan(passes=20)
    assert named(mixed) == [("intermittent_host", {2}), ("slow_host", {6})]


def test_two_bad_routes_of_a_host_do_not_make_it_the_culprit():
    verdict = Fabric(40).link(0, 1, 0.3).link(0, 2, 0.3).scan()
    assert (verdict.exit_code, verdict.blamed) == (1, ())


def test_a_flapping_link_blames_neither_end():
    verdict = Fabric(6).flap(0.3, 0.3, affects=lambda *way: way == (1, 4)).scan(passes=40)
    assert (named(verdict), verdict.blamed) == ([("intermittent_link", {1, 4})], ())


def test_dips_that_share_a_sender_and_are_too_few_to_blame_it_do_not_point_to_the_switches():
    """As on netlab, where most dips of a flapping host fell on one of its partners."""
    dips = {(2, 0): "7*8 48*13", (2, 1): "7*3 48*18", (2, 3): "7 48*20"}
    rows = [replace(row, rates_GBps=dips.get(row.ends, "48*21")) for row in Fabric(4, noise=0).scan().rows]
    (fault,) = judged(rows).faults
    assert (fault.topic, fault.blamed) == ("unsteady", ()) and "scan for longer: all involve node2" in fault.advice


def test_a_long_healthy_scan_passes():
    assert Fabric(4, spread=0.05).scan(passes=100).exit_code == 0


def test_a_suspect_is_not_confirmed_while_healthy_pairs_are_slow_too():
    fabric = Fabric(6)
    fabric.faults.append(lambda src, dst, *_: 0.4 if 2 in (src, dst) or fabric.steps[-1].phase != "scan" else 1)
    verdict = fabric.scan()
    assert verdict.exit_code and not verdict.blamed


def test_two_hosts_show_neither_who_is_slow_nor_that_both_are_not():
    verdict = Fabric(2).plant(0.3, sends={1}).scan()
    assert (verdict.exit_code, verdict.blamed) == (1, ()) and "more hosts" in verdict.findings[0].text
    assert [Fabric(2, 2).scan(**limit).exit_code for limit in ({}, {"scaleout_bw": 30})] == [5, 0]


@pytest.mark.parametrize(("limit", "topics"), [(50.4, []), (50.6, ["slow_everywhere"])])
def test_a_limit_has_a_margin_of_five_percent(limit, topics):
    verdict = Fabric(4, noise=0).scan(scaleout_bw=limit)
    assert ([topic for topic, _ in named(verdict)], verdict.blamed) == (topics, ())
    assert {row.status for row in verdict.rows} == {"slow" if topics else "ok"}


@pytest.mark.parametrize("limit", [46, 48, 50, 51, 52, 60])
def test_noise_around_a_limit_names_no_host(limit):
    assert [Fabric(16, seed=seed).scan(scaleout_bw=limit).blamed for seed in range(3)] == [()] * 3


@pytest.mark.parametrize("seed", range(3))
def test_a_host_that_just_misses_a_limit_does_not_drag_the_best_level_down_to_itself(seed):
    assert Fabric(4, noise=0.015, seed=seed).host(1, 0.9).scan(scaleout_bw=48).blamed == ("node1",)


@pytest.mark.parametrize("hosts", [4, 6])
def test_one_pair_that_alone_meets_a_limit_blames_none_of_the_other_hosts(hosts):
    fabric = Fabric(hosts, noise=0.015)
    fabric.faults.append(lambda src, dst, *_: 1 if {src, dst} == {0, 1} else 0.9)
    verdict = fabric.scan(scaleout_bw=48)
    assert (verdict.exit_code, verdict.blamed) == (1, ())


def test_pairs_that_just_miss_a_limit_point_to_the_host_that_they_share():
    verdict = Fabric(4, noise=0).host(1, 0.97).scan(scaleout_bw=50)
    (fault,) = verdict.faults
    assert (fault.topic, verdict.blamed) == ("slow_near_limit", ()) and "all involve node1" in fault.advice


def test_a_limit_replaces_the_median():
    assert named(Fabric(5).host(1, 0.5).scan(scaleout_bw=20)) == []
    assert Fabric(5, noise=0.005).host(1, 0.9).scan(scaleout_bw=48).blamed == ("node1",)
    most = Fabric(5).host(0, 0.5).host(1, 0.5).host(2, 0.5)
    assert sorted(most.scan(scaleout_bw=45).blamed) == ["node0", "node1", "node2"]


def test_a_host_far_below_a_class_that_is_slow_everywhere_is_still_named():
    verdict = Fabric(5).host(1, 0.5).scan(scaleout_bw=100)
    assert (named(verdict), verdict.blamed) == ([("slow_everywhere", set()), ("slow_host", {1})], ("node1",))


def test_stored_rows_are_judged_anew():
    verdict = Fabric(5).host(1, 0.7).scan()
    lenient = judged(verdict.rows, tolerance=50)
    assert (verdict.exit_code, lenient.exit_code, {row.status for row in lenient.rows}) == (1, 0, {"ok"})
    assert judged(Fabric(5).host(1, 0.7).scan(tolerance=50).rows, tolerance=15).blamed == ("node1",)


def test_a_shared_device_passes_no_limit_and_fails_no_tolerance():
    rows = [replace(row, shared_device=True) for row in Fabric(4).host(1, 0.5).scan().rows]
    assert (named(judged(rows)), judged(rows).word) == ([], "MEASURED")
    assert named(judged(rows, scaleout_bw=1)) == [("setup", set())]


def test_wrong_data_that_comes_and_goes_is_traced_and_never_forgotten():
    fabric = Fabric(8)
    fabric.faults.append(lambda src, dst, *_: "wrong" if dst == 5 and src and fabric.steps[-1].phase == "scan" else 1)
    verdict = fabric.scan()
    assert (named(verdict), verdict.exit_code) == ([("wrong_host", {5})], 4)


@pytest.mark.parametrize("status", ["wrong", "failed"])
def test_a_fault_of_every_pair_blames_no_host(status):
    verdict = Fabric(4).plant(status, sends=range(4)).scan()
    assert ([topic for topic, _ in named(verdict)], verdict.blamed) == ([f"{status}_undecided"], ())


def test_hosts_that_cannot_reach_the_rest_are_a_cut():
    verdict = Fabric(8).cut({1, 4, 6}, "failed").scan()
    assert (named(verdict), verdict.blamed) == ([("failed_cut", {1, 4, 6})], ())


def test_the_matrix_marks_each_direction_and_the_finding_gives_the_figures():
    verdict = Fabric(3, noise=0).plant(0.25, receives={1}).scan()
    assert [line.split() for line in matrix(verdict.rows, RateUnit()).splitlines()[2:]] == [
        ["0", "node0", "-", "*12.00", "48.00"],
        ["1", "node1", "48.00", "-", "48.00"],
        ["2", "node2", "48.00", "*12.00", "-"],
        ["*", "slow"],
    ]
    (fault,) = verdict.faults
    assert fault.seen == "host node1 is slow over the network when receiving"
    assert fault.evidence == "12.00 GB/s in 2 pairs, where the best pairs reach 48.00"


def test_the_matrix_keeps_the_worst_columns_that_fit(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = matrix(Fabric(16, noise=0).link(3, 14, 0.25).scan().rows, RateUnit()).splitlines()
    assert max(map(len, lines)) <= 80 and lines[1].split()[-1] == "14" and lines[2 + 3].endswith("*12.00")
    assert lines[-1] == "* slow; 16 senders and 9 receivers of 16, the worst among them"


def test_a_class_that_never_reaches_its_limit_fails_however_unsteady_it_is():
    fabric = Fabric(2)
    fabric.faults.append(lambda *_: 1 if len(fabric.steps) % 3 == 1 else 0.2)
    verdict = fabric.scan(scaleout_bw=1000)
    assert verdict.exit_code == 1 and "slow_everywhere" in [finding.topic for finding in verdict.findings]


@pytest.mark.parametrize(("hosts", "slow"), [(5, (0, 2, 3)), (8, (0, 2, 3, 5, 6))])
def test_most_hosts_may_be_the_slow_ones(hosts, slow):
    fabric = Fabric(hosts)
    for host in slow:
        fabric.host(host, 0.25)
    assert sorted(fabric.scan().blamed) == [f"node{host}" for host in slow]


def test_a_rack_with_a_thin_uplink_is_its_switch():
    verdict = Fabric(32).cut(set(range(8, 12)), 0.3).scan()
    assert (named(verdict), verdict.blamed) == ([("slow_cut", set(range(8, 12)))], ())
    assert {found.host for found in verdict.host_verdicts if found.status == "suspect"} == {
        f"node{at}" for at in range(8, 12)
    }


@pytest.mark.slow
@pytest.mark.parametrize("rack", [8, 16, 32])
def test_a_slow_spine_fails_and_blames_nobody(rack):
    verdict = Fabric(128, faults=[lambda src, dst, *_: 1 if src // rack == dst // rack else 0.25]).scan()
    assert (verdict.exit_code, verdict.blamed) == (1, ())


@pytest.mark.parametrize("hosts", [large(128), pytest.param(512, marks=pytest.mark.lab)])
def test_a_large_noisy_cluster_passes(hosts):
    assert [Fabric(hosts, noise=0.05, seed=seed).scan().exit_code for seed in range(5)] == [0] * 5


def healthy_rows(**columns):
    return [replace(row, **columns) for row in Fabric(6, noise=0.005).scan().rows]


@pytest.mark.parametrize(("contended", "code", "blamed"), [({5, 4}, 1, ("node2",)), ({2}, 5, ())])
def test_a_wait_for_a_cpu_casts_doubt_only_on_the_latency_of_its_own_pairs(contended, code, blamed):
    rows = [
        replace(row, latency_us=500.0 if 2 in row.ends else 5.0, times_contended=int(contended <= {*row.ends}))
        for row in healthy_rows(latencies_us="")
    ]
    assert ((found := judged(rows)).exit_code, found.blamed) == (code, blamed)


@pytest.mark.parametrize(("dip", "limit", "code"), [(35, None, 0), (35, 40, 5), (5, None, 5)])
def test_a_single_dip_passes_only_if_it_is_shallow_and_crosses_no_limit(dip, limit, code):
    first, *others = healthy_rows(rates_GBps="48*11", times_loaded=11)
    assert judged([replace(first, rates_GBps=f"{dip} 48*10"), *others], scaleout_bw=limit).exit_code == code


def test_a_port_that_most_hosts_lack_blames_none_of_them():
    found = judged([replace(row, src_nic_down=row.src_rank != 5) for row in healthy_rows(src_nic="mlx5_0")])
    assert (found.exit_code, found.blamed) == (5, ())


def test_one_place_that_is_slow_in_every_node_is_not_wired_so():
    slow = {3, 11, 19, 27}
    found = Fabric(4, 8, noise=0.005).plant(0.1, slow, slow, inside=True).scan(scope=("scaleup",))
    assert (found.exit_code, found.blamed) == (1, ())


def test_a_node_of_two_hosts_does_not_share_the_blame_of_one():
    rows = Fabric(3, 2, noise=0.005).plant(0.2, {1}, {1}).plant(0.2, {1}, {1}, inside=True).scan().rows
    found = judged([replace(row, src_host=f"h{row.src_rank}", dst_host=f"h{row.dst_rank}") for row in rows])
    assert found.blamed == ("h1",)


def test_the_scheduler_s_noise_excuses_no_host_that_adds_milliseconds():
    """As measured over gloo, with 2.5 ms added to host 2."""
    healthy = iter(["192 419", "207 625", "393 464", "134 318", "472 478", "287 292"])
    rows = [
        replace(row, ends_sleep=True, latencies_us="2750 2950" if 2 in row.ends else next(healthy))
        for row in Fabric(4).scan().rows
    ]
    assert named(judged(rows)) == [("high_latency", {2})]
