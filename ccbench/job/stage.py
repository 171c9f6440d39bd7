"""What a command hands to a launch, and what its work is given and hands back. Nothing here loads torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ccbench.core.communicator import Backend, Communicator, Rendezvous
from ccbench.core.errors import Failure, Finding
from ccbench.core.topology import Topology
from ccbench.hardware.job_nics import JobNics
from ccbench.job.control import Control
from ccbench.job.paths import Paths
from ccbench.job.progress import LEAVING, Progress
from ccbench.results.outputs import Output
from ccbench.results.records import HostInfo, Measurement, Metric, RankInfo, Record, Row
from ccbench.results.stored import StoredRun
from ccbench.settings.job import JobSettings
from ccbench.settings.resolve import Settings
from ccbench.verdict.assessment import Assessment
from ccbench.verdict.events import Assess

if TYPE_CHECKING:
    from ccbench.backends.device import Device
RowCounts = Mapping[tuple[str, str], int]
"""How many rows a run has, by kind and status."""
View = Callable[[Record], None]
"""Shows a `Run`, then rows and findings, then an `Outcome`. A failure's finding is printed before it gets there."""
Render = Callable[[Settings, StoredRun, Assessment, RowCounts, Sequence[str]], None]
"""Writes the files that hold a run's verdict. The last argument names its results files. Raises OSError."""


