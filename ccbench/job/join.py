"""The workers' first contact: where they meet, who has joined on which devices, and what differs between them."""

import hashlib
import os
import socket
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import psutil

from ccbench.backends.accelerators import Accelerator, too_many_ranks
from ccbench.backends.device import Device, device_versions
from ccbench.backends.nccl_library import load_nccl, mapped_nccl, version_code
from ccbench.core.communicator import NEVER, Backend
from ccbench.core.errors import DeviceError, UsageError
from ccbench.core.text import ranges, some
from ccbench.core.topology import Topology
from ccbench.hardware import pci
from ccbench.hardware.job_nics import JobNics
from ccbench.job.control import Control
from ccbench.job.launchers import Identity
from ccbench.job.listener import listen
from ccbench.job.messages import Go, Share
from ccbench.job.progress import Progress
from ccbench.job.stage import Job, JobInventory
from ccbench.results.records import HostInfo, RankInfo
from ccbench.settings.job import JobSettings
from ccbench.settings.tuning import affects_figures, nccl_allows

_NCCL_THAT_SHARES_A_GPU = 23000  # from version 2.30, several ranks can use one GPU

TORCH_NEVER_ABORTS = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0", "TORCH_NCCL_ENABLE_MONITORING": "0"}
"""Without these, torch aborts the healthy neighbours of a lost rank, which then look like culprits."""


def find_hub(identity: Identity, own_port: int) -> tuple[str, int]:
    """Where rank 0's supervisor listens, when only torchrun's store or MPI can tell."""
    if identity.meet_by == "mpi":
        from ccbench.backends.mpi import world

        host, port = world(identity.size).bcast((socket.gethostname(), own_port))
        return host, port
    import torch.distributed as dist

    store = dist.TCPStore(identity.host, identity.port, timeout=NEVER)
    # The store outlives a restart, and serves every command of a script.
    prefix = f"ccbench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
    key = f"{prefix}/hub/{store.add(f'{prefix}/launches/{identity.rank}', 1)}"
    if identity.rank == 0:
        store.set(key, str(own_port))
    return identity.host, int(store.get(key))


def leave_mpi() -> None:
    from mpi4py import MPI

    MPI.Finalize()


class GroupNames:
    def __init__(self, prefix: str = "ccbench") -> None:
        self._prefix, self._meetings = prefix, Counter[str]()

    def fresh_name(self, ranks: Sequence[int]) -> str:
        members = hashlib.sha256(str(list(ranks)).encode()).hexdigest()[:16]
        self._meetings[members] += 1
        return f"{self._prefix}-{members}-{self._meetings[members]}"


class Meeting(GroupNames):
    """The `Rendezvous` of a job that we launched."""

    def __init__(self, control: Control, master: str, go: Go, through_hub: Callable[[Share], str]) -> None:
        super().__init__()
        self.rank, self.size, self.progress = control.rank, control.size, control.progress
        self._control, self._master, self._go, self._through_hub = control, master, go, through_hub

    def share(self, ranks: Sequence[int], make: Callable[[], str]) -> str:
        key = f"{self._go.token}/{self.fresh_name(ranks)}"
        return self._through_hub(Share(key, make(), len(ranks) - 1) if self.rank == ranks[0] else Share(key))

    def torch_store(self) -> Any:
        import torch.distributed as dist

        from ccbench.backends.torch_device import TORCH_VERSION

        if self.size == 1:
            return dist.HashStore()
        if self.rank:
            return dist.TCPStore(self._go.host, self._control.broadcast(None), timeout=NEVER)
        server = listen(self._master, 0, self.size)
        port, libuv = server.getsockname()[1], TORCH_VERSION >= (2, 8)  # before 2.8, libuv takes no open socket
        options = {"wait_for_workers": False, "master_listen_fd": server.detach(), "use_libuv": libuv}
        store = dist.TCPStore(self._go.host, port, is_master=True, timeout=NEVER, **options)  # type: ignore[arg-type]
        self._control.broadcast(port)
        return store


def prepare_libraries(device: Device, settings: JobSettings, rank: int, one_host: bool) -> None:
    variable = device.accelerator.interface_variable
    if settings.backend != "mpi" and (wanted := os.environ.get(variable)):
        _check_interface(variable, wanted)
    if device.kind == "cuda":
        os.environ.update(TORCH_NEVER_ABORTS)
        if settings.share_device:
            _let_ranks_share_a_gpu(rank, one_host)


def _let_ranks_share_a_gpu(rank: int, one_host: bool) -> None:
    """An older NCCL refuses two ranks of one host on one GPU, so each passes for a host and they meet over sockets."""
    os.environ.setdefault("TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES", "1")
    if one_host:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    can_share = (
        (path := mapped_nccl()) and "libnccl" in path and version_code(load_nccl(path)) >= _NCCL_THAT_SHARES_A_GPU
    )
    if os.environ.setdefault("NCCL_MULTI_RANK_GPU_ENABLE", "1" if can_share else "0") == "1":
        os.environ.setdefault("NCCL_MAX_CTAS", "8")  # the kernels of all ranks must fit on the GPU at once
    else:
        os.environ["NCCL_HOSTID"] = f"ccbench-rank-{rank}"


