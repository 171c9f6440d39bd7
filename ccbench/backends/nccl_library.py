"""Finds and loads libnccl, and reads its version and its errors."""

import ctypes
import ctypes.util
import os
import sys
from functools import cache
from pathlib import Path

from ccbench.backends.native import Library
from ccbench.core.text import joined

_SONAME = "libnccl.so.2"
_IN_PROGRESS = 7


@cache
def find_nccl() -> str | None:
    """The user's library path goes first. Then comes the one that torch would load: its wheel's, or the system's."""
    preloaded = (Path(name) for name in os.environ.get("LD_PRELOAD", "").replace(":", " ").split())
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]
    folders += [f"{site}/{package}/lib" for site in sys.path for package in ("nvidia/nccl", "torch")]
    paths = [*(path for path in preloaded if path.name.startswith("libnccl.so")), *(Path(f, _SONAME) for f in folders)]
    return next((str(path) for path in paths if path.is_file()), None) or ctypes.util.find_library("nccl")


def mapped_nccl(library: ctypes.CDLL | None = None) -> str | None:
    """The file that `library` was loaded from. By default: the NCCL or RCCL that torch calls, or else the only one.

    A process may hold two, as under LD_PRELOAD. torch calls a preloaded one, and else the one that it was linked to.
    """
    of_torch = getattr(sys.modules.get("torch._C"), "__file__", None)
    libraries = [library] if library else [ctypes.CDLL(None), ctypes.CDLL(of_torch)]
    function = next((each.ncclGetVersion for each in libraries if hasattr(each, "ncclGetVersion")), None)
    address, paths = function and ctypes.cast(function, ctypes.c_void_p).value, set()
    for line in Path("/proc/self/maps").read_text().splitlines():
        if (path := Path(line.split(maxsplit=5)[-1])).name.startswith(("libnccl.so", "librccl.so")):
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            if address and start <= address < end:
                return str(path)
            paths.add(str(path))
    return paths.pop() if len(paths) == 1 and not address else None


@cache
def load_nccl(path: str) -> Library:
    def explained(function: str, code: int) -> str:
        text, detail = library.raw.ncclGetErrorString(code), library.raw.ncclGetLastError(None)
        return joined(f"NCCL error in {function}: {text.decode()}", detail.decode(errors="replace").strip(), by="; ")

    library = Library(path, explained)
    library.raw.ncclGetErrorString.restype = library.raw.ncclGetLastError.restype = ctypes.c_char_p
    return library


def version_code(nccl: Library) -> int:
    return nccl.result("ncclGetVersion", ...)


def background_error(nccl: Library, comm: int) -> str:
    """An error of NCCL's proxy thread, such as a dead link. No call reports it, and the kernel would wait for ever."""
    code = nccl.result("ncclCommGetAsyncError", comm, ...)
    return "" if code in (0, _IN_PROGRESS) else nccl.explain("the background", code)
