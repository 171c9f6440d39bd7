"""What a communication library must offer. Ranks are numbered within the communicator."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Protocol

from ccbench.core.buffers import Buffer
from ccbench.core.dtypes import Dtype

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


def in_sequence(launches: Sequence[Launch]) -> Launch:
    def launch() -> None:
        for each in launches:
            complete(each)

    return launch


class Communicator(Protocol):
    """Each operation binds its arguments and returns the call. It is in place when one buffer lies in the other."""

    rank: int
    size: int

    def all_reduce(self, send: Buffer, recv: Buffer, op: str) -> Launch: ...
    def reduce(self, send: Buffer, recv: Buffer, op: str, root: int) -> Launch: ...
    def reduce_scatter(self, send: Buffer, recv: Buffer, op: str) -> Launch: ...
    def all_gather(self, send: Buffer, recv: Buffer) -> Launch: ...
    def broadcast(self, send: Buffer, recv: Buffer, root: int) -> Launch: ...
    def gather(self, send: Buffer, recv: Buffer, root: int) -> Launch: ...
    def scatter(self, send: Buffer, recv: Buffer, root: int) -> Launch: ...
    def all_to_all(self, send: Buffer, recv: Buffer) -> Launch: ...
    def all_to_allv(self, send: Buffer, recv: Buffer, sends: Sequence[int], recvs: Sequence[int]) -> Launch: ...

    def exchange(self, sends: Sequence[tuple[int, Buffer]], recvs: Sequence[tuple[int, Buffer]]) -> Launch:
        """Point-to-point transfers to and from (peer, buffer), all at once. It never blocks the host."""

    def barrier(self) -> Launch: ...

    def begin_barrier(self) -> Launch:
        """A barrier that never blocks the host, so that a rank's time to enter can be told from its time to wait."""

    def together(self, launches: Sequence[Launch]) -> Launch:
        """The launches as one group, where the library has groups."""

    def direct(self) -> Communicator | None:
        """The same communicator through the library's own calls, where a framework stands before them.

        It lasts as long as this one, and is never closed itself.
        """

    def register(self, pool: Buffer, how: str) -> None:
        """One of the backend's `registrations`, until the communicator is closed. All members call it alike."""

    def error(self) -> str:
        """What the library has found wrong in the background, if anything. Another thread may ask."""

    def close(self) -> None:
        """Frees the communicator once its operations have ended. Delete CUDA graphs that use it first."""

    def abort(self) -> None:
        """Frees the communicator without waiting for its peers, where the library can."""


class Rendezvous(Protocol):
    """How the members of a new communicator find each other."""

    rank: int
    size: int

    def fresh_name(self, ranks: Sequence[int]) -> str:
        """For these ranks alone. Only they call this."""

    def share(self, ranks: Sequence[int], make: Callable[[], str]) -> str:
        """What the first of these ranks makes. Only they call this."""

    def torch_store(self) -> Any:
        """All ranks call this, once."""


class Backend(Protocol):
    name: str
    has_graphs: bool
    registrations: tuple[str, ...]  # local, symmetric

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
