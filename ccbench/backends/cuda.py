"""An NVIDIA GPU through its driver alone, without torch: the device, a stream, and kernels to fill and to compare."""

import ctypes
import math
import sys
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from ccbench.backends.native import Library, Native
from ccbench.core.buffers import Bounded, Region, Span, Stamps, Tile
from ccbench.core.communicator import Launch, Work, complete
from ccbench.core.dtypes import DTYPES, Dtype

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NOT_READY, _NON_BLOCKING, _CAPTURE_THREAD_LOCAL = 600, 1, 1
_MAJOR_CAPABILITY = 75
_EVENT_WITHOUT_TIMING = 2
_THREADS, _BLOCKS = 256, 8192
_WORDS = (1, 2, 4, 8)


def _explained(function: str, code: int) -> str:
    text = ctypes.c_char_p()
    driver().raw.cuGetErrorString(code, ctypes.byref(text))
    return f"CUDA error: {(text.value or b'unknown').decode()} ({code}), in {function}"


@cache
def driver() -> Library:
    return Library("libcuda.so.1", _explained)


def count_devices() -> int:
    try:
        driver().call("cuInit", 0)
        return driver().result("cuDeviceGetCount", ...)
    except (OSError, RuntimeError):
        return 0


def _kernel(name: str, word: int, step: str, end: str = "") -> str:
    """The PTX of a kernel. Each thread takes one word of the pattern, and does `step` wherever that word recurs.

    The grid's x runs along one period, its y over the periods, and its z over the sets of buffers.
    """
    names = ("base", "stride", "nbytes", "period", "low", "high", "flag")
    # Byte by byte, since the tile may start anywhere.
    patterns = "".join(
        f"ld.global.u8 byte, [{tile}+{at}]; shl.b64 byte, byte, {8 * at}; or.b64 {value}, {value}, byte;\n"
        for tile, value in (("low", "least"), ("high", "most"))
        for at in range(word)
    )
    return f"""
.visible .entry {name}{word}({", ".join(f".param .u64 _{name}" for name in names)}) {{
  .reg .u64 {", ".join(names)}, at, hop, where, byte, least, most, found;
  .reg .u32 a, b, c;
  .reg .pred past, bad;
  {"".join(f"ld.param.u64 {name}, [_{name}]; " for name in names)}
  mov.u32 a, %ctaid.x; mov.u32 b, %ntid.x; mov.u32 c, %tid.x; mad.lo.u32 a, a, b, c; mul.wide.u32 at, a, {word};
  setp.ge.u64 past, at, period; @past ret;
  add.u64 low, low, at; add.u64 high, high, at; mov.u64 least, 0; mov.u64 most, 0; mov.pred bad, 0;
  {patterns}
  mov.u32 a, %ctaid.z; cvt.u64.u32 hop, a; mad.lo.u64 base, hop, stride, base;
  mov.u32 a, %ctaid.y; cvt.u64.u32 hop, a; mad.lo.u64 at, hop, period, at;
  mov.u32 a, %nctaid.y; cvt.u64.u32 hop, a; mul.lo.u64 hop, hop, period;
next:
  setp.ge.u64 past, at, nbytes; @past bra done;
  add.u64 where, base, at; {step}
  add.u64 at, at, hop; bra next;
done:
  {end} ret;
}}"""


def kernels_ptx() -> str:
    """The driver compiles this for whichever GPU it has, and keeps the result."""
    compare = "setp.lt.or.u64 bad, found, least, bad; setp.gt.or.u64 bad, found, most, bad;"
    fills = (_kernel("fill", word, f"st.global.u{8 * word} [where], least;") for word in _WORDS)
    checks = (
        _kernel("check", word, f"ld.global.u{8 * word} found, [where]; {compare}", "@bad st.global.u32 [flag], 1;")
        for word in _WORDS
    )
    return "\n".join([".version 6.3", ".target sm_60", ".address_size 64", *fills, *checks])


class _Owned:
    """Frees one of the driver's handles when this object is collected."""

    def __init__(self, free: Callable[[str, int], object], function: str, handle: int) -> None:
        weakref.finalize(self, free, function, handle).atexit = False


def _release(function: str, handle: int) -> None:
    driver().raw[function](ctypes.c_uint64(handle))  # after a fault of the device this fails too, which is no news


