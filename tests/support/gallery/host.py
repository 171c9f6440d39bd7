"""What one host of the gallery shows: its sysfs, its variables, NVML's answers and NCCL's log."""

import os
import struct
from types import SimpleNamespace

import pynvml

from tests.support.gallery.machines import EFA, ETHERNET, INFINIBAND, INTERFACE
from tests.support.host_trees import write

_LINK = {f"{when}_link_width": 16 for when in ("max", "current")}
_LINK |= {f"{when}_link_speed": "32.0 GT/s PCIe" for when in ("max", "current")}


def _config(acs):
    return bytes(0x100) + struct.pack("<IHH", 0xD, 0x5F, 0x1D if acs else 0)


def gpu_address(index):
    return f"0000:{0x10 + 0x10 * index:02x}:00.0"


class Host:
    def __init__(self, machine, root, allotted=0):
        """`allotted` says which virtual function of each NIC a pod was given."""
        self.machine, self.root, self.variables = machine, root, dict(machine.variables)
        self._as_built = {}
        self._functions = {}  # each NIC's folders in sysfs: the physical function, and any virtual ones
        files = {"proc/sys/kernel/osrelease": "6.8.0", "proc/self/status": "CapEff:\t4000", "dev/shm/empty": ""}
        files |= {"proc/cpuinfo": "flags\t\t: fpu" + " hypervisor" * machine.is_virtual}
        files |= {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Open Kernel Module"}
        write(root, files | {f"sys/class/net/eth0/{name}": value for name, value in self._interface(100).items()})
        kind = (
            {"vendor": "0x10de", "class": "0x030200"}
            if machine.nvlink_version
            else {"vendor": "0x1002", "class": "0x120000"}
        )
        for gpu in range(machine.gpus):
            self._device(gpu_address(gpu), gpu, self._socket(gpu), kind)
        for number, nic in enumerate(machine.nics):
            self._nic(number, nic, allotted)
        if machine.has_topology_file:
            self.variables["NCCL_TOPO_FILE"] = str(write(root, {"topo.xml": self._topology_file()}) / "topo.xml")

    def _socket(self, gpu):
        return 2 * gpu // self.machine.gpus

    def _device(self, address, gpu, socket, files):
        above = self.root / f"sys/devices/pci{socket:04x}:00"
        is_switched = self.machine.has_switches and gpu is not None
        for bridge in (f"0000:00:{gpu + 1:02x}.0", f"0000:{gpu + 1:02x}:01.0") if is_switched else ():
            above = write(above / bridge, _LINK | {"config": _config(acs=self.machine.is_virtual)})
        device = write(above / address, _LINK | files | {"numa_node": socket})
        self._link(f"sys/bus/pci/devices/{address}", device)
        return device

    def _link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)

    @staticmethod
    def _interface(rate_Gbps):
        return {"speed": 1000 * rate_Gbps, "operstate": "up", "mtu": 8896, "carrier_down_count": 1}

    def _nic(self, number, nic, allotted):
        socket = nic.socket if nic.gpu is None else self._socket(nic.gpu)
        kind = {"vendor": "0x1d0f" if nic.layer == EFA else "0x15b3", "class": "0x020700"}
        physical = self._device(f"0000:{0xA0 + number:02x}:00.0", nic.gpu, socket, kind)
        self._functions[nic.name] = [physical]
        if nic.layer != INFINIBAND:
            interface = write(physical / "net" / nic.name, self._interface(nic.rate_Gbps))
        if nic.layer == INTERFACE:
            self._link(f"sys/class/net/{nic.name}", interface)
            (interface / "device").symlink_to(physical)
            return
        virtual = self.machine.virtual_functions
        self._verbs(physical, nic.name, nic, can_open=not virtual)
        for at in range(virtual):
            function = self._device(f"0000:{0xA0 + number:02x}:01.{at}", nic.gpu, socket, kind)
            write(function, {"current_link_width": 0, "current_link_speed": "Unknown"})
            (function / "physfn").symlink_to(physical)
            self._verbs(function, f"mlx5_{12 + number * virtual + at}", nic, can_open=at == allotted % virtual)
            self._functions[nic.name].append(function)

    def _verbs(self, function, name, nic, can_open):
        port = {"state": nic.state, "rate": f"{nic.rate_Gbps} Gb/sec", "link_layer": nic.layer}
        port |= {"counters/port_xmit_data": 10**12 if "ACTIVE" in nic.state else 0, "counters/link_downed": 0}
        port |= {"hw_counters/rnr_nak_retry_err": 0}
        folder = write(function / "infiniband" / name, {f"ports/1/{file}": value for file, value in port.items()})
        write(folder, {"board_id": nic.board, "fw_ver": "28.41.1000"})
        write(function, {f"infiniband_verbs/uverbs_{name}/dev": "231:192"})
        write(self.root, {f"dev/infiniband/uverbs_{name}": ""} if can_open else {})
        (folder / "device").symlink_to(function)
        self._link(f"sys/class/infiniband/{name}", folder)

    def _topology_file(self):
        def switch(gpu):
            addresses = [
                gpu_address(gpu),
                *(self._functions[c.name][0].name for c in self.machine.nics if c.gpu == gpu),
            ]
            return f'<pci busid="ffff:ff:0{gpu + 1}.0">' + "".join(f'<pci busid="{a}"/>' for a in addresses) + "</pci>"

        gpus = range(self.machine.gpus)
        cpus = ((socket, "".join(switch(gpu) for gpu in gpus if self._socket(gpu) == socket)) for socket in (0, 1))
        return "<system>" + "".join(f'<cpu numaid="{socket}">{below}</cpu>' for socket, below in cpus) + "</system>"

    def _set(self, nic, pattern, value):
        for path in (path for function in self._functions[nic.name] for path in function.glob(pattern)):
            self._as_built.setdefault(path, path.read_text())
            path.write_text(f"{value}\n")

    def repair(self):
        for path, text in self._as_built.items():
            path.write_text(text)

    def take_down(self, nic):
        self._set(nic, "net/*/operstate", "down")
        if nic.layer != EFA:
            self._set(nic, "infiniband/*/ports/1/state", "1: DOWN")

    def halve(self, nic):
        self._set(nic, "net/*/speed", 500 * nic.rate_Gbps)
        self._set(nic, "infiniband/*/ports/1/rate", f"{nic.rate_Gbps // 2} Gb/sec")

    def bounce(self, nic):
        """Its link fails once. Of a NIC with virtual functions, only the physical one counts that."""
        counter = "infiniband/*/ports/1/counters/link_downed" if nic.layer == INFINIBAND else "net/*/carrier_down_count"
        (path,) = self._functions[nic.name][0].glob(counter)
        path.write_text(f"{int(path.read_text()) + 1}\n")

    def interfaces(self):
        """As psutil gives them."""
        folders = (self.root / "sys/class/net").iterdir()
        return {one.name: SimpleNamespace(isup="up" in (one / "operstate").read_text()) for one in folders}

    def nccl_log(self, name, gpu, crosses_network):
        machine = self.machine
        nics = [nic for nic in machine.nics if nic.layer in (INFINIBAND, ETHERNET) and "ACTIVE" in nic.state]
        lines = ["NET/OFI Selected provider is efa"] if machine.nics[0].layer == EFA else []
        lines += ["NET/IB : Using " + " ".join(f"[{at}]{nic.name}:1/IB" for at, nic in enumerate(nics))] * bool(nics)
        lines += [f"Using network {machine.network}", f"Channel 00/0 : {gpu}[{gpu}] -> 0[0] via P2P/CUMEM"]
        if crosses_network:
            lines += [f"Channel 01/0 : 9[1] -> {gpu}[{gpu}] [receive] via NET/{machine.network}/{gpu}/GDRDMA"]
        return [f"{name}:{os.getpid() + gpu}:1 [{gpu}] NCCL INFO {line}" for line in lines]


