"""A sweep under --impl."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from ccbench.benchmarks.race.controller import RaceSoFar
from ccbench.benchmarks.race.worker import agreed_lacks, room_for_each, run_race
from ccbench.benchmarks.sweep.plan import Groups, SweepCase, SweepPlan
from ccbench.benchmarks.sweep.row import SweepRow
from ccbench.benchmarks.sweep.runner import RowRunner
from ccbench.benchmarks.sweep.worker import as_supported, lack_of, notes, pool_bytes, refuse_what_the_backend_lacks
from ccbench.benchmarks.sweep.workload import Checked
from ccbench.implementations.implementation import Implementation
from ccbench.implementations.opening import open_implementations
from ccbench.job.stage import Job, Planned, Results
from ccbench.measure.engine import RowState, RowTask
from ccbench.results.records import Status


def race(job: Job, sweep: SweepPlan, so_far: RaceSoFar) -> Results:
    """Every rank must run it to its end; only rank 0 yields rows."""
    groups, opened = sweep.groups_of(job), open_implementations(job, sweep.settings, so_far.ruled_out)
    if not so_far.impl_failures:  # after a failure, the only candidate that can register buffers may be out of the race
        registering = (impl.job for impl in opened if sweep.options.register in impl.job.backend.registrations)
        refuse_what_the_backend_lacks(next(registering, job), sweep)
    cases_by_impl = [_agreed_cases(impl, sweep, groups) for impl in opened]
    room = room_for_each(job, ([case.unsupported for case in cases] for cases in cases_by_impl))
    warm_ups_s: dict[int, dict[str, float]] = defaultdict(dict)
    candidates = {}
    for impl, cases in zip(opened, cases_by_impl, strict=True):
        runner = RowRunner(impl.job, sweep, pool_bytes(sweep, cases, room), racing=impl)
        candidates[impl.name] = _SweepCandidate(impl.name, runner, cases, groups, warm_ups_s)
    if not so_far.has_begun:
        yield Planned(sum(map(len, cases_by_impl)) * len(groups), tuple(notes(job, sweep, groups)))
    yield from run_race(job, candidates, list(groups.values()), Checked, so_far)


def _agreed_cases(implementation: Implementation, sweep: SweepPlan, groups: Groups) -> list[SweepCase]:
    cases = sweep.cases(groups, implementation.job.device.is_cpu, implementation.job.backend.placements)
    return as_supported(
        cases, partial(agreed_lacks, implementation, lambda case: lack_of(implementation, case, groups))
    )


@dataclass(frozen=True)
class _SweepCandidate:
    name: str
    runner: RowRunner
    cases: Sequence[SweepCase]
    groups: Groups
    # Shared by all candidates: for each case, what an operation took each of them while it warmed up.
    warm_ups_s: dict[int, dict[str, float]]

    @cached_property
    def lacks(self) -> list[str]:
        return [case.unsupported for case in self.cases]

    def connect(self) -> None:
        self.runner.connect(self.groups)

    def task(self, place: int) -> RowTask[Checked]:
        if all(self.warm_ups_s[place].values()):  # the last measurement is over, so this candidate begins a new one
            self.warm_ups_s[place] = {}
        self.warm_ups_s[place][self.name] = 0.0  # not warmed up yet, so the others wait for it
        return self.runner.task(self.cases[place], place, self.warm_ups_s[place])

    def rows(self, place: int, state: RowState[Checked]) -> Iterator[SweepRow]:
        return self.runner.rows(self.cases[place], state)

    def unmeasured(self, place: int, status: Status, reason: str) -> Iterator[SweepRow]:
        return self.runner.unmeasured(self.cases[place], self.groups, status, reason)

    def close(self) -> None:
        self.runner.close()
