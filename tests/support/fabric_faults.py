"""Faults in the streams of `ccbench fabric`. See faults.py for how they get into a worker."""

from ccbench.core.communicator import complete
from tests.support import faults

_LARGE_BYTES = 1024  # a stream's flags are smaller


class _Then:
    def __init__(self, work, then):
        self._work, self._then = work, then

    def wait(self):
        complete(lambda: self._work)
        self._then()


def corrupt(rank, nth=0):
    """One bit of one message: the nth of a stream, so that a check of only the first or the last would miss it."""

    def wrap(comm, ranks):
        real_exchange, arrived = comm.exchange, []

        def flip(buffer):
            if len(arrived) == int(nth):
                faults.tensor(buffer)[77] ^= 4
            arrived.append(True)

        def exchange(sends, recvs):
            launch, data = real_exchange(sends, recvs), [each for _, each in recvs if each.nbytes >= _LARGE_BYTES]
            return (lambda: _Then(launch(), lambda: flip(data[0]))) if data and faults.is_rank(rank) else launch

        comm.exchange = exchange

    faults.wrap_communicators(wrap)
