"""What NVML says of an NVIDIA GPU, which is named by its UUID. Where it cannot tell, the answer is empty."""

import contextlib
import ctypes
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import pynvml

SWITCH = "switch"
# One link's rate in one direction, by NVML's code for the NVLink version.
_NVLINK_GBPS = {1: 20.0, 2: 25.0, 3: 25.0, 4: 25.0, 5: 25.0, 6: 25.0, 7: 50.0, 8: 50.0}
_MOST_NVLINKS = 36  # of NVLink 6; older bindings know 18
FABRIC_READY = 3
_PCIE_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}

# NVML's bits. Its other ones, for an idle GPU and a display's clock, say nothing under load.
THROTTLES = {
    0x02: "clock_setting",
    0x04: "power_cap",
    0x08: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "power_brake",
}


@dataclass(frozen=True)
class SensorReading:
    clock_MHz: float
    throttle_bits: int
    power_W: float
    temperature_C: float


class FabricInfo(ctypes.Structure):
    """As in nvml.h. Some releases of the bindings give the UUID 80 bytes, and so read the other fields as 0."""

    _fields_ = (
        ("cluster_uuid", ctypes.c_ubyte * 16),
        ("status", ctypes.c_uint),
        ("clique_id", ctypes.c_uint),
        ("state", ctypes.c_ubyte),
    )


def fabric_info(handle: object) -> FabricInfo:
    pynvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info := FabricInfo()))
    return info


def nvlink_domain(uuid: str, variables: Mapping[str, str]) -> str:
    """The same for GPUs that NCCL joins by NVLink across hosts, as in a GB200 rack. Empty where it joins none."""
    with contextlib.suppress(pynvml.NVMLError):
        info = fabric_info(handle_of(uuid))
        if info.state == FABRIC_READY and any(info.cluster_uuid) and variables.get("NCCL_MNNVL_ENABLE") != "0":
            clique = variables.get("NCCL_MNNVL_CLIQUE_ID", "")
            return f"{bytes(info.cluster_uuid).hex()}.{clique if clique.isdecimal() else info.clique_id}"
    return ""


def handle_of(uuid: str) -> object:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")


def driver_version() -> str:
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return str(pynvml.nvmlSystemGetDriverVersion())
    return ""


def pci_address(uuid: str) -> str:
    with contextlib.suppress(pynvml.NVMLError):
        return str(pynvml.nvmlDeviceGetPciInfo(handle_of(uuid)).busId).lower()[-12:]
    return ""


def serial_number(uuid: str) -> str:
    with contextlib.suppress(pynvml.NVMLError):
        return str(pynvml.nvmlDeviceGetSerial(handle_of(uuid)))
    return ""


def read_sensors(uuid: str) -> SensorReading | None:
    with contextlib.suppress(pynvml.NVMLError):
        handle = handle_of(uuid)
        return SensorReading(
            pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
            pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
            pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
            pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
        )
    return None


def link_rates_GBps(uuid: str) -> tuple[float | None, dict[str, float]]:
    """The nominal rate of its PCIe link, and of its NVLinks to a switch or to the GPU at each PCI address."""
    with contextlib.suppress(pynvml.NVMLError):
        return _pcie_GBps(handle_of(uuid)), _nvlinks_GBps(handle_of(uuid))
    return None, {}


def _pcie_GBps(handle: object) -> float | None:
    with contextlib.suppress(pynvml.NVMLError, KeyError):
        # An idle GPU drops to the first generation, but keeps its width.
        lane = _PCIE_LANE_GBPS[pynvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)]
        return lane * int(pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle))
    return None


def active_nvlinks(handle: object) -> list[int]:
    active = []
    for link in range(_MOST_NVLINKS):
        with contextlib.suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                active.append(link)
    return active


def _nvlinks_GBps(handle: object) -> dict[str, float]:
    links: Counter[tuple[str, float]] = Counter()
    for link in active_nvlinks(handle):
        with contextlib.suppress(pynvml.NVMLError, KeyError):
            rate = _NVLINK_GBPS[pynvml.nvmlDeviceGetNvLinkVersion(handle, link)]
            if pynvml.nvmlDeviceGetNvLinkRemoteDeviceType(handle, link) == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
                links[SWITCH, rate] += 1
            else:
                links[str(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link).busId).lower()[-12:], rate] += 1
    return {end: rate * count for (end, rate), count in links.items()}
