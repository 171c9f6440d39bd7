"""The timed region: bound calls and the wait for their data, and nothing else.

Where the calls are native, so are the loop and the readings of the clock.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, repeat
from time import perf_counter

from ccbench.backends.native import Native, host_stamps, one_after_another
from ccbench.core.buffers import Stamps
from ccbench.core.communicator import Launch, complete


class HostClock:
    def __init__(self, begin_barrier: Launch, drain: Launch, barrier: Launch | None = None) -> None:
        """If `barrier` is native, it runs again just before each block, so that the ranks start closer together."""
        self._begin_barrier, self._drain = begin_barrier, drain
        self._last_barrier: list[Launch] = [barrier, drain] if isinstance(barrier, Native) else []
        self.entries_s: list[float] = []  # how long this rank took to enter each barrier
        self.issue_s = 0.0  # the part of the last time that went on making the calls

    @cached_property
    def _stamps(self) -> Stamps:
        return host_stamps(3)

    def time(self, launches: Iterable[Launch]) -> float:
        """Seconds from when all ranks are ready until this rank's part of the launches has arrived."""
        drain = self._drain
        if (
            isinstance(launches, Sequence)
            and launches
            and all(isinstance(each, Native) for each in chain([drain], launches))
        ):
            start, issued, end = self._stamps.launches
            block = one_after_another([*self._last_barrier, start, *launches, issued, drain, end])
            self._meet()
            block()
            self.issue_s = self._stamps.between_s(0, 1)
            return self._stamps.between_s(0, 2)
        launches = iter(launches)
        self._meet()
        for launch in self._last_barrier:  # a rank whose block is native runs this barrier too
            complete(launch)
        start_s = perf_counter()
        for launch in launches:
            work = launch()
            if work is not None:
                work.wait()
        issued_s = perf_counter()
        drain()
        end_s = perf_counter()
        self.issue_s = issued_s - start_s
        return end_s - start_s

    def _meet(self) -> None:
        """The untimed barrier. Entering it is timed apart from the wait in it, which shows a late rank."""
        self._drain()
        before = perf_counter()
        work = self._begin_barrier()
        self.entries_s.append(perf_counter() - before)
        if work is not None:
            work.wait()
        self._drain()


def in_turn(launches: Sequence[Launch], count: int) -> Iterable[Launch]:
    """`count` launches, going round the sequence. They are listed beforehand, so the timed loop only walks them."""
    rounds, rest = divmod(count, len(launches))
    if rounds > 1 and isinstance(one_round := one_after_another(launches), Native):
        return [one_round.times(rounds), *launches[:rest]]
    if count <= 2**16:
        return [*launches] * rounds + [*launches[:rest]]
    return chain(chain.from_iterable(repeat(launches, rounds)), launches[:rest])
