"""One implementation, as a benchmark's worker sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ccbench.core.buffers import Buffer
from ccbench.core.communicator import Communicator
from ccbench.core.dtypes import Dtype
from ccbench.job.stage import Job

Declines = Callable[[str, str, str, int, Sequence[int]], str]
"""Why it cannot run a test, dtype, op and size in bytes on these ranks of the job; empty where it can."""


@dataclass(frozen=True)
class Implementation:
    name: str  # empty for the backend of a run without --impl
    job: Job  # with its device and its backend
    missing: str = ""  # why it cannot run here at all
    functions: Any = None  # a module with the interface of docs/race.md; None for a backend
    declines: Declines = lambda *case: ""

    def lacks(
        self, test: str, dtype: Dtype, op: str | None, count: int, size_bytes: int, members: Sequence[int]
    ) -> str:
        """Why it cannot run this case, if it cannot. It may call the user's `supports`, so ranks may differ."""
        if self.missing:
            return self.missing
        if self.functions is None:
            return self.job.backend.lacks(dtype, op, count, test) or ""
        return self.declines(test, dtype.name, op or "", size_bytes, members)

    def allocate(self, comm: Communicator, nbytes: int) -> Buffer:
        """Bytes for this communicator alone, of the implementation's own kind of memory. All members call it alike."""
        if hasattr(self.functions, "empty"):
            return comm.allocate_own(nbytes)  # type: ignore[attr-defined]
        return self.job.device.memory.allocate(nbytes)
