"""An accelerator through torch: finding it, describing it, and its memory."""

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ccbench.backends import accelerators
from ccbench.backends.accelerators import Accelerator
from ccbench.core.buffers import Bounded, Periods, Region, Stamps, Tile, in_periods
from ccbench.core.communicator import Launch, complete
from ccbench.core.dtypes import Dtype
from ccbench.core.errors import UsageError
from ccbench.hardware import nvml

OLDEST_TORCH = (2, 5)
TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FASTEST_CLOCK_HZ = 3e9
_MOST_FLAGS = 2**26  # words compared at a time, so that the results take little memory beside the buffers


def require_recent_torch() -> None:
    if TORCH_VERSION < OLDEST_TORCH:
        raise UsageError(f"torch {torch.__version__} is too old; install torch 2.5 or later")


def count_devices(accelerator: Accelerator, automatic: bool) -> int:
    if accelerator.plugin:
        with contextlib.suppress(ImportError):
            importlib.import_module(accelerator.plugin)
    module = getattr(torch, accelerator.device_type, None)
    if accelerator.device_type == "cuda" and bool(torch.version.hip) != (accelerator.backend == "rccl"):
        return 0
    if module is None or not module.is_available():
        return 0
    if automatic and accelerator.vendor in ("AMD", "Intel") and accelerator not in accelerators.installed():
        properties = module.get_device_properties(0)
        if getattr(properties, "is_integrated", False) or getattr(properties, "is_integrated_gpu", False):
            return 0
    return int(module.device_count())


def identity(accelerator: Accelerator, index: int) -> dict[str, str]:
    module = getattr(torch, accelerator.device_type)
    properties = module.get_device_properties(index)
    uuid = str(getattr(properties, "uuid", ""))
    uuid = uuid if uuid.strip("0-") else ""  # Ascend's may be all zero
    pci = _pci_address(accelerator, properties, uuid)
    return {"name": accelerators.model_name(accelerator, pci, module.get_device_name(index)), "uuid": uuid, "pci": pci}


def _pci_address(accelerator: Accelerator, properties: object, uuid: str) -> str:
    parts: list[Any] = [getattr(properties, f"pci_{part}_id", None) for part in ("domain", "bus", "device")]
    if None not in parts:
        return "{:04x}:{:02x}:{:02x}.0".format(*parts)
    if accelerator.vendor == "NVIDIA":
        return nvml.pci_address(uuid)
    if variable := accelerator.module_variable:
        for entry in Path("/sys/class/accel").glob("accel*/device"):
            with contextlib.suppress(OSError):
                if (entry / "module_id").read_text().strip() == os.environ.get(variable):
                    return (entry / "pci_addr").read_text().strip()
    return ""


def _words(region: Region, part: Periods) -> Tensor:
    stride = region.stride or 8  # a single set has no stride, and any whole number of words will do
    matrix = region.pool.as_strided((region.sets, part.periods * part.width), (stride, 1), region.at + part.at)
    return matrix.view(_WORDS[part.word]).view(region.sets, part.periods, -1)  # type: ignore[no-any-return]


def _pattern(tile: Tile, part: Periods) -> Tensor:
    pattern: Tensor = tile.twice[tile.start : tile.start + part.width]
    return (pattern.clone() if tile.start % part.word else pattern).view(_WORDS[part.word])


class TorchMemory:
    """It works on the stream that was current when it was made."""

    def __init__(self, accelerator: Accelerator, where: torch.device) -> None:
        self._accelerator, self._where, self._module = accelerator, where, getattr(torch, where.type)
        self.drain: Launch = self._module.current_stream().synchronize if where.type == "cuda" else self._drain_all

    def _drain_all(self) -> None:
        if lazy := sys.modules.get(self._accelerator.lazy_module):
            lazy.mark_step()
        self._module.synchronize()

    def use_default_stream(self) -> None:
        if self._where.type == "cuda":
            self.drain()
            self._module.set_stream(self._module.default_stream())
            self.drain = self._module.current_stream().synchronize

    def is_idle(self) -> bool:
        if self._where.type == "cuda":
            return bool(self._module.current_stream().query())
        self.drain()  # other devices cannot be asked without waiting
        return True

    def free_bytes(self) -> int:
        return int(self._module.mem_get_info()[0])

    def allocate(self, nbytes: int) -> Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=self._where)

    def typed(self, pool: Tensor, at: int, count: int, dtype: Dtype) -> Tensor:
        return pool[at : at + count * dtype.size_bytes].view(getattr(torch, dtype.torch_name))

    def upload(self, data: NDArray[Any]) -> Tensor:
        return torch.from_numpy(data.view("u1")).to(self._where)

    def download(self, pool: Tensor, at: int, nbytes: int) -> NDArray[Any]:
        return pool[at : at + nbytes].cpu().numpy()

    def fill(self, region: Region, tile: Tile) -> None:
        for part in in_periods(region, tile, self._accelerator.word_bytes, _MOST_FLAGS):
            _words(region, part).copy_(_pattern(tile, part))

    def any_outside(self, checks: Sequence[Bounded]) -> bool:
        flags = []
        for check in checks:
            word = self._accelerator.word_bytes if check.is_exact else check.element_bytes
            for part in in_periods(check.region, check.low, word, _MOST_FLAGS):
                words, low = _words(check.region, part), _pattern(check.low, part)
                outside = (
                    words != low if check.is_exact else (words < low).logical_or_(words > _pattern(check.high, part))
                )
                flags.append(outside.any())
        return bool(flags) and bool(flags[0] if len(flags) == 1 else torch.stack(flags).any())

    def captured(self, launches: Iterable[Launch]) -> Launch:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")  # NCCL's threads call CUDA too
        try:
            for launch in launches:
                complete(launch)
        finally:
            graph.capture_end()
        return graph.replay

    def pause(self, seconds: float) -> Launch | None:
        sleep = getattr(self._module, "_sleep", None) if self._where.type == "cuda" else None
        return partial(sleep, int(seconds * _FASTEST_CLOCK_HZ)) if sleep else None

    def beside_queue(self, bind: Callable[[], Launch]) -> Launch:
        """torch runs point-to-point transfers on a stream of their own, and a work's wait is for its event alone."""
        return bind()

    def stamps(self, count: int) -> Stamps:
        events = [self._module.Event(enable_timing=True) for _ in range(count)]
        return Stamps(
            [event.record for event in events], lambda first, last: events[first].elapsed_time(events[last]) / 1e3
        )
