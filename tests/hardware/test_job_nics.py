"""Which ports a job uses, and what follows from that for the doctor, the counters and the suites."""

from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest

from ccbench.accept.require import default_env
from ccbench.benchmarks.links import BENCHMARK as LINKS
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.sweep.expected import expected_GBps, host_rate_GBps, rates_of_groups
from ccbench.hardware import device_counters, nvml
from ccbench.hardware.counters import Key, Meter
from ccbench.hardware.job_nics import JobNics
from ccbench.hardware.networks import is_named
from ccbench.job.stage import stages_by_worker
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import resolve
from ccbench.verdict.counters import Counters
from tests.support.gallery.cluster import GalleryCluster
from tests.support.gallery.host import Host
from tests.support.gallery.machines import (
    A3_MEGA,
    A3_ULTRA,
    DGX_H100,
    ETHERNET,
    MI300X,
    P5,
    RACKS,
    SRIOV_POD,
    MachineNic,
)
from tests.support.host_trees import write
from tests.support.stored_runs import row

BARE_METAL = replace(A3_ULTRA, variables={}, is_virtual=False)


def with_variables(machine, **variables):
    return replace(machine, variables=variables)


def outcome(verdict):
    return verdict.exit_code, list(verdict.blamed)


@pytest.mark.parametrize(
    ("wanted", "allowed"),
    [
        ("", "01234567"),
        ("mlx5", "01234567"),
        ("mlx5_0:1:0:0,mlx5_1:1:1:0", "01"),
        ("mlx5_2,", "2"),
        (",mlx5_2::3", "2"),
        ("=mlx5_1:1,mlx5_0:2", "1"),
        ("=mlx5", ""),
        ("^=mlx5_1,", "0234567"),
    ],
)
def test_nccl_s_list_of_ports(tmp_path, wanted, allowed):
    with GalleryCluster(BARE_METAL, tmp_path).on("n0"):
        assert "".join(port.device[-1] for port in JobNics.of({"NCCL_IB_HCA": wanted}, ()).allowed) == allowed


@pytest.mark.parametrize(
    ("variables", "backend", "chosen"),
    [
        ({}, "nccl", "mlx5_0:1 mlx5_3:1 mlx5_4:1 mlx5_5:1 mlx5_6:1 mlx5_9:1 mlx5_10:1 mlx5_11:1"),
        ({"NCCL_IB_HCA": "=mlx5_1,mlx5_7"}, "nccl", "mlx5_1:1 mlx5_7:1"),
        ({"NCCL_IB_DISABLE": "1"}, "nccl", ""),  # it may take an interface of InfiniBand's
        ({"NCCL_IB_DISABLE": "1", "NCCL_SOCKET_IFNAME": "eth0"}, "nccl", "eth0"),
        ({}, "gloo", ""),
    ],
)
def test_the_nics_that_carry_the_data(tmp_path, variables, backend, chosen):
    cluster = GalleryCluster(with_variables(DGX_H100, **variables), tmp_path)
    cluster.backend = backend
    assert {nic.name for nic in cluster.joined()[0].hosts[0].cards if nic.chosen} == set(chosen.split())


def test_a_host_with_all_its_virtual_functions_counts_each_cable_once(tmp_path):
    cluster = GalleryCluster(SRIOV_POD, tmp_path)
    for verbs in cluster.odd.root.glob("sys/class/infiniband/*/device/infiniband_verbs/*"):
        write(cluster.odd.root, {f"dev/infiniband/{verbs.name}": ""})
    assert {port.name for port in cluster.joined()[2]["n1"].chosen} == {f"{c.name}:1" for c in SRIOV_POD.nics}


def test_a_pod_that_can_open_no_port_fails(tmp_path):
    cluster = GalleryCluster(SRIOV_POD, tmp_path)
    for verbs in cluster.odd.root.glob("dev/infiniband/*"):
        verbs.unlink()
    assert outcome(verdict := cluster.doctor()) == (1, ["n1"]) and "/dev/infiniband" in verdict.text


def test_hosts_that_nvlink_joins_are_expected_no_rate_of_their_nics(tmp_path):
    run, topology, _ = GalleryCluster(RACKS[1], tmp_path).joined()
    everyone, one_of_each_rack = range(run.nranks), range(8)
    assert [rates_of_groups(run.hosts, "nccl", topology, [g])[tuple(g)] for g in (everyone, one_of_each_rack)] == [
        None,
        200,
    ]


def test_a_list_with_rails_and_planes_still_checks_its_ports(tmp_path):
    cluster = GalleryCluster(with_variables(BARE_METAL, NCCL_IB_HCA="mlx5_0:1:0:0,mlx5_1:1:1:0"), tmp_path)
    cluster.plant("down", BARE_METAL.nics[0])
    assert outcome(cluster.doctor()) == (1, ["n1"])


