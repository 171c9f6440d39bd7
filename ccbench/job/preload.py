"""Imports torch once, in a process that has touched no device, so that all workers that are forked from it have it."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Sequence
from importlib.util import find_spec

import psutil

from ccbench import backends
from ccbench.backends import accelerators
from ccbench.core.errors import BrokenError
from ccbench.core.loading import load_modules
from ccbench.job.stage import Stage
from ccbench.settings.job import JobSettings

# One thread, as under torchrun; and no warning from every rank whose address has no name.
_DEFAULT_ENV = {"OMP_NUM_THREADS": "1", "TORCH_CPP_LOG_LEVEL": "ERROR"}
# These are read when a communicator is made. Any other variable may be read by the import itself.
_READ_LATER = re.compile(r"(NCCL|RCCL|TORCH_[NX]CCL|GLOO|UCX|FI|CCL)_")


def set_defaults(settings: JobSettings) -> None:
    """What must be in the environment before a library loads."""
    for accelerator in accelerators.likely(settings.backend, settings.device):
        for name, value in accelerator.default_env.items():
            os.environ.setdefault(name, value)
    for name, value in _DEFAULT_ENV.items():
        os.environ.setdefault(name, value)


def can_share_torch(settings: JobSettings, stages: Sequence[Stage]) -> bool:
    """Whether these stages need torch, and can all have it from one import."""
    needed = any(
        stage.needs_torch or (stage.needs_backend and backends.needs_torch(settings.backend)) for stage in stages
    )
    # A vendor's plugin may be imported with torch whatever the settings say, and pick its device then.
    eager = any(a.counted_by and find_spec(a.plugin.partition(".")[0]) for a in accelerators.ACCELERATORS)
    variables = (name for stage in stages for name in (*stage.env, *stage.varied))
    return needed and not eager and all(_READ_LATER.match(name) for stage in stages for name in variables)


class Preload:
    """Imports in a thread: on a slow file system that takes minutes, and the process must still answer meanwhile."""

    def __init__(self, settings: JobSettings, stages: Sequence[Stage]) -> None:
        set_defaults(settings)
        self._thread = threading.Thread(target=self._load, args=[stages], daemon=True)
        self._thread.start()

    @staticmethod
    def _load(stages: Sequence[Stage]) -> None:
        with contextlib.suppress(Exception):  # the worker meets it again, and reports it
            load_modules("ccbench.backends.torch_distributed", "ccbench.job.join", *(stage.module for stage in stages))

    def is_done(self, within_s: float = 0.0) -> bool:
        self._thread.join(within_s)
        return not self._thread.is_alive()

    def activity(self) -> object:
        """Changes for as long as the import moves."""
        with contextlib.suppress(psutil.Error):
            thread = psutil.Process(self._thread.native_id)
            return thread.num_ctx_switches(), [own for own in thread.threads() if own.id == thread.pid]
        return None

    def wait(self, timeout_s: float) -> None:
        seen, moved_at = None, time.monotonic()
        while not self.is_done(0.5):
            if (activity := self.activity()) != seen:
                seen, moved_at = activity, time.monotonic()
            elif time.monotonic() - moved_at > timeout_s:
                raise BrokenError(f"no progress for {timeout_s:g} s while loading torch; check its file system")
