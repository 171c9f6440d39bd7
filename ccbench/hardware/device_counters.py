"""An accelerator's counters, from its vendor's management library. Without that library there are none."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import pynvml

from ccbench.hardware import nvml
from ccbench.hardware.counters import GPU, XID, Key, Reader, Values, is_total

# NVML's field ids, which older releases of its bindings do not name.
_NVML_FIELDS = {
    "ecc_corrected": 3,
    "ecc_uncorrected": 4,
    "pcie_replays": 94,
    "power_capping": 74,
    "thermal_throttling": 75,
    "power_brake": 271,
}
# Each has two fields: the sum over all links, and the count for one link. Hopper has only the second.
_NVLINK_FIELDS = {
    "nvlink_replay_errors": (52, 161),
    "nvlink_recovery_errors": (59, 162),
    "nvlink_crc_errors": (38, 163),
}
# Blackwell lacks those, and has these for one link. Its 220 is left out: that is a packed rate, and no count.
_BLACKWELL_NVLINK_FIELDS = {
    "nvlink_receive_errors": 208,
    "nvlink_integrity_errors": 211,
    "nvlink_recoveries": 213,
    "nvlink_recovery_errors": 214,
    "nvlink_recovery_attempts": 215,
    "nvlink_effective_errors": 219,
    "nvlink_symbol_errors": 221,
}
_MOST_EVENTS = 100


class _Nvidia:
    def __init__(self, uuid: str, pci: str) -> None:
        self._handle, self._pci = nvml.handle_of(uuid), pci
        self._fields = [(name, (field, 0)) for name, field in _NVML_FIELDS.items()]
        if links := nvml.active_nvlinks(self._handle):
            self._fields += self._nvlink_fields(links)
        self._xids: Counter[int] = Counter()
        self._events = None
        with contextlib.suppress(pynvml.NVMLError):
            events = pynvml.nvmlEventSetCreate()
            pynvml.nvmlDeviceRegisterEvents(self._handle, pynvml.nvmlEventTypeXidCriticalError, events)
            self._events = events

    def _nvlink_fields(self, links: Sequence[int]) -> Iterator[tuple[str, tuple[int, int]]]:
        def has(field: int, link: int) -> bool:
            return not pynvml.nvmlDeviceGetFieldValues(self._handle, [(field, link)])[0].nvmlReturn

        if newer := {name: field for name, field in _BLACKWELL_NVLINK_FIELDS.items() if has(field, links[0])}:
            yield from ((name, (field, link)) for name, field in newer.items() for link in links)
            return
        for name, (of_all, of_each) in _NVLINK_FIELDS.items():
            if has(of_all, 0):
                yield name, (of_all, 0)
            else:
                yield from ((name, (of_each, link)) for link in links)

    def __call__(self, totals: bool) -> Values:
        with contextlib.suppress(pynvml.NVMLError):  # which is also how it says that no event waits
            for _ in range(_MOST_EVENTS if self._events else 0):
                self._xids[pynvml.nvmlEventSetWait_v2(self._events, 0).eventData] += 1
        yield from ((Key(GPU, self._pci, f"{XID}{number}"), count) for number, count in self._xids.items())
        wanted = [(name, field) for name, field in self._fields if totals or not is_total(Key(GPU, "", name))]
        sums: Counter[str] = Counter()
        with contextlib.suppress(pynvml.NVMLError):
            answers = pynvml.nvmlDeviceGetFieldValues(self._handle, [field for _, field in wanted])
            # A sum without one of its links would seem to rise when that link answers again.
            lacking = {name for (name, _), answer in zip(wanted, answers, strict=True) if answer.nvmlReturn}
            for (name, _), answer in zip(wanted, answers, strict=True):
                is_short = answer.valueType == pynvml.NVML_VALUE_TYPE_UNSIGNED_INT
                sums[name] += answer.value.uiVal if is_short else answer.value.ullVal
            yield from ((Key(GPU, self._pci, name), value) for name, value in sums.items() if name not in lacking)


def _amd(pci: str) -> dict[str, Callable[[], int]]:
    import amdsmi

    amdsmi.amdsmi_init()
    handle = amdsmi.amdsmi_get_processor_handle_from_bdf(pci)
    return {
        "ecc_corrected": lambda: amdsmi.amdsmi_get_gpu_total_ecc_count(handle)["correctable_count"],
        "ecc_uncorrected": lambda: amdsmi.amdsmi_get_gpu_total_ecc_count(handle)["uncorrectable_count"],
        "pcie_replays": lambda: amdsmi.amdsmi_get_gpu_pci_replay_counter(handle),
    }


def _gaudi(pci: str) -> dict[str, Callable[[], int]]:
    import pyhlml

    corrected, uncorrected, since_reset = 0, 1, 0
    pyhlml.hlmlInit()
    handle = pyhlml.hlmlDeviceGetHandleByPCIBusID(pci)
    return {
        "ecc_corrected": lambda: pyhlml.hlmlDeviceGetTotalECCErrors(handle, corrected, since_reset),
        "ecc_uncorrected": lambda: pyhlml.hlmlDeviceGetTotalECCErrors(handle, uncorrected, since_reset),
        "pcie_replays": lambda: pyhlml.hlmlDeviceGetPCIEReplayCounter(handle),
    }


_LIBRARIES = {"AMD": _amd, "Gaudi": _gaudi}


def device_reader(vendor: str, uuid: str, pci: str) -> Reader:
    # These libraries raise errors of any type where their driver, or a function of it, is not there.
    calls: dict[str, Callable[[], int]] = {}
    with contextlib.suppress(Exception):
        if vendor == "NVIDIA":
            return _Nvidia(uuid, pci)
        calls = _LIBRARIES[vendor](pci)

    def read(totals: bool) -> Values:
        for name, call in calls.items():
            with contextlib.suppress(Exception):
                yield Key(GPU, pci, name), int(call())

    return read