def test_a_list_that_matches_no_port_fails_and_blames_nobody(tmp_path):
    verdict = GalleryCluster(with_variables(MI300X, NCCL_IB_HCA="mlx5"), tmp_path).doctor()
    assert outcome(verdict) == (1, []) and "NCCL_IB_HCA matches none of bnxt_re0:1" in verdict.text


@pytest.mark.parametrize(("state", "wanted", "code"), [("2: INIT", "", 1), ("1: DOWN", "mlx5", 1), ("1: DOWN", "", 0)])
def test_hosts_with_no_port_up(tmp_path, state, wanted, code):
    nics = tuple(replace(nic, state=state) for nic in BARE_METAL.nics)
    verdict = GalleryCluster(with_variables(replace(BARE_METAL, nics=nics), NCCL_IB_HCA=wanted), tmp_path).doctor()
    assert (bool(verdict.exit_code), verdict.blamed) == (code, ())


def test_a_slow_port_of_another_model_is_held_to_its_namesakes(tmp_path):
    cluster = GalleryCluster(BARE_METAL, tmp_path)
    write(cluster.odd.root / "sys/class/infiniband/mlx5_3", {"board_id": "CX5", "ports/1/rate": "100 Gb/sec"})
    assert outcome(verdict := cluster.doctor()) == (1, ["n1"]) and "mlx5_3:1 is 100 Gb/s" in verdict.text


@pytest.mark.parametrize(("nic", "code"), [("0x1021", 1), ("0x1023", 0)], ids=["ConnectX-7", "ConnectX-8"])
def test_acs_on_bare_metal_fails_unless_the_nics_need_it(tmp_path, nic, code):
    cluster = GalleryCluster(A3_ULTRA, tmp_path)
    for root in tmp_path.iterdir():
        write(root, {"proc/cpuinfo": "", "sys/class/infiniband/mlx5_0/device/device": nic})
    assert outcome(verdict := cluster.doctor()) == (code, []) and any("acs" in s.text for s in verdict.symptoms)


@pytest.mark.parametrize("network", ["IB", "IBext_v8", "NCCL RDMA Plugin v9", "gIB", "SPCX"])
def test_the_plugins_over_verbs_are_ib(network):
    assert is_named("IB", network) and is_named("RDMA", network) and not is_named("efa", network)


def test_tcp_is_neither_ib_nor_rdma():
    assert not any(is_named(wanted, network) for wanted in ("IB", "RDMA") for network in ("Socket", "Libfabric/tcp"))
    assert is_named("RDMA", "FasTrak") and not is_named("IB", "Libfabric/efa")


def test_an_rnr_nak_is_a_remark():
    (symptom,) = Counters([row(400, counters="a rdma/mlx5_0:1/rnr_nak_retry_err=1")]).symptoms(judges_speed=True)
    assert (symptom.status, symptom.blamed) == ("ok", ()) and "RNR" in symptom.text


@pytest.mark.parametrize(
    ("columns", "fails"),
    [
        ({"hosts": "a,b"}, True),
        ({"hosts": "a,b", "network": "Socket"}, True),
        ({"hosts": "a,b", "network": "FasTrak"}, False),
        ({"hosts": "a"}, False),
    ],
)
def test_tcp_s_losses_count_only_where_it_may_have_carried_the_data(columns, fails):
    lossy = row(400, counters="a tcp//retransmits=900; a tcp//packets_sent=9000; b tcp//packets_sent=9000", **columns)
    assert any(symptom.exit_code for symptom in Counters([lossy]).symptoms(judges_speed=True)) == fails


@pytest.mark.parametrize(("backend", "workers"), [("nccl", 2), ("gloo", 1)])
def test_each_scan_on_nccl_has_fresh_workers(backend, workers):
    stage = LINKS.stage(LinksPlan(resolve([], [])), JobSettings(backend=backend))
    assert len(stages_by_worker([stage, stage])) == workers


def test_blackwell_s_nvlink_counters(monkeypatch):
    values = {(field, link): 5 for field in (208, 211, 213, 214, 215, 219, 220, 221) for link in (0, 1)}

    def fields(handle, wanted):
        found = map(values.get, wanted)
        return [SimpleNamespace(nvmlReturn=v is None, valueType=3, value=SimpleNamespace(ullVal=v or 0)) for v in found]

    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(nvml, "handle_of", str)
    monkeypatch.setattr(nvml, "active_nvlinks", lambda handle: [0, 1])
    monkeypatch.setattr(pynvml, "nvmlDeviceGetFieldValues", fields)
    monkeypatch.setattr(pynvml, "nvmlEventSetCreate", unsupported)
    watching = Meter([device_counters.device_reader("NVIDIA", "uuid", "gpu")])
    values |= {(221, 0): 7, (221, 1): 6, (220, 1): 3855}
    assert watching.rises(totals=True) == {Key("gpu", "gpu", "nvlink_symbol_errors"): 3}


