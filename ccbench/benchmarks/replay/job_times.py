"""What a job's files say of it, as plain values: all that the rest of a replay needs of the traces."""

from dataclasses import dataclass

from ccbench.benchmarks.replay.workload import JobWorkload
from ccbench.core.statement import Statement

RECORD_DURATIONS = "record with the profiler, or with TORCH_NCCL_ENABLE_TIMING=1"


@dataclass(frozen=True)
class JobSign:
    """Something that the job's files show, such as a hang or a straggler. `assess` turns it into a finding.

    It is stored as JSON in the column `job_signs`.
    """

    topic: str
    text: str
    ranks: tuple[int, ...] = ()  # the ranks that it points to
    hosts: tuple[str, ...] = ()  # their hosts, where the files name them
    is_sure: bool = True  # false if a healthy job may look the same
    evidence: str = ""  # this and the advice are the last parts of `text`, as in a `Finding`
    advice: str = ""

    @classmethod
    def of(
        cls, topic: str, said: Statement, ranks: tuple[int, ...] = (), hosts: tuple[str, ...] = (), is_sure: bool = True
    ) -> "JobSign":
        return cls(topic, said.sentence, ranks, hosts, is_sure, said.evidence, said.advice)

    @property
    def statement(self) -> Statement:
        return Statement.split(self.text, self.evidence, self.advice)


@dataclass(frozen=True)
class KindTimes:
    """The job's mean times for one call of a kind."""

    transfer_us: float  # time in which calls overlapped is divided among them
    alone_us: float  # from the transfer's start to its end, whatever overlapped it
    waited_us: float | None  # how long a rank waited for the other members


@dataclass(frozen=True)
class JobTimes:
    library: str = ""  # empty for a workload file
    kinds: tuple[KindTimes | None, ...] = ()  # in the order of the workload's; empty where the files have no durations
    period_us: float | None = None  # from one step to the next, with its compute
    # These three are as in `KindTimes`, but for a whole step.
    transfer_us: float | None = None
    alone_us: float | None = None
    waited_us: float | None = None
    usual: float = 1.0  # the median step's transfer over the mean; well below 1 if only a few steps were slow
    has_all_ranks: bool = False  # if not, the transfer includes the wait for the ranks that left no file
    may_overlap: bool = False  # calls could run at once, and the files do not show whether they did

    def of_kind(self, place: int) -> KindTimes | None:
        return self.kinds[place] if self.kinds else None


@dataclass(frozen=True)
class LeftOutKind:
    """One rank's calls of one name and size that cannot be replayed. What the files do not show is empty or 0."""

    name: str
    test: str
    dtype: str
    size_bytes: int
    calls: int
    duration_us: float | None  # the mean, with the wait for other ranks


@dataclass(frozen=True)
class JobAnalysis:
    workload: JobWorkload
    times: JobTimes = JobTimes()
    notes: tuple[str, ...] = ()
    signs: tuple[JobSign, ...] = ()
    left_out: tuple[LeftOutKind, ...] = ()