def nvml_answers(machine, domain):
    """By the name of pynvml's function. A handle is a GPU's index."""

    def fabric(gpu, reference):
        info = reference._obj
        info.state, info.clique_id = 3, 32766
        info.cluster_uuid[0] = 1 + domain if machine.hosts_in_domain > 1 else 0

    def link_state(gpu, link):
        if link >= 18:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
        return True

    def start():
        if not machine.nvlink_version:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    constants = {
        "SystemGetDriverVersion": "580.65.06",
        "DeviceGetCount": machine.gpus,
        "DeviceGetName": machine.gpu_model,
        "DeviceGetSerial": "1",
        "DeviceGetVbiosVersion": "96.00",
        "DeviceGetCurrPcieLinkWidth": 16,
        "DeviceGetMaxPcieLinkWidth": 16,
        "DeviceGetMaxPcieLinkGeneration": 5,
        "DeviceGetEccMode": (1, 1),
        "DeviceGetTotalEccErrors": 0,
        "DeviceGetRemappedRows": (0, 0, 0, 0),
        "DeviceGetComputeRunningProcesses": (),
        "DeviceGetNvLinkVersion": machine.nvlink_version,
        "DeviceGetNvLinkRemoteDeviceType": pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH,
    }
    answers = {name: lambda *_, value=value: value for name, value in constants.items()} | {
        "Init": start,
        "DeviceGetHandleByIndex": int,
        "DeviceGetHandleByUUID": lambda uuid: int(uuid.removeprefix("GPU-")),
        "DeviceGetUUID": "GPU-{}".format,
        "DeviceGetPciInfo": lambda gpu: SimpleNamespace(busId=f"0000{gpu_address(gpu)}"),
        "DeviceGetNvLinkState": link_state,
        "DeviceGetGpuFabricInfo": fabric,
    }
    return {f"nvml{name}": answer for name, answer in answers.items()}
