"""Reads one host, and fails what is wrong in itself. `comparison` judges what is wrong only beside other hosts."""

import contextlib
import os
import re
import resource
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from ccbench.backends.accelerators import ACCELERATORS
from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.core.text import some
from ccbench.core.units import format_memory
from ccbench.hardware import gpu_health, nvml, pci
from ccbench.hardware.gpu_health import GpuHealth
from ccbench.hardware.host import interfaces
from ccbench.hardware.job_nics import JobNics
from ccbench.hardware.ports import ACTIVE, Port
from ccbench.hardware.sysfs import read_file, system_path
from ccbench.settings.tuning import nccl_names

LEAST_SHM_BYTES = 2**29  # well above a container's 64 MiB, and half of the 1 GiB that NCCL's guide gives one
LEAST_MEMLOCK_BYTES = 2**30
_CAP_IPC_LOCK = 14
_NVIDIA = next(accelerator for accelerator in ACCELERATORS if accelerator.vendor == "NVIDIA")
_MODULES = ("amdgpu", "habanalabs", "mlx5_core", "efa")
_SENT_FILES = ("counters/port_xmit_data", "hw_counters/tx_bytes")
_HYPERVISORS = ("Amazon EC2", "Google", "Microsoft Corporation", "QEMU", "VMware")  # as they name the machine's vendor
_CONNECTX_8 = ("0x15b3", "0x1023")
_Rows = Iterator[DoctorRow]


def _row(check: str, value: object, part: str = "", model: str = "", unread: str = "it cannot be read") -> DoctorRow:
    if value is None or value == "":
        return DoctorRow(check=check, part=part, model=model, status="unchecked", reason=unread)
    return DoctorRow(check=check, part=part, model=model, value=str(value))


def _required(row: DoctorRow, expected: object, met: bool) -> DoctorRow:
    if not row.value:  # it could not be read, and stays unchecked
        return row
    return replace(row, expected=str(expected), status="ok" if met else "failed")


def host_rows(variables: Mapping[str, str], with_accelerators: bool) -> _Rows:
    """Ports that the job cannot open, or that its variables leave out, are not checked."""
    kinds = {kind for accelerator in ACCELERATORS for kind in accelerator.pci} if with_accelerators else set()
    accelerators, nvidia = pci.devices(kinds), pci.devices(kinds.intersection(_NVIDIA.pci))
    nics = JobNics.of(variables, accelerators)
    fastest_Gbps = max((port.rate_Gbps or 0 for port in nics.chosen), default=0)
    has_too_few = bool(nics.for_each_gpu) and sum(p.rate_Gbps == fastest_Gbps for p in nics.chosen) < len(accelerators)
    yield _port_count(nics, has_too_few)
    for port in nics.allowed:
        yield from _of_port(port, nics, fastest_Gbps if has_too_few and port in nics.chosen else 0.0)
    in_use = {port.device: port for port in nics.allowed if port.rate_Gbps and port.kind != "interface"}.values()
    for port in in_use:
        yield from _of_nic(port)
    yield from _of_interfaces({port.name for port in nics.allowed})
    if with_accelerators:
        yield _row("gpu_count", len(accelerators))
    for device in accelerators:
        if device not in nvidia:  # `gpu_rows` has the links of NVIDIA's, from NVML
            yield from _of_link(device, device.name, read_file(device / "device"), idles=True)
    if in_use and accelerators:
        yield _gpudirect(is_nvidia=bool(nvidia))
    if accelerators:
        yield _acs([*accelerators, *(Path(port.pci_path) for port in in_use if port.pci_path)])
    if in_use:
        yield _memlock()
    if in_use or accelerators:
        yield _shm()
    if with_accelerators:
        yield from _nvidia_driver(on_the_bus=bool(nvidia))
    for module in _MODULES:
        if version := read_file(system_path("sys/module", module, "version")):
            yield _row("driver", version, module)
    yield _row("kernel", _kernel())


def _kernel() -> str:
    return read_file(system_path("proc/sys/kernel/osrelease"))


def _port_count(nics: JobNics, has_too_few: bool) -> DoctorRow:
    """`has_too_few` says that there is not a port at the full rate for each GPU."""
    row, wanted = _row("port_count", len(nics.allowed)), nics.variables.get("NCCL_IB_HCA", "")
    if wanted.startswith("^") or len(nics.allowed) == len(nics.present) or any(p.kind != "verbs" for p in nics.allowed):
        return row
    if not nics.allowed:
        reason = f"NCCL_IB_HCA matches none of {some(port.name for port in nics.present)}; correct it"
        return replace(_required(row, "some", met=False), reason=reason)
    unknown = [name for name in nccl_names(wanted) if not any(port.name.startswith(name) for port in nics.allowed)]
    if unknown and has_too_few:
        reason = f"NCCL_IB_HCA names {some(map(repr, unknown))}, which the host lacks; correct it"
        return replace(row, status="inconclusive", reason=reason)
    return row


