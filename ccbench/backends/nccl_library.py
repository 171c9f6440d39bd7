"""What both NCCL backends need to know of the library that this process has loaded."""

import ctypes
from functools import cache
from pathlib import Path

import torch

from ccbench.collectives.dtypes import Dtype
from ccbench.text import nccl_version


@cache
def versions(name: str) -> dict[str, str]:
    """Asks the library itself: torch.cuda.nccl.version() is only what torch was built against."""
    mapped = (Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines())
    library = next((path for path in mapped if path.name.startswith(("libnccl.so", "librccl.so"))), None)
    if library is None:
        # Linked into torch, so the two cannot differ.
        return {name: ".".join(str(part) for part in torch.cuda.nccl.version())}
    code = ctypes.c_int()
    ctypes.CDLL(str(library)).ncclGetVersion(ctypes.byref(code))
    return {name: nccl_version(code.value)}


def lacks(dtype: Dtype) -> str | None:
    if dtype.name.startswith("f8") and torch.cuda.get_device_capability() < (9, 0):
        return "NCCL reduces fp8 only from compute capability 9.0"
    return None