def _check_interface(variable: str, wanted: str) -> None:
    present = sorted(psutil.net_if_addrs())
    if variable.startswith("GLOO"):
        found = all(name in present for name in wanted.split(","))
    else:
        found = wanted.startswith("^") or any(nccl_allows(name, wanted) for name in present)
    if not found:
        raise UsageError(
            f"{variable}={wanted} names no network interface of this host; choose from {', '.join(present)}"
        )


def join(
    settings: JobSettings,
    device: Device,
    backend: Backend,
    control: Control,
    progress: Progress,
    me: RankInfo,
    tuning: dict[str, str],
) -> Job:
    nics = nics_of(device.accelerator, backend.name, tuning)
    view = HostInfo(
        name=me.host,
        devices=device.visible or None,
        cards=nics.for_record(backend.name, device.accelerator.interface_variable),
        nics_per_device=nics.for_each_gpu,
        versions=device_versions(device.accelerator) | backend.versions(),
        tuning=tuning,
    )
    # Each rank's place is broadcast as (host, NVLink domain, count of neighbouring ranks), to keep the message small.
    inventory, runs = None, None
    if gathered := control.gather((me, view), tuple[RankInfo, HostInfo]):
        ranks, views = zip(*gathered, strict=True)
        inventory = take_inventory(backend.name, ranks, views, settings.share_device)
        runs = [(*place, len(list(run))) for place, run in groupby((rank.host, rank.nvlink_domain) for rank in ranks)]
    hosts, domains = [], []
    for host, domain, count in control.broadcast(runs):
        hosts += [host] * count
        domains += [domain] * count
    topology = Topology.of(hosts, settings.ranks_per_node, settings.scaleup_group_size, domains)
    return Job(settings, device, backend, control, progress, topology, me, inventory, nics)


def nics_of(accelerator: Accelerator, backend: str, tuning: dict[str, str]) -> JobNics:
    if backend == "mpi":  # it reads none of NCCL's variables, so UCX's list of NICs is put in NCCL's terms
        devices = tuning.get("UCX_NET_DEVICES", "all")
        exactly = f"^={devices[1:]}" if devices.startswith("^") else f"={devices}"
        tuning = {} if devices == "all" else {"NCCL_IB_HCA": exactly}
    return JobNics.of(tuning, pci.devices(accelerator.pci))


def take_inventory(
    backend: str, ranks: Sequence[RankInfo], views: Sequence[HostInfo], share_device: bool
) -> JobInventory:
    """`views` holds each rank's own view of its host."""
    kinds = _hosts_by_value(views, [rank.device.partition(":")[0] for rank in ranks])
    if len(kinds) > 1:
        without = dict.fromkeys(rank.host for rank in ranks if rank.device == "cpu")
        raise DeviceError(f"ranks found different devices: {_listed(kinds)}; check the drivers", without)
    on_host = defaultdict(list)
    for rank in ranks:
        on_host[rank.host].append(rank)
    hosts, idle = [], []
    for name, local in on_host.items():
        host = views[local[0].rank]
        if host.devices:
            used = len({rank.uuid or rank.pci or rank.rank for rank in local})
            if used < len(local) and not share_device:
                raise too_many_ranks(len(local), used, name)
            host = replace(host, devices=max(host.devices, used))
            idle += [name] * ((host.devices or 0) - used)
        hosts.append(host)
    notes = list(_differences(views))
    if idle:
        notes.append(f"{len(idle)} device{'s are' if len(idle) > 1 else ' is'} idle, and not tested, on {some(idle)}")
    if share_device:
        notes.append("ranks may share a device: these rows show correctness, not speed")
    return JobInventory(backend, next(iter(kinds)), tuple(ranks), tuple(hosts), tuple(notes))


def _hosts_by_value(views: Sequence[HostInfo], values: Sequence[str]) -> dict[str, str]:
    """Who holds each value, the commonest value first."""
    per_host = Counter(view.name for view in views)
    holders = defaultdict(list)
    for rank, value in enumerate(values):
        holders[value].append(rank)

    def named(ranks: list[int]) -> str:
        held = Counter(views[rank].name for rank in ranks)
        whole_hosts = all(count == per_host[host] for host, count in held.items())
        return some(held) + ("" if whole_hosts else f" (ranks {ranges(ranks)})")

    return {value: named(holders[value]) for value, _ in Counter(values).most_common()}


def _listed(holders: dict[str, str]) -> str:
    return "; ".join(f"{value} on {hosts}" for value, hosts in list(holders.items())[:4])


def _differences(views: Sequence[HostInfo]) -> Iterator[str]:
    facts = [view.versions | view.tuning for view in views]
    for name in sorted({name for fact in facts for name in fact if affects_figures(name)}):
        holders = _hosts_by_value(views, [fact.get(name, "unset") for fact in facts])
        if len(holders) > 1:
            yield f"warning: {name} differs: {_listed(holders)}"