@dataclass(frozen=True)
class _StreamWait:
    """Work on another stream. Waiting for it makes the main stream wait, and not the host."""

    order_after_it: Launch

    def wait(self) -> None:
        self.order_after_it()


class CudaMemory:
    def __init__(self, index: int, nccl: Library) -> None:
        """Buffers come from NCCL's allocator, as in nccl-tests: only those can be registered for NVLS or as windows."""
        self._cuda, self._nccl = driver(), nccl
        cuda = self._cuda
        self._device = cuda.result("cuDeviceGet", ..., index)
        cuda.call("cuCtxSetCurrent", cuda.result("cuDevicePrimaryCtxRetain", ..., self._device))
        self.own_stream = cuda.result("cuStreamCreate", ..., _NON_BLOCKING)
        self.under_torch = False  # a benchmark has handed this stream to torch, and may switch to others
        self._is_binding_beside = False
        module = cuda.result("cuModuleLoadData", ..., ctypes.c_char_p(kernels_ptx().encode()))
        self._kernels = {
            (name, word): cuda.result("cuModuleGetFunction", ..., module, ctypes.c_char_p(f"{name}{word}".encode()))
            for name in ("fill", "check")
            for word in _WORDS
        }
        self._flag = ctypes.c_uint32.from_address(cuda.result("cuMemAllocHost_v2", ..., 4))
        self.use_stream(self.own_stream)

    def use_stream(self, stream: int) -> None:
        self.own_stream, self.drain = stream, self._cuda.bound("cuStreamSynchronize", stream)

    def use_default_stream(self) -> None:
        self.drain()
        self.use_stream(0)

    @property
    def stream(self) -> int:
        if self._is_binding_beside:
            return self._side_stream
        return int(sys.modules["torch"].cuda.current_stream().cuda_stream) if self.under_torch else self.own_stream

    @cached_property
    def _side_stream(self) -> int:
        return self._cuda.result("cuStreamCreate", ..., _NON_BLOCKING)

    def _text(self, function: str) -> str:
        self._cuda.call(function, text := ctypes.create_string_buffer(256), len(text), self._device)
        return text.value.decode()

    def identity(self) -> dict[str, str]:
        self._cuda.call("cuDeviceGetUuid_v2", raw := ctypes.create_string_buffer(16), self._device)
        pci = self._text("cuDeviceGetPCIBusId").lower()[-12:]
        return {"name": self._text("cuDeviceGetName"), "uuid": str(uuid.UUID(bytes=raw.raw)), "pci": pci}

    @property
    def major_capability(self) -> int:
        return self._cuda.result("cuDeviceGetAttribute", ..., _MAJOR_CAPABILITY, self._device)

    def is_idle(self) -> bool:
        if (code := self._cuda.raw.cuStreamQuery(ctypes.c_uint64(self.own_stream))) not in (0, _NOT_READY):
            raise RuntimeError(_explained("cuStreamQuery", code))
        return not code

    def free_bytes(self) -> int:
        return self._cuda.result("cuMemGetInfo_v2", ..., ctypes.byref(ctypes.c_uint64()))

    def _plain(self, nbytes: int) -> Span:
        """Memory from the driver's own allocator, for whatever NCCL need not register."""
        address = self._cuda.result("cuMemAlloc_v2", ..., max(nbytes, 1))
        return Span(self, _Owned(_release, "cuMemFree_v2", address), address, nbytes, DTYPES["uint8"])

    def zeros(self, nbytes: int) -> Span:
        span = self._plain(nbytes)
        self._cuda.call("cuMemsetD8Async", span.address, 0, nbytes, self.own_stream)
        return span

    def allocate(self, nbytes: int) -> Span:
        if not self._nccl.has("ncclMemAlloc"):  # before 2.19
            return self._plain(nbytes)
        address = self._nccl.result("ncclMemAlloc", ..., max(nbytes, 1))
        return Span(self, _Owned(self._nccl.call, "ncclMemFree", address), address, nbytes, DTYPES["uint8"])

    def typed(self, pool: Span, at: int, count: int, dtype: Dtype) -> Span:
        return pool.typed(at, count, dtype)

    def upload(self, data: "NDArray[Any]") -> Span:
        span = self._plain(data.nbytes)
        self._cuda.call("cuMemcpyHtoDAsync_v2", span.address, data.ctypes.data, data.nbytes, self.own_stream)
        self.drain()
        return span

    def download(self, pool: Span, at: int, nbytes: int) -> "NDArray[Any]":
        import numpy as np  # not at the top, so that it loads while the driver starts

        data = np.empty(nbytes, np.uint8)
        self._cuda.call("cuMemcpyDtoHAsync_v2", data.ctypes.data, pool.address + at, nbytes, self.own_stream)
        self.drain()
        return data

    def copy(self, source: Span, target: Span) -> None:
        self._cuda.call("cuMemcpyDtoDAsync_v2", target.address, source.address, source.nbytes, self.own_stream)

    def _launch(self, name: str, region: Region, low: Tile, high: Tile, widest_word: int) -> None:
        if not region.nbytes or not region.sets:
            return
        base, period = region.pool.address + region.at, low.period_bytes
        word = math.gcd(widest_word, base, region.stride, region.nbytes)
        across = math.ceil(min(period, region.nbytes) / word / _THREADS)
        along = min(math.ceil(region.nbytes / period), max(1, _BLOCKS // (across * region.sets)))
        tiles = (tile.twice.address + tile.start for tile in (low, high))
        values = (ctypes.c_uint64 * 7)(base, region.stride, region.nbytes, period, *tiles, ctypes.addressof(self._flag))
        pointers = (ctypes.c_uint64 * 7)(*range(ctypes.addressof(values), ctypes.addressof(values) + 56, 8))
        shape = across, along, region.sets, _THREADS, 1, 1
        self._cuda.call("cuLaunchKernel", self._kernels[name, word], *shape, 0, self.own_stream, pointers, 0)

    def fill(self, region: Region, tile: Tile) -> None:
        self._launch("fill", region, tile, tile, 8)

    def any_outside(self, checks: Sequence[Bounded]) -> bool:
        self._flag.value = 0
        for check in checks:
            self._launch("check", check.region, check.low, check.high, 8 if check.is_exact else check.element_bytes)
        self.drain()
        return bool(self._flag.value)

    def captured(self, launches: Iterable[Launch]) -> Native:
        cuda = self._cuda
        cuda.call("cuStreamBeginCapture_v2", self.own_stream, _CAPTURE_THREAD_LOCAL)  # NCCL's threads call CUDA too
        try:
            for launch in launches:
                complete(launch)
        finally:
            graph = cuda.result("cuStreamEndCapture", self.own_stream, ...)
        ready = cuda.result("cuGraphInstantiateWithFlags", ..., graph, 0)
        owners = _Owned(_release, "cuGraphExecDestroy", ready), _Owned(_release, "cuGraphDestroy", graph)
        return cuda.bound("cuGraphLaunch", ready, self.own_stream, kept=owners)

    def pause(self, seconds: float) -> None:
        """No pause is needed: native calls keep ahead of the device."""

    def beside_queue(self, bind: Callable[[], Launch]) -> Launch:
        """Runs the operation on a second stream. One event orders it after the main stream, and one marks its end."""
        cuda, queue, side = self._cuda, self.own_stream, self._side_stream
        self._is_binding_beside = True
        try:
            operation = bind()
        finally:
            self._is_binding_beside = False
        ready, done = (cuda.result("cuEventCreate", ..., _EVENT_WITHOUT_TIMING) for _ in range(2))
        owners = [_Owned(_release, "cuEventDestroy_v2", event) for event in (ready, done)]
        steps: list[Launch] = [
            cuda.bound("cuEventRecord", ready, queue),
            cuda.bound("cuStreamWaitEvent", side, ready, 0),
            operation,
            cuda.bound("cuEventRecord", done, side),
        ]
        work = _StreamWait(cuda.bound("cuStreamWaitEvent", queue, done, 0, kept=owners))

        def launch() -> Work:
            for step in steps:
                complete(step)
            return work

        return launch

    def stamps(self, count: int) -> Stamps:
        cuda = self._cuda
        events = [cuda.result("cuEventCreate", ..., 0) for _ in range(count)]
        owners = [_Owned(_release, "cuEventDestroy_v2", event) for event in events]

        def between_s(first: int, last: int) -> float:
            cuda.call("cuEventElapsedTime", ctypes.byref(time_ms := ctypes.c_float()), events[first], events[last])
            return time_ms.value / 1e3

        return Stamps([cuda.bound("cuEventRecord", event, self.own_stream, kept=owners) for event in events], between_s)