@dataclass(frozen=True)
class JobInventory:
    backend: str
    device: str
    ranks: tuple[RankInfo, ...]
    hosts: tuple[HostInfo, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Job:
    settings: JobSettings
    device: Device
    backend: Backend
    control: Control
    progress: Progress
    topology: Topology
    me: RankInfo
    inventory: JobInventory | None  # on rank 0 alone
    nics: JobNics = field(default_factory=JobNics)  # as the variables were when the workers began
    watched: WeakSet[Communicator] = field(default_factory=WeakSet)  # asked for their errors when the rank stands still
    paths: Paths = field(default_factory=Paths)
    meeting: Rendezvous | None = None  # for further backends; None in a job that we did not launch

    @property
    def rank(self) -> int:
        return self.control.rank

    @property
    def size(self) -> int:
        return self.control.size

    @property
    def local_size(self) -> int:
        return self.topology.hosts.count(self.me.host)

    @property
    def shares_device(self) -> bool:
        return self.settings.share_device and not self.device.is_cpu

    def connect(self, ranks: Sequence[int]) -> Communicator:
        """A communicator whose failure ends the run."""
        self.watched.add(comm := self.backend.connect(ranks))
        return comm

    def leave_together(self) -> None:
        """Before a communicator is closed: a rank that left early would break its peers' last operation."""
        self.progress.mark(LEAVING, "")
        self.control.barrier()


@dataclass(frozen=True)
class Planned:
    """The first thing that a measurement yields, once it has refused what it cannot do. It starts the output."""

    rows: int
    notes: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # the settings that the backend or the hosts changed


@dataclass(frozen=True)
class UntimedColumns:
    """Columns from an untimed pass, for the rows of a later stage that have this one's series and point."""

    row: Measurement
    columns: Mapping[str, Any]


@dataclass(frozen=True)
class Extended:
    """A soak has begun another pass. Its CSV is now incomplete until it has this many rows."""

    rows: int


@dataclass(frozen=True)
class Interim:
    """A row for the controller alone, which makes the rows that are stored from many of these."""

    row: Row


Results = Iterator[JobInventory | Planned | UntimedColumns | Extended | Interim | Row | Metric | Finding]


@dataclass(frozen=True)
class Stage:
    """Work for every rank. Only what rank 0 yields is kept.

    Libraries read many variables only once in a process, so a stage with other variables gets fresh workers.
    """

    work: Callable[[Job], Results]
    name: str = ""
    env: Mapping[str, str | None] = field(default_factory=dict)  # None unsets a variable
    default_env: Mapping[str, str] = field(default_factory=dict)  # set only where the user has not
    device_index: Callable[[int], int] | None = None  # maps a rank to its device, if not by its local rank
    needs_torch: bool = False  # even with a backend that does not
    needs_backend: bool = True  # else no library is loaded, and no device is opened
    logs_calls: bool = False  # NCCL logs its choice at each call, for `job.paths.log.new_choices`; that slows calls
    states_path: bool = True  # it ends with a note on the network path that NCCL's log shows
    fresh_workers: bool = False  # even where the previous stage's workers would do
    timeout_s: float = math.inf  # instead of a longer --timeout, once its ranks have connected
    varied: Collection[str] = ()  # the variables that the stages chosen after it may set
    module: str = ""  # what the work will import. It is loaded early: once for many workers, or during a wait

    def can_follow(self, earlier: Stage) -> bool:
        """Whether this stage can run in the workers that ran the earlier one."""
        alike = (self.env, self.default_env) == (earlier.env, earlier.default_env)
        return alike and self.logs_calls == earlier.logs_calls and not self.fresh_workers


class Controller:
    """Follows a run on rank 0, derives further records and may choose the stages. It outlives the workers."""

    def see(self, record: Record) -> Iterable[Row | Finding]:
        return ()

    def conclude(self, failure: Failure | None) -> Iterable[Row | Finding]:
        return ()

    def next_stage(self) -> str:
        """Describes the next stage, once the listed ones have run; empty to conclude.

        `JobRequest.chosen_stage` makes the stage from this text on every rank.
        It may be asked again before that stage begins, and only its last answer counts.
        """
        return ""

    def survives(self, stage: str, failure: Failure) -> bool:
        """Whether the launch goes on, with `next_stage`, after the workers of this stage have failed or hung.

        It is not asked where the launch cannot go on: after a signal, without a supervisor, or with a launcher's MPI.
        """
        return False


class Controllers(Controller):
    """Several, each of which sees every record."""

    def __init__(self, *each: Controller) -> None:
        self._each = each

    def see(self, record: Record) -> Iterable[Row | Finding]:
        return [derived for one in self._each for derived in one.see(record)]

    def conclude(self, failure: Failure | None) -> Iterable[Row | Finding]:
        return (derived for one in self._each for derived in one.conclude(failure))

    def next_stage(self) -> str:
        return next(filter(None, (one.next_stage() for one in self._each)), "")

    def survives(self, stage: str, failure: Failure) -> bool:
        return any(one.survives(stage, failure) for one in self._each)


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """All that a measuring command asks for. From `view` to `render`, it is used on rank 0 alone."""

    command: str
    row: type[Row]  # the kind that its CSV holds and its last line counts
    settings: Settings
    stages: Sequence[Stage]
    view: View
    controller: Controller
    assess: Assess
    render: Render
    vet: Callable[[int], object]  # raises UsageError, without torch, for what cannot run on so many ranks
    outputs: Sequence[Output] = ()  # besides those that every command has
    inputs: Sequence[str] = ()  # the files that it reads, which no output may overwrite
    check_files: Callable[[], object] = lambda: None  # runs on rank 0's host, so that a bad file is refused early
    described: Mapping[str, Any] = field(default_factory=dict)  # joins the settings; all ranks must agree on it
    needs_devices: bool = False  # a missing device is then a verdict on the cluster, and no slip of the user's
    chosen_stage: Callable[[str], Stage] | None = None  # on every rank, from what the controller's `next_stage` gave
    budget_s: float = math.inf  # from when the workers have met until the verdict, even if a host hangs
    job_command: Sequence[str] = ()  # which replaces each rank, unless the verdict stops it
    is_drop_in: bool = False  # so it keeps the exit codes of its reference tool


def stages_by_worker(stages: Sequence[Stage]) -> list[tuple[Stage, ...]]:
    groups: list[tuple[Stage, ...]] = []
    for stage in stages:
        if groups and stage.can_follow(groups[-1][-1]):
            groups[-1] += (stage,)
        else:
            groups.append((stage,))
    return groups
