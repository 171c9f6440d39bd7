"""Compiles, launches and times our kernels through CuPy. Buffers are torch's, whose operations need no compiling."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from types import ModuleType
from typing import Any

import torch

from ccbench.backends.device import Device
from ccbench.benchmarks.probes.experiment import StalledError, UnsupportedError
from ccbench.benchmarks.probes.settings import ProbeSettings
from ccbench.core.text import one_line

TIMEOUT_CYCLES = 10**10  # about five seconds
HOLD_CYCLES = 400_000  # longer than Python takes to queue a kernel between two events
PLACES, PLACE_WORDS = 256, 1056  # a page and a line apart, which spreads them over the slices of L2

Kernel = Any
Argument = torch.Tensor | int


PRELUDE = ("platform.cuh", "common.cuh")


@dataclass(frozen=True)
class Source:
    file: str
    kernels: tuple[str, ...]  # as C++ names them, with template arguments
    cooperative: bool = False

    @property
    def text(self) -> str:
        # Joined here, not included: CuPy's cache would not notice a changed header.
        folder = files("ccbench.benchmarks.probes") / "kernels"
        return "".join(f'#line 1 "{name}"\n' + (folder / name).read_text("utf-8") for name in (*PRELUDE, self.file))


HOLD = Source("hold.cu", ("hold_stream",))


def optional(module: str) -> ModuleType:
    """Imports a library that comes with the [probe] extra, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = "probe-cuda12" if (torch.version.cuda or "").startswith("12.") else "probe"
        fix = "numba and CuPy's build for ROCm" if torch.version.hip else f"ccbench with its [{extra}] extra"
        cause = one_line(error, 200)
        raise UnsupportedError(f"needs {module} ({cause}); install {fix}") from None