def _of_port(port: Port, nics: JobNics, due_Gbps: float) -> _Rows:
    """The rows name the physical port, since each pod's virtual function has a name of its own.

    If a GPU depends on this port, `due_Gbps` is the rate of the other GPUs' ports. Otherwise it is 0.
    """
    row = _required(_row("port_state", port.state, port.physical, port.model), ACTIVE, port.state == ACTIVE)
    if row.status == "failed" and _may_be_spare(port, nics):  # comparing the hosts may still fail it
        has_carried_data = any(read_file(port.folder / name).strip("0").isdecimal() for name in _SENT_FILES)
        is_missed = (has_carried_data and port in nics.chosen) or (due_Gbps and port.state != "DOWN")
        row = replace(row, status="inconclusive") if is_missed else replace(row, status="ok", reason="it is not in use")
    yield row
    if port.state == ACTIVE:
        yield _row("link_layer", port.link_layer, port.physical, port.model)
        row = _row("port_rate", port.rate_Gbps and f"{port.rate_Gbps:g} Gb/s", port.physical, port.model)
        if port.rate_Gbps and port.rate_Gbps < due_Gbps:
            reason = f"other GPUs' ports have {due_Gbps:g} Gb/s; if it is meant so, ignore port_rate"
            row = replace(row, status="inconclusive", reason=reason)
        yield row


def _may_be_spare(port: Port, nics: JobNics) -> bool:
    """Whether a port that is not up may simply have no cable. One that the job names in NCCL_IB_HCA may not.

    If no port of the host is up, it may only if it has no link at all and the job selects no ports.
    """
    if nics.is_asked_for(port):
        return False
    is_unplugged = port.state == "DOWN" and not nics.variables.get("NCCL_IB_HCA")
    return is_unplugged or any(other.rate_Gbps for other in nics.allowed)


def _of_nic(port: Port) -> _Rows:
    part = port.physical.partition(":")[0]
    yield _row("firmware", read_file(port.nic_folder / "fw_ver"), part, port.model)
    yield from _of_link(Path(port.pci_path or port.nic_folder), part, port.model, idles=False)
    if port.can_open is not None:
        row = _row("verbs", "usable" if port.can_open else "not in /dev/infiniband", part)
        yield _required(row, "usable", port.can_open)


def _of_link(device: Path, part: str, model: str, idles: bool) -> _Rows:
    """A device that `idles` lowers its speed then, so only the speed that it could have is compared."""
    for figure, form in (("width", "{:g} lanes"), ("speed", "{:g} GT/s")):
        link = pci.link(device, figure)
        current = link.possible if idles and figure == "speed" else link.current
        row = _row(f"pcie_{figure}", current and form.format(current), part, model)
        yield _required(row, form.format(link.possible), current >= link.possible) if current and link.possible else row


def _of_interfaces(checked_as_ports: Collection[str]) -> _Rows:
    for nic in interfaces():
        folder = system_path("sys/class/net", nic.name)
        yield _row("mtu", read_file(folder / "mtu"), nic.name)
        if nic.rate_Gbps and nic.name not in checked_as_ports and not (folder / "device/infiniband").exists():
            yield _row("port_rate", f"{nic.rate_Gbps:g} Gb/s", nic.name)


def _gpudirect(is_nvidia: bool) -> DoctorRow:
    modules = [name for name in ("nvidia_peermem", "nv_peer_mem") if system_path("sys/module", name).exists()]
    if clients := modules or [path.name for path in system_path("sys/kernel/mm/memory_peers").glob("*")]:
        return _row("gpudirect", clients[0])
    driver = read_file(system_path("proc/driver/nvidia/version"))
    has_dma_buf = [int(number) for number in re.findall(r"[0-9]+", _kernel())[:2]] >= [5, 12]
    if is_nvidia and "Open Kernel" in driver and has_dma_buf:
        return _row("gpudirect", "DMA-BUF")
    # EFA's driver needs neither, and a distribution may have brought DMA-BUF to an older kernel.
    if not is_nvidia or not driver or "Open Kernel" in driver or system_path("sys/module/efa").exists():
        return _row("gpudirect", None, unread="no peer-memory module is loaded; a run's path tells whether it is used")
    return _required(_row("gpudirect", "none"), "nvidia_peermem or DMA-BUF", met=False)


def _acs(devices: Sequence[Path]) -> DoctorRow:
    """Only PCIe switches are checked. Traffic that has reached a root port is at the CPU already."""
    switches = sorted({bridge for device in devices for bridge in pci.bridges_above(device)[:-1]})
    redirects = {bridge.name: pci.acs_redirects(bridge) for bridge in switches}
    if enabled := [name for name, redirecting in redirects.items() if redirecting]:
        if needs := _what_needs_acs(devices):
            return _row("acs", None, unread=f"it is on, which {needs} needs")
        return _required(_row("acs", f"on at {some(enabled, 3)}"), "off", met=False)
    if None in redirects.values():
        return _row("acs", None, unread="only root can read it")
    return _row("acs", "off" if switches else "no PCIe switch")


