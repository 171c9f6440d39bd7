"""A limit on how long an output may block: a pipe that nobody reads, or a file that another process has locked."""

import contextlib
import errno
import math
import signal
from collections.abc import Iterator

_LOOK_S = 0.5


class WriteTimeout:
    limit_s = math.inf  # a supervisor sets it, since other ranks wait for it. Other commands wait as any program does

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        """Raises TimeoutError in a call that blocks for longer."""
        if self.limit_s == math.inf:
            yield
            return
        waited_s = 0.0

        def look(*_: object) -> None:
            nonlocal waited_s
            waited_s += _LOOK_S  # not by the clock, which also runs while the process is stopped
            if waited_s > max(self.limit_s, _LOOK_S):
                self.limit_s = 0.0  # the other outputs may be the same pipe
                cause = "nothing reads it, or it is locked"
                raise TimeoutError(errno.ETIMEDOUT, f"it has blocked for {waited_s:.0f} s: {cause}")

        signal.signal(signal.SIGALRM, look)
        signal.setitimer(signal.ITIMER_REAL, _LOOK_S, _LOOK_S)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


write_timeout = WriteTimeout()