class Gpu:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._cupy = optional("cupy")
        self._cupy.cuda.Device(device.index).use()
        self._stream = self._cupy.cuda.Stream()
        self._modules: dict[Source, Any] = {}
        properties = self._cupy.cuda.runtime.getDeviceProperties(device.index)
        self.is_rocm: bool = self._cupy.cuda.runtime.is_hip
        if not self.is_rocm and properties["major"] < 7:
            raise UnsupportedError("needs compute capability 7.0 or later")
        self.warp_size: int = properties["warpSize"]
        self.l2_bytes: int = properties["l2CacheSize"]
        self._multiprocessors: int = properties["multiProcessorCount"]
        self._persisting_bytes: int = properties.get("persistingL2CacheMaxSize", 0)
        self._window_bytes: int = properties.get("accessPolicyMaxWindowSize", 0)

    def kernel(self, source: Source, name: str) -> Kernel:
        if source not in self._modules:
            self._modules[source] = self._cupy.RawModule(
                code=source.text,
                options=("-std=c++17",),
                name_expressions=source.kernels,
                enable_cooperative_groups=source.cooperative and not self.is_rocm,
            )
        return self._modules[source].get_function(name)

    def resident_blocks(self, kernel: Kernel, threads: int) -> int:
        """How many blocks can run at once. Blocks that wait for each other hang beyond it."""
        each: int = self._cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(kernel.kernel.ptr, threads, 0)
        return each * self._multiprocessors

    def require_resident(self, kernel: Kernel, blocks: int, threads: int) -> None:
        if blocks > (most := self.resident_blocks(kernel, threads)):
            raise UnsupportedError(f"needs {blocks} blocks running at once, and this GPU holds {most}")

    def zeros(self, count: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        return torch.zeros(count, dtype=dtype, device=self.device)

    def hot_words(self, count: int, trial: int) -> torch.Tensor:
        """Zeros for blocks to meet at. Their slice of L2 sways the time, so each trial gets another place."""
        return self.zeros(PLACES * PLACE_WORDS + count)[trial % PLACES * PLACE_WORDS :][:count]

    def pinned(self, count: int) -> torch.Tensor:
        """64-bit zeros on the host, which a kernel reaches at the same address."""
        return torch.zeros(count, dtype=torch.int64).pin_memory()

    @cached_property
    def timeout_arguments(self) -> tuple[torch.Tensor, int]:
        """The last two arguments of a kernel that spins: the flag that it sets on giving up, and after how long."""
        return self.zeros(1), TIMEOUT_CYCLES

    def launch(self, kernel: Kernel, blocks: int, threads: int, *arguments: Argument) -> None:
        """Returns at once. Call `synchronize` between filling the buffers and this."""
        values = tuple(argument if isinstance(argument, int) else argument.data_ptr() for argument in arguments)
        with self._stream:
            kernel((blocks,), (threads,), values)

    def synchronize(self) -> None:
        self._cupy.cuda.runtime.deviceSynchronize()

    def finish(self) -> None:
        """Waits for what was launched, and raises if a wait inside it timed out."""
        self.synchronize()
        stalled, cycles = self.timeout_arguments
        if stalled.item():
            stalled.zero_()
            raise StalledError(f"stalled: a GPU thread gave up after waiting {cycles:.0e} cycles")

    def time_s(self, kernel: Kernel, blocks: int, threads: int, *arguments: Argument) -> float:
        start, end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        self.synchronize()
        self.launch(self._hold, 1, 1, HOLD_CYCLES)
        start.record(self._stream)
        self.launch(kernel, blocks, threads, *arguments)
        end.record(self._stream)
        self.finish()
        return float(self._cupy.cuda.get_elapsed_time(start, end)) / 1e3

    @cached_property
    def _hold(self) -> Kernel:
        return self.kernel(HOLD, "hold_stream")

    @contextmanager
    def window(self, kind: str, buffer: torch.Tensor) -> Iterator[str]:
        """With `persisting`, as much of the buffer as fits stays in L2 for our kernels. Yields a note on how much."""
        if kind == "plain":
            yield ""
            return
        if self.is_rocm or not self._persisting_bytes:
            raise UnsupportedError("this GPU cannot set L2 aside for persisting accesses")
        driver = optional("cuda.bindings.driver")  # CuPy has no call for the window
        limit = driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
        key = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        covered = min(buffer.nbytes, self._window_bytes)
        (before,) = _checked(driver.cuCtxGetLimit(limit))
        try:
            # No more than the buffer needs: what is set aside is lost to all other traffic.
            _checked(driver.cuCtxSetLimit(limit, min(covered, self._persisting_bytes)))
            (kept,) = _checked(driver.cuCtxGetLimit(limit))
            value = driver.CUstreamAttrValue()
            value.accessPolicyWindow.base_ptr = buffer.data_ptr()
            value.accessPolicyWindow.num_bytes = covered
            value.accessPolicyWindow.hitRatio = min(1.0, kept / covered)
            value.accessPolicyWindow.hitProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
            value.accessPolicyWindow.missProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_STREAMING
            _checked(driver.cuStreamSetAttribute(self._stream.ptr, key, value))
            yield f"{kept / buffer.nbytes:.0%} of it persists" if kept < buffer.nbytes else ""
        finally:
            driver.cuStreamSetAttribute(self._stream.ptr, key, driver.CUstreamAttrValue())
            driver.cuCtxResetPersistingL2Cache()
            driver.cuCtxSetLimit(limit, before)


def _checked(answer: tuple[Any, ...]) -> tuple[Any, ...]:
    if answer[0]:
        raise UnsupportedError(f"the driver refuses an L2 persistence window: {answer[0].name}")
    return answer[1:]


@dataclass
class ProbeContext:
    """What every probe is given."""

    device: Device
    settings: ProbeSettings
    progress: Callable[[], None]  # tells the watchdog that the rank is alive
    trial: int = 0  # the number of the trial that is running
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # is closed after each case

    @cached_property
    def gpu(self) -> Gpu:
        if self.device.where.type != "cuda":
            raise UnsupportedError(f"its kernels need CUDA or ROCm, and the device is {self.device.where.type}")
        return Gpu(self.device.where)