def _what_needs_acs(devices: Sequence[Path]) -> str:
    is_virtual = re.search(r"^flags.*\bhypervisor\b", read_file(system_path("proc/cpuinfo")), re.MULTILINE)
    if is_virtual or read_file(system_path("sys/class/dmi/id/sys_vendor")).startswith(_HYPERVISORS):
        return "a virtual machine"
    ids = {(read_file(device / "vendor"), read_file(device / "device")) for device in devices}
    return "ConnectX-8's Data Direct" if _CONNECTX_8 in ids else ""


def _memlock() -> DoctorRow:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    held = re.search(r"^CapEff:\s*([0-9a-f]+)", read_file(system_path("proc/self/status")), re.MULTILINE)
    # In a user namespace the capability is shown, and lifts no limit.
    is_real = read_file(system_path("proc/self/uid_map")).split()[2:3] in ([], [str(2**32 - 1)])
    may_lock_any_amount = held and int(held[1], 16) >> _CAP_IPC_LOCK & 1 and is_real
    if limit == resource.RLIM_INFINITY or may_lock_any_amount:
        return _required(_row("memlock", "unlimited"), "unlimited", met=True)
    return _required(_row("memlock", format_memory(limit)), "unlimited", limit >= LEAST_MEMLOCK_BYTES)


def _shm() -> DoctorRow:
    with contextlib.suppress(OSError):
        free = shutil.disk_usage(system_path("dev/shm")).free
        row = _row("shm", f"{format_memory(free)} free")
        return _required(row, f"{format_memory(LEAST_SHM_BYTES)} free", free >= LEAST_SHM_BYTES)
    return _row("shm", None)


def _nvidia_driver(on_the_bus: bool) -> _Rows:
    if not (error := gpu_health.driver_error()):
        yield _row("driver", nvml.driver_version(), "nvidia")
        if "CUDA_VISIBLE_DEVICES" not in os.environ:  # else a scheduler may have given the hosts unequal shares
            yield _row("gpu_count", gpu_health.count(), "NVML")
    elif on_the_bus:
        row = _required(_row("driver", error, "nvidia"), "one that answers", met=False)
        yield replace(row, reason="load it, give the container its GPUs, or pass --device cpu")


def gpu_rows(gpu: GpuHealth, others: int | None) -> _Rows:
    """`others` counts the processes on it that are not this job's."""
    part, model = gpu.pci or f"GPU {gpu.index}", gpu.model or ""
    if gpu.lost:
        yield replace(_required(_row("gpu", gpu.lost, part), "one that answers", False), reason="power-cycle the host")
        return
    yield _row("gpu", gpu.model, part, "GPU")
    yield _row("firmware", gpu.vbios, part, model)
    width, most = gpu.pcie_width, gpu.pcie_most_width
    row = _row("pcie_width", f"{width} lanes" if width else None, part, model)
    yield _required(row, f"{most} lanes", width >= most) if width and most else row
    yield _row("pcie_speed", f"Gen{gpu.pcie_generation}" if gpu.pcie_generation else None, part, model)
    yield _row("nvlinks", gpu.nvlinks, part, model)
    if gpu.nvlinks and gpu.fabric:
        yield _required(_row("fabric_manager", gpu.fabric, part), "ready", gpu.fabric == "ready")
    elif gpu.nvlinks and any(system_path("proc/driver/nvidia-nvswitch/devices").glob("*")):
        runs = any(process.info["name"].startswith("nv-fabricmanage") for process in psutil.process_iter(["name"]))
        yield _row("fabric_manager", "running" if runs else None, part, unread="its process is not visible from here")
    ecc_mode = "on" if gpu.has_ecc else "off"
    yield _row("ecc_mode", None if gpu.has_ecc is None else ecc_mode, part, model)
    if gpu.has_ecc:
        yield _required(_row("ecc_errors", gpu.ecc_uncorrected, part), 0, not gpu.ecc_uncorrected)
    yield _required(_row("remapped_rows", gpu.remapping, part), "none or done", gpu.remapping in ("none", "done"))
    yield _required(_row("gpu_processes", others, part), 0, not others)


def is_visible(gpu: GpuHealth, visible_devices: str | None) -> bool:
    """By CUDA_VISIBLE_DEVICES, which has indices or the starts of UUIDs."""
    if visible_devices is None:
        return True
    names = [name.strip() for name in visible_devices.split(",") if name.strip()]
    return any(name == str(gpu.index) or (gpu.uuid or "").startswith(name) for name in names)


def other_processes(gpu: GpuHealth, own_pids: Collection[int], own_on_it: int) -> int | None:
    """Counts the GPU's processes that are not ours.

    In a container NVML gives the host's process ids, so none matches ours. Then `own_on_it` are subtracted instead.
    """
    if gpu.pids is None:
        return None
    others = sum(pid not in own_pids for pid in gpu.pids)
    return others if others < len(gpu.pids) else max(0, others - own_on_it)
