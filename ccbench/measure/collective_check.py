"""Checks a collective's data: what a timed block left, and untimed calls in which the loss of any rank would show."""

import math
from collections.abc import Callable
from dataclasses import replace

from ccbench.collectives.patterns import PERIOD
from ccbench.core.communicator import Launch, complete
from ccbench.job.stage import Job
from ccbench.measure.check import DataCheck
from ccbench.results.records import Fault

MOST_REPEATS = 16  # of the exact check, for a reduction of fewer elements than ranks
FIRST_SET = slice(0, 1)


class CollectiveCheck:
    def __init__(self, job: Job, data: DataCheck, reduces: bool, count: int) -> None:
        self.data = data
        self.fault: Fault | None = None  # the first that was found
        self.names: set[str] = set()  # the checks that have run
        self.failed: set[str] = set()  # the checks that found wrong data
        self._job, self._reduces, self._count = job, reduces, max(1, count)

    def judge(self, data: DataCheck, sets: slice, name: str) -> bool:
        """Whether the data is wrong."""
        self.names.add(name)
        if fault := data.judge(sets, name):
            self.failed.add(name)
            # The row counts its worst output, so that it never counts more elements than it has.
            self.fault = replace(self.fault or fault, wrong=max(self.fault.wrong if self.fault else 0, fault.wrong))
        return bool(fault)

    def after_block(self, sets: slice, calls: int, name: str) -> bool:
        """Checks the sets on which a block of `calls` ran, and prepares them anew. Returns whether it could check."""
        # A reduction in place takes its last output for its next input, so a set that was used twice is not right.
        feeds_itself = self._reduces and self.data.buffers.in_place
        if can_judge := not feeds_itself or calls <= len(range(self.data.buffers.sets)[sets]):
            self.judge(self.data, sets, name)
        self.data.prepare(sets, inputs_too=False)
        return can_judge

    def once(
        self, data: DataCheck, launch: Launch, name: str | None, before: Callable[[], None] = lambda: None
    ) -> bool:
        """Whether one untimed call on the first set, with fresh data, is wrong. Without a name it is not judged."""
        self._job.progress.mark("checking")
        data.prepare(FIRST_SET)
        before()
        self._job.device.drain()
        complete(launch)
        self._job.device.drain()
        return self.judge(data, FIRST_SET, name) if name else False

    def exactly(self, launch: Launch) -> int:
        """Runs the exact check, and returns how many elements it has judged.

        Element i of a reduction depends only on rank i % nranks and one other, so a short buffer cannot show every
        rank's loss. It therefore shifts the pattern and repeats: 2 elements on 8 ranks take 4 calls.
        """
        repeats = min(MOST_REPEATS, math.ceil(len(self.data.members) / self._count)) if self._reduces else 1
        # The timed blocks have used the row's own shift. Passing the period's end would break the order of ranks.
        first = (self.data.shift + 1) % (PERIOD // 2)
        for repeat in range(repeats):
            self.once(replace(self.data, shift=first + repeat * self._count), launch, "exact")
        return repeats * self._count
