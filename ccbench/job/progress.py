"""Where a worker is, in a page that it shares with its supervisor: a mark costs no system call and wakes nobody."""

import mmap
import struct
from dataclasses import dataclass

from ccbench.core.text import joined
from ccbench.job.diagnostics import log

LOADING = "loading torch"
JOINING = "joining the job"
STARTING_MPI = "starting MPI"
OPENING = "opening"  # an implementation, whose name is the subject
STARTING_GEMMS = "starting the load"
CONNECTING = "connecting"
LEAVING = "shutting down"
NOBODY = -1
_PAGE = struct.Struct("QQQq?32s160s32s")


@dataclass(frozen=True)
class Position:
    """How far a worker has come. All ranks make the same calls of `Control`, so `order` tells who is behind."""

    agreements: int = 0  # calls of Control so far
    marks: int = 0  # calls of `Progress.mark` since the last agreement
    operation: int = 0
    peer: int = NOBODY  # the other end of a point-to-point transfer
    agreeing: bool = False  # it has ended its phase, and is in a call of Control
    phase: str = LOADING
    subject: str = ""
    device: str = ""

    @property
    def order(self) -> tuple[int, int]:
        return self.agreements, self.marks

    @property
    def is_starting(self) -> bool:
        """Cold GPUs can take a minute over this, and show no sign of life meanwhile."""
        if self.phase == CONNECTING:
            return self.peer == NOBODY  # a pair connects only after the libraries have started
        return self.phase in (LOADING, JOINING, STARTING_MPI, OPENING, STARTING_GEMMS)

    @property
    def activity(self) -> str:
        """Such as `timing all_reduce 8M`."""
        return joined("waiting after" if self.agreeing else "", self.phase, self.subject, by=" ")

    def __str__(self) -> str:
        return joined(self.activity, f"at operation {self.operation}" if self.operation else "")


class Progress:
    def __init__(self) -> None:
        self._page = mmap.mmap(-1, _PAGE.size)
        self._agreements = self._marks = self._operation = 0
        self._peer = NOBODY
        self._phase, self._subject, self._device = LOADING.encode(), b"", b""
        self._publish(agreeing=False)

    def mark(self, phase: str, subject: str | None = None, operation: int = 0, peer: int = NOBODY) -> None:
        """Tells the watchdog that this rank has moved on. The subject, such as `all_reduce 8M`, stays until changed."""
        self._marks += 1
        self._phase, self._operation = phase.encode(), operation
        if subject is not None:
            self._subject, self._peer = subject.encode(), peer
            log.info("%s %s", phase, subject)
        self._publish(agreeing=False)

    def agree(self, agreements: int) -> None:
        self._agreements, self._marks = agreements, 0
        self._publish(agreeing=True)

    def name_device(self, device: str) -> None:
        self._device = device.encode()
        self._publish(agreeing=False)

    def _publish(self, agreeing: bool) -> None:
        numbers = self._agreements, self._marks, self._operation, self._peer
        # pack_into would clear the page first, and the supervisor could read it at that moment.
        self._page[:] = _PAGE.pack(*numbers, agreeing, self._phase, self._subject, self._device)

    def read(self) -> Position:
        values = _PAGE.unpack(self._page[:])
        return Position(*values[:5], *(text.rstrip(b"\0").decode(errors="replace") for text in values[5:]))
