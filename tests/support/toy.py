"""A whole benchmark in one module: how long a barrier takes. test_registry.py puts it into a copy of the package."""

from dataclasses import dataclass
from typing import ClassVar

from ccbench.benchmarks.benchmark import Benchmark, Plan
from ccbench.core import units
from ccbench.job.stage import Planned
from ccbench.measure.engine import Engine, Workload
from ccbench.measure.policies import fixed
from ccbench.measure.stats import Samples
from ccbench.results.records import Measurement
from ccbench.settings.resolve import setting
from ccbench.verdict.limits import Limit


@dataclass(frozen=True)
class ToySettings:
    meetings: int = setting(3, units.whole(1), "Barriers in a block.", metavar="N")


@dataclass(frozen=True, slots=True, kw_only=True)
class ToyRow(Measurement):
    KIND: ClassVar[str] = "toy"

    toy: str
    meetings: int
    nranks: int | None = None
    meeting_us: float | None = None

    identity = property(lambda row: (row.toy, row.nranks))
    point = property(lambda row: row.meetings)
    title = property(lambda row: row.toy)
    raw_figure = property(lambda row: row.meeting_us)


class Barriers(Workload):
    def __init__(self, job, comm):
        from ccbench.measure.clock import HostClock

        self._clock, self._barrier = HostClock(comm.begin_barrier(), job.device.drain), comm.barrier()

    def run(self, block, of):
        return [self._clock.time([self._barrier] * block) / block]


def work(job, plan):
    yield Planned(1)
    meetings, samples = plan.settings.values["meetings"], Samples(range(job.size))
    comm = job.connect(range(job.size))
    row_state = Engine(job.control, job.me.host).measure(Barriers(job, comm), bool, fixed(1, 9, meetings), [samples])
    if job.rank == 0:
        row = ToyRow(toy="meeting", meetings=meetings, nranks=job.size, meeting_us=1e6 * samples.median_s)
        yield row_state.stamped(row, samples)
    job.leave_together()
    comm.close()


BENCHMARK = Benchmark(
    command="toy",
    question="How long does it take to meet?",
    help="Times barriers.",
    settings=ToySettings,
    row=ToyRow,
    limits={"max_meeting_us": Limit("meeting_us", lambda row: row.meeting_us, "us")},
    plan=Plan,
    work=work,
)
