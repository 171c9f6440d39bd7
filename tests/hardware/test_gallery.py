"""Healthy machines pass, and with one bad port exactly their host is named."""

from dataclasses import replace

import pytest

from ccbench.accept.suite import find, load
from ccbench.results.records import Run
from tests.support.gallery.cluster import GalleryCluster, judged, ring_time_us, sweep_row
from tests.support.gallery.machines import A3_MEGA, DGX_H100, GALLERY, GB200, NDV5, P5, RACKS, SRIOV_POD

MACHINES = [
    pytest.param(machine, marks=[pytest.mark.slow] * (machine in RACKS), id=machine.name) for machine in GALLERY
]
every_machine = pytest.mark.parametrize("machine", MACHINES)
OFF_NVLINK = {"NCCL_MNNVL_ENABLE": "0"}


def outcome(verdict):
    return verdict.exit_code, list(verdict.blamed)


@every_machine
def test_a_healthy_machine_passes_with_the_right_rates(machine, tmp_path):
    cluster = GalleryCluster(machine, tmp_path)
    scan, (fabric, rows) = cluster.links(), cluster.accept("fabric")
    for verdict in (cluster.doctor(), scan, fabric, *(cluster.accept(machine.suite)[:1] if machine.suite else ())):
        assert verdict.word == "PASS", verdict.text
    assert {row.expected_GBps for row in rows} == {machine.host_GBps}
    assert {row.nominal_GBps for row in scan.rows if row.path != "scaleup"} <= {machine.gpu_GBps}
    assert {row.nominal_GBps for row in scan.rows if row.nominal_of == "nvlink"} <= {machine.scaleup_GBps}


def test_the_rates_are_those_that_the_vendors_state():
    assert [machine.host_GBps for machine in (DGX_H100, SRIOV_POD, P5, A3_MEGA, GB200)] == [400, 400, 400, 200, 200]


@pytest.mark.slow
@every_machine
@pytest.mark.parametrize("fault", ["down", "half"])
def test_the_doctor_names_the_host_of_any_bad_port(machine, fault, tmp_path):
    cluster = GalleryCluster(machine, tmp_path)
    for nic in machine.compute_nics:
        cluster.plant(fault, nic)
        assert outcome(verdict := cluster.doctor()) == (1, ["n1"]) and nic.name in verdict.text, nic


@pytest.mark.slow
@every_machine
def test_a_suite_names_the_host_of_any_port_that_errs(machine, tmp_path):
    cluster = GalleryCluster(machine, tmp_path)
    for nic in machine.compute_nics:
        cluster.plant("erring", nic)
        assert outcome(cluster.accept("fabric")[0]) == (1, ["n1"]), nic


@pytest.mark.slow
@pytest.mark.parametrize("machine", [*GALLERY[:-1], pytest.param(RACKS[2], marks=pytest.mark.lab)], ids=repr)
@pytest.mark.parametrize("fault", ["down", "half", "erring"])
def test_a_scan_names_the_host_of_a_bad_port_and_the_fabric_suite_fails(machine, fault, tmp_path):
    (cluster := GalleryCluster(machine, tmp_path)).plant(fault, machine.compute_nics[-2])
    assert outcome(cluster.links(OFF_NVLINK if machine is RACKS[0] else None)) == (1, ["n1"])
    assert outcome(cluster.accept("fabric")[0]) == (1, ["n1"] * (fault == "erring"))


@pytest.mark.parametrize("machine", [DGX_H100, NDV5, replace(GB200, hosts_in_domain=1)], ids=repr)
def test_what_happens_on_a_storage_port_fails_no_run(machine, tmp_path):
    cluster = GalleryCluster(machine, tmp_path)
    cluster.plant("erring", next(nic for nic in machine.nics if nic.gpu is None))
    assert outcome(cluster.accept("fabric")[0]) == outcome(cluster.links()) == (0, [])


@pytest.mark.parametrize(
    ("machine", "is_pinned"),
    [
        (DGX_H100, True),
        (SRIOV_POD, True),
        (NDV5, True),
        (replace(NDV5, name="NDv5 without its file", has_topology_file=False), False),
        (GB200, False),
        (P5, False),
        (A3_MEGA, False),
    ],
    ids=repr,
)
def test_a_rank_is_held_to_its_own_port_or_to_none(machine, is_pinned, tmp_path):
    cluster = GalleryCluster(machine, tmp_path)
    held = [[port.physical for port in wiring.own_ports] for wiring in cluster.wirings(cluster.joined()[2])]
    own = [[f"{nic.name}:1"] for nic in machine.compute_nics] if is_pinned else [[]] * machine.gpus
    assert held == own * len(cluster.names)


def test_racks_are_found_in_whatever_order_their_hosts_come(tmp_path):
    cluster = GalleryCluster(RACKS[2], tmp_path)
    assert cluster.joined()[1].scaleup_groups == tuple(host % 4 for host in range(72) for _ in range(4))
    assert len(set(cluster.joined(OFF_NVLINK)[1].scaleup_groups)) == 72


@pytest.mark.parametrize("nhosts", [2, 4, 16, 71, 112, 256, 1024])
@pytest.mark.parametrize(("network", "has_ll128"), [("IB", True), ("Libfabric/efa", False)])
def test_the_fabric_suite_holds_at_any_size(nhosts, network, has_ll128):
    def code(rate_GBps):
        hosts, size = [f"n{at}" for at in range(nhosts)], 2**33
        path = {"backend": "nccl", "network": network, "gpudirect": "yes", "expected_GBps": 400}
        rows = [
            sweep_row(
                test,
                size,
                ring_time_us(test, size, 8 * nhosts, nhosts, rate_GBps, has_ll128),
                8 * nhosts,
                hosts,
                **path,
            )
            for test in ("all_reduce", "all_gather", "reduce_scatter")
        ]
        return judged(load(find("fabric")), Run(run_id="", command="run", tuning={"NCCL_ALGO": "Ring"}), rows).exit_code

    assert [code(380), code(190)] == [0, 1]
