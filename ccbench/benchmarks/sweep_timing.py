"""Takes all ranks through the warm-up and the timed rounds of a row. A rank outside every group has no trial."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ccbench.config.sweep import SweepSettings
from ccbench.job.join import Job
from ccbench.measure.figures import LATE_S, Samples, spread_pct
from ccbench.measure.pacing import Pacing
from ccbench.measure.settle import Core
from ccbench.measure.trial import Trial

_CONFIRMING_LINE_UPS = 25


class Timing:
    def __init__(self, job: Job, options: SweepSettings, groups: Sequence[Sequence[int]], mean_time: bool) -> None:
        self.pacing = Pacing(
            options.iters, options.measure == "latency", options.graph, job.settings.timeout, mean_time
        )
        self._job, self._options, self._groups = job, options, groups
        self._core = Core()

    def measure(self, trial: Trial | None) -> list[Samples]:
        """Each group's samples, on rank 0."""
        samples = self._time(trial, self._warm_up(trial))
        self._confirm_lateness(trial)
        return samples

    def _slowest(self, trial: Trial | None, operations: int, plain: bool) -> float:
        mine = min(trial.block(operations, "warming up", plain)) if trial else 0.0
        return float(self._job.control.decide(mine, max))

    def _warm_up(self, trial: Trial | None) -> float:
        """Returns the seconds that an operation seems to take, as all ranks agree."""
        pacing, warmup = self.pacing, self._options.warmup
        if trial:
            trial.block(1, "warming up", plain=True)  # the first of a kind or a size may connect, or load a kernel
        operation_s = self._slowest(trial, 1, plain=True)
        if warmup is None:
            operations = replace(pacing, whole=False).block(operation_s)
            return self._slowest(trial, min(operations, 25) if pacing.latency else operations, plain=False)
        while warmup:
            operations = min(warmup, pacing.longest(operation_s))
            operation_s = min(operation_s, self._slowest(trial, operations, plain=True))
            warmup -= operations
        return operation_s

    def _time(self, trial: Trial | None, operation_s: float) -> list[Samples]:
        job, pacing, options = self._job, self.pacing, self._options
        groups = [Samples(members, options.ranks_time) for members in self._groups if job.rank == 0]
        # Only libraries on the host return from a send once it is queued; with --pairs a rank may have nothing to do.
        early = bool(trial and (job.device.is_cpu or options.pairs) and not trial.receives)
        done, blocks = 0, pacing.next_round(operation_s, 0, 0, 0.0, 0.0)

        def take(reports: list[Any]) -> list[int]:
            each = [1] * sum(blocks) if pacing.latency else [block * max(1, pacing.replays) for block in blocks]
            for group in groups:
                times, flags = zip(*(reports[member] for member in group.members), strict=True)
                group.add(times, each, flags)
            spread = max(spread_pct(group.times_s) or 0.0 for group in groups) if pacing.iters is None else 0.0
            spent_s = max(group.total_s for group in groups)
            return pacing.next_round(operation_s, done, len(groups[0].times_s), spent_s, spread)

        # A soak is there to show slow spells.
        self._core.begin_row(waits=bool(trial) and pacing.waits_for_host(operation_s) and options.duration is None)
        while blocks:
            times_s = [time_s for block in blocks for time_s in self._block(trial, block)] if trial else []
            done += sum(blocks)
            blocks = job.control.decide([times_s, early], take)
        return groups

    def _block(self, trial: Trial, operations: int) -> list[float]:
        self._core.settle()
        return trial.block(operations)

    def _confirm_lateness(self, trial: Trial | None) -> None:
        """On a busy host a few entries may all be slow by chance; a late rank's are slow however many there are."""
        if self._job.control.decide(bool(trial and min(trial.stopwatch.entries_s) > LATE_S), any) and trial:
            for _ in range(_CONFIRMING_LINE_UPS):
                self._job.progress.mark("lining up after")
                trial.stopwatch.time(())
