"""torchrun starts a failed job again. A second attempt that passes must not wipe out the verdict of the first."""

import contextlib
import os
import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

from ccbench.core.errors import Exit
from ccbench.job.diagnostics import open_own, say_once


def unless_failed_before(attempt: Callable[[], int]) -> int:
    """Each host keeps the last attempt's number and exit code in a file, which is named after the command line."""
    if os.environ.get("TORCHELASTIC_MAX_RESTARTS", "0") == "0":
        return attempt()
    number = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    job = zlib.crc32(repr([os.environ.get("TORCHELASTIC_RUN_ID"), os.getcwd(), sys.argv[1:]]).encode())  # noqa: PTH109
    path = Path(tempfile.gettempdir(), f"ccbench-{os.getuid()}-{job:08x}.attempt")
    with contextlib.suppress(OSError, ValueError), open(path, opener=open_own) as file:
        earlier, code = map(int, file.read().split())
        if code and earlier < int(number):
            say_once(f"torchrun restarted the job, but the verdict of its attempt {earlier + 1} stands: exit {code}")
            return code

    def keep(code: int) -> int:
        with contextlib.suppress(OSError), open(path, "w", opener=open_own) as file:
            file.write(f"{number} {code:d}")
        return code

    keep(Exit.BROKE)  # should this rank be killed
    return keep(attempt())
