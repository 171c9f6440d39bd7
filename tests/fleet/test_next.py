"""--next, and a modelled fleet that follows it."""

import random

import pytest

from ccbench.fleet.next_groups import next_groups
from tests.support.fleets import SLOW, job
from tests.support.scorecard.fleet import ModelledFleet, two_percent_bad
from tests.support.scorecard.world import BANDWIDTH, HOSTS, Fault, Site
from tests.support.stored_runs import cli, save


def modelled(seed, hosts, bad, size=4):
    rng = random.Random(seed)
    faults = [Fault(BANDWIDTH, HOSTS, frozenset([host]), 0.5) for host in rng.sample(range(hosts), bad)]
    return ModelledFleet(rng, Site(hosts, 2, 8, 0.01), faults, size)


def guilty(fleet):
    return {fleet.site.name(host) for fault in fleet.faults for host in fault.hosts}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_three_rounds_name_the_bad_of_1000_hosts_and_one_run_passes_them_again(seed):
    fleet = two_percent_bad(seed)
    found = fleet.verdict()
    assert set(found.with_status("blamed")) == guilty(fleet) and len(found.with_status("pass")) == 980
    if fleet.has_clock:
        corrupting = {fleet.site.name(*fault.hosts) for fault in fleet.faults if fault.harm == "data"}
        partners, fleet.faults = iter(fleet.rng.sample(found.with_status("pass"), 60)), []
        groups = [[host, *(next(partners) for _ in range(3))] for host in found.with_status("blamed")]
        fleet.run([[fleet.numbers[host] for host in group] for group in groups])
        assert {host.host for host in fleet.verdict().hosts if host.status != "pass"} == corrupting


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("hosts", "size"), [(8, 4), (12, 4), (6, 2)])
def test_a_small_fleet_is_settled_though_it_has_too_few_partners(seed, hosts, size):
    fleet = modelled(seed, hosts, 1, size)
    fleet.one_pass()
    for _ in range(4):
        fleet.next_round()
    found = fleet.verdict()
    assert set(found.with_status("blamed")) == guilty(fleet) and len(found.with_status("pass")) == hosts - 1


@pytest.mark.parametrize("seed", range(40))
def test_groups_are_full_and_apart_and_each_settles_something(seed):
    rng = random.Random(seed)
    fleet = modelled(seed, hosts := rng.randint(8, 60), rng.randint(0, 4))
    fleet.run([rng.sample(range(hosts), 4) for _ in range(rng.randint(1, hosts))])
    found, size = fleet.verdict(), rng.randint(1, 9)
    groups = next_groups(found, size)
    chosen, unsettled = (
        [host for group in groups for host in group],
        {*found.suspicions, *found.with_status("untested")},
    )
    assert len(chosen) == len(set(chosen)) == size * len(groups) and not set(chosen) & set(found.with_status("blamed"))
    assert all(unsettled.intersection(group) for group in groups)
    assert len(unsettled - set(chosen)) < size


def test_it_prints_only_hostlists_with_the_suspects_apart_and_the_untested_together(tmp_path):
    names = [f"n{at}" for at in range(20)]
    jobs = [job(1, names[at : at + 4], SLOW if at == 8 else 400) for at in range(0, 20, 4)]
    history = save(tmp_path / "history.jsonl", *jobs, job(1, ["$(reboot)", "a b"]))
    (tmp_path / "hosts").write_text("n[0-24]")
    for flags, count in (([], 4), (["--inventory", tmp_path / "hosts"], 6)):
        said = cli("fleet", history, "--next", 4, *flags)
        groups = [line.split(",") for line in said.out.splitlines()]
        assert said.code == 1 and len(groups) == count and "$" not in said.out
        assert [len(set(group) & set(names[8:12])) for group in groups[:4]] == [1] * 4
    assert groups[4] == ["n20", "n21", "n22", "n23"] and "n24" in groups[5]
    assert "only a job of 4 hosts" in cli("fleet", history, "--next", 2).err


def test_nothing_is_printed_where_nothing_is_left_to_settle(tmp_path):
    said = cli("fleet", save(tmp_path / "history.jsonl", job(1, "ab"), job(1, "cd")), "--next", 2)
    assert (said.code, said.out) == (0, "")


def test_the_first_runs_are_planned_from_the_inventory_alone(tmp_path):
    (results := tmp_path / "results").mkdir()
    (tmp_path / "hosts").write_text("n[1-4]")
    said = cli("fleet", results, "--inventory", tmp_path / "hosts", "--next", 2)
    assert (said.code, said.out) == (5, "n1,n2\nn3,n4\n")
    said = cli("fleet", results)
    assert said.code == 2 and "--inventory" in said.err
