"""The state of each NVIDIA GPU that NVML shows. Asking opens no CUDA context. A field is None if NVML has none."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import pynvml

from ccbench.hardware import nvml

T = TypeVar("T")


@dataclass(frozen=True)
class GpuHealth:
    index: int
    lost: str = ""  # NVML's error, where the GPU does not answer at all
    uuid: str | None = None
    pci: str | None = None
    model: str | None = None
    vbios: str | None = None
    pcie_width: int | None = None
    pcie_most_width: int | None = None
    pcie_generation: int | None = None  # the highest that it can have here: an idle GPU drops to the first
    has_ecc: bool | None = None
    ecc_uncorrected: int | None = None  # since the driver was loaded
    remapping: str | None = None  # of memory rows: none, done, pending or failed
    nvlinks: int = 0  # that are up
    fabric: str | None = None  # ready, not started, in progress or failed; None before Hopper, or with no NVSwitch
    pids: tuple[int, ...] | None = None


def driver_error() -> str:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return str(error)
    return ""


def count() -> int | None:
    """It leaves out a GPU that is on the bus and did not start."""
    return _answer(pynvml.nvmlDeviceGetCount)


def gpus() -> list[GpuHealth]:
    found = []
    for index in range(count() or 0):
        try:
            found.append(_health(index, pynvml.nvmlDeviceGetHandleByIndex(index)))
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # the scheduler gave that one to another job
                found.append(GpuHealth(index, lost=str(error)))
    return found


def _answer(ask: Callable[[], T]) -> T | None:
    try:
        return ask()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None


def _health(index: int, handle: object) -> GpuHealth:
    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    return GpuHealth(
        index,
        uuid=_answer(lambda: str(pynvml.nvmlDeviceGetUUID(handle))),
        pci=_answer(lambda: str(pynvml.nvmlDeviceGetPciInfo(handle).busId).lower()[-12:]),
        model=_answer(lambda: str(pynvml.nvmlDeviceGetName(handle))),
        vbios=_answer(lambda: str(pynvml.nvmlDeviceGetVbiosVersion(handle))),
        pcie_width=_answer(lambda: pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle)),
        pcie_most_width=_answer(lambda: pynvml.nvmlDeviceGetMaxPcieLinkWidth(handle)),
        pcie_generation=_answer(lambda: pynvml.nvmlDeviceGetMaxPcieLinkGeneration(handle)),
        has_ecc=_answer(lambda: bool(pynvml.nvmlDeviceGetEccMode(handle)[0])),
        ecc_uncorrected=_answer(lambda: pynvml.nvmlDeviceGetTotalEccErrors(handle, *uncorrected)),
        remapping=_answer(lambda: _remapping(handle)),
        nvlinks=len(nvml.active_nvlinks(handle)),
        fabric=_answer(lambda: _fabric(handle)),
        pids=_answer(lambda: _pids_of_jobs(handle)),
    )


def _pids_of_jobs(handle: object) -> tuple[int, ...]:
    """MPS's server stays on the GPU between jobs, and is not a job. Its clients are listed beside it."""
    pids = (process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
    return tuple(pid for pid in pids if not _is_mps_server(pid))


def _is_mps_server(pid: int) -> bool:
    name = _answer(lambda: str(pynvml.nvmlSystemGetProcessName(pid)))
    return (name or "").endswith("nvidia-cuda-mps-server")


def _remapping(handle: object) -> str:
    corrected, uncorrected, pending, failed = pynvml.nvmlDeviceGetRemappedRows(handle)
    if failed:
        return "failed"
    if pending:
        return "pending"
    return "done" if corrected or uncorrected else "none"


def _fabric(handle: object) -> str | None:
    info = nvml.fabric_info(handle)
    if info.state == nvml.FABRIC_READY:
        return "failed" if info.status else "ready"
    return {1: "not started", 2: "in progress"}.get(info.state)