def test_nvlink_6_has_a_rate(tmp_path):
    with GalleryCluster(replace(RACKS[0], nvlink_version=8), tmp_path).on("n0"):
        assert nvml.link_rates_GBps("0")[1] == {"switch": 18 * 50}


def test_an_interface_s_rate_is_not_expected_of_a_plugin_s_unknown_nics():
    rows = [row(100, hosts="a,b", network=network) for network in ("Socket", "Libfabric/cxi")]
    assert [expected_GBps(one, 12.5, is_rate_of_tcp=True) for one in rows] == [12.5, None]


@pytest.mark.parametrize("machine", [P5, A3_MEGA], ids=repr)
def test_the_clouds_plugins_ignore_that_verbs_are_off(tmp_path, machine):
    variables = machine.variables | {"NCCL_IB_DISABLE": "1", "NCCL_SOCKET_IFNAME": "eth0"}
    rows = GalleryCluster(with_variables(machine, **variables), tmp_path).accept("fabric")[1]
    assert {one.expected_GBps for one in rows} == {machine.host_GBps}


def test_a_storage_port_may_be_the_fastest(tmp_path):
    slower = [replace(nic, rate_Gbps=200) for nic in BARE_METAL.nics]
    machine = replace(BARE_METAL, nics=(*slower, MachineNic("mlx5_8", 400, ETHERNET, "BF3")))
    assert {one.expected_GBps for one in GalleryCluster(machine, tmp_path).accept("fabric")[1]} == {200}


@pytest.mark.parametrize("port", [{"rate": "800 Gb/sec"}, {"rate": "100 Gb/sec"}, {"state": "1: DOWN"}], ids=str)
def test_a_nic_of_another_model_keeps_its_place(tmp_path, port):
    cluster = GalleryCluster(BARE_METAL, tmp_path)
    files = {"board_id": "other"} | {f"ports/1/{name}": value for name, value in port.items()}
    write(cluster.odd.root / "sys/class/infiniband/mlx5_3", files)
    own = [wiring.own_ports for wiring in cluster.wirings(cluster.joined()[2])[8:16]]
    assert [port.device for (port,) in own] == [nic.name for nic in BARE_METAL.nics]


@pytest.mark.parametrize("machine", [DGX_H100, P5], ids=repr)
def test_half_of_the_gpus_are_expected_half_of_the_rate(tmp_path, machine):
    host = GalleryCluster(machine, tmp_path).joined()[0].hosts[0]
    assert host_rate_GBps(replace(host, devices=4), "nccl", 4) == 200


@pytest.mark.parametrize(("devices", "chosen"), [("all", 8), ("mlx5_1:1", 1), ("^mlx5_1:1", 7)])
def test_mpi_follows_its_own_list(tmp_path, devices, chosen):
    cluster = GalleryCluster(with_variables(BARE_METAL, UCX_NET_DEVICES=devices, NCCL_IB_HCA="mlx5_0"), tmp_path)
    cluster.backend = "mpi"
    assert len(cluster.joined()[2]["n0"].chosen) == chosen


def test_only_a_required_network_turns_nvlink_between_hosts_off():
    required = [{"network": "IB"}, {"network": "none"}, {"nvls": "yes"}]
    assert [bool(default_env(one, "nccl")) for one in required] == [True, False, False]


def test_the_same_ports_under_other_numbers_are_no_fault(tmp_path):
    def machine(names):
        nics = (replace(nic, name=name) for nic, name in zip(nics_as_built, names, strict=True))
        return replace(BARE_METAL, nics=tuple(nics))

    nics_as_built, names = (*BARE_METAL.nics, MachineNic("", 100, "InfiniBand", "CX6")), [f"mlx5_{n}" for n in range(9)]
    cluster = GalleryCluster(machine(names), tmp_path)
    cluster.hosts["n1"] = Host(machine([*names[1:], names[0]]), tmp_path / "shifted")
    assert outcome(verdict := cluster.doctor()) == (0, []) and "numbered otherwise" in str(verdict.symptoms), (
        verdict.text
    )


@pytest.mark.parametrize(
    ("rail", "wanted"),
    [({"rate_Gbps": 100}, ""), ({"state": "2: INIT"}, ""), ({}, "mlx5_0, mlx5_1")],
    ids=["a slow rail", "a rail without a subnet manager", "a space in the list"],
)
def test_what_leaves_a_gpu_short_on_every_host_does_not_pass(tmp_path, rail, wanted):
    machine = replace(BARE_METAL, nics=(replace(BARE_METAL.nics[0], **rail), *BARE_METAL.nics[1:]))
    assert outcome(GalleryCluster(with_variables(machine, NCCL_IB_HCA=wanted), tmp_path).doctor()) == (5, [])
