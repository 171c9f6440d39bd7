"""What a communication library must offer. Ranks are numbered within the communicator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Protocol

from ccbench.core.dtypes import Dtype

if TYPE_CHECKING:
    from torch import Tensor


NEVER = timedelta(days=20)  # the watchdog judges hangs; this is near the most that a timeout in milliseconds holds


class Work(Protocol):
    def wait(self) -> object: ...


Launch = Callable[[], Work | None]
"""An operation with its arguments bound. It starts on the stream that was current when it was bound, and must be
called under that stream. Its data has arrived once its work, if any, was waited for and the device synchronised.
On an accelerator a wait only orders streams."""


class AllOf:
    """Several works, waited for as one."""

    def __init__(self, works: Sequence[Work]) -> None:
        self._works = works

    def wait(self) -> None:
        for work in self._works:
            work.wait()


def complete(launch: Launch) -> None:
    if (work := launch()) is not None:
        work.wait()


class Communicator(Protocol):
    """Each operation binds its arguments and returns the call. It is in place when one buffer lies in the other."""

    rank: int
    size: int

    def all_reduce(self, send: Tensor, recv: Tensor, op: str) -> Launch: ...
    def reduce(self, send: Tensor, recv: Tensor, op: str, root: int) -> Launch: ...
    def reduce_scatter(self, send: Tensor, recv: Tensor, op: str) -> Launch: ...
    def all_gather(self, send: Tensor, recv: Tensor) -> Launch: ...
    def broadcast(self, send: Tensor, recv: Tensor, root: int) -> Launch: ...
    def gather(self, send: Tensor, recv: Tensor, root: int) -> Launch: ...
    def scatter(self, send: Tensor, recv: Tensor, root: int) -> Launch: ...
    def all_to_all(self, send: Tensor, recv: Tensor) -> Launch: ...
    def all_to_allv(self, send: Tensor, recv: Tensor, sends: Sequence[int], recvs: Sequence[int]) -> Launch: ...

    def exchange(self, sends: Sequence[tuple[int, Tensor]], recvs: Sequence[tuple[int, Tensor]]) -> Launch:
        """Point-to-point transfers to and from (peer, buffer), all at once. It never blocks the host."""

    def barrier(self) -> Launch: ...

    def begin_barrier(self) -> Launch:
        """A barrier that never blocks the host, so that a rank's time to enter can be told from its time to wait."""

    def close(self) -> None:
        """Frees the communicator once its operations have ended. Delete CUDA graphs that use it first."""

    def abort(self) -> None:
        """Frees the communicator without waiting for its peers, where the library can."""


class Rendezvous(Protocol):
    """How the members of a new communicator find each other."""

    rank: int
    size: int

    def meeting_place(self, ranks: Sequence[int]) -> tuple[str, Any]:
        """A fresh name for these ranks alone, and a key-value store in which to put keys under it."""


class Backend(Protocol):
    name: str
    has_graphs: bool

    def versions(self) -> dict[str, str]:
        """What the loaded libraries report."""

    def placements(self, test: str) -> tuple[str, ...]:
        """Which of "out" and "in" the library has for a test, the preferred first."""

    def lacks(self, dtype: Dtype, op: str | None, count: int, test: str = "") -> str | None:
        """Why the library cannot move (op is None) or reduce that many elements, if it cannot."""

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> Communicator:
        """A communicator over these ranks of the job, in this order. They all call this; the others need not.

        With a timeout, a library that can raises RuntimeError from an operation that takes longer.
        """

    def close(self) -> None: ...
