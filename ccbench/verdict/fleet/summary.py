"""What the fleet's verdict needs of a run: its own assessment without the rows, and the figures that nothing judged."""

import math
import time
from array import array
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ccbench.core.errors import Exit, Topic
from ccbench.core.text import joined, utc_time
from ccbench.results.records import Measurement, Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import INCOMPLETE, Assessment, BestLevel, Symptom
from ccbench.verdict.host_names import names_a_machine
from ccbench.verdict.runs import JudgedRun, Soak, judged_run_of

HELD_TO_EQUALS = "held to its equals"
NO_HOSTS: frozenset[str] = frozenset()  # shared, since a year of runs would otherwise hold many empty sets
STILL_RUNNING = "still_running"  # the topic of a run that has not ended, and is too recent to be called broken
_RUNNING_FOR_S = 15 * 60  # after its latest row
_SMALLEST_UNLIMITED_BYTES = 2**20  # a suite with no limit, such as smoke, times smaller sizes too briefly to compare


class FigureClass(NamedTuple):
    """Figures are equals if all of this is the same."""

    subject: Hashable  # the test, its type and operator, the placement and the backend
    size_bytes: int
    nranks: int | None
    nhosts: int
    device_name: str
    name: str  # such as all_reduce float sum at 1G


class GroupFigures(NamedTuple):
    """What one group of hosts measured in one run."""

    hosts: tuple[str, ...]
    classes: tuple[FigureClass, ...]
    costs: "array[float]"  # for each of them, the logarithm of the time in microseconds


@dataclass(eq=False, kw_only=True)
class RunSummary:
    source: str
    run_id: str
    command: str
    began_s: float | None  # since the epoch, by its own clock
    written_s: float | None  # when its file was last changed; the run was no later than that
    hosts: tuple[str, ...]  # those that have a name
    untested: frozenset[str]
    faults: tuple[Symptom, ...]  # each with its suspects spelled out
    held_to: str  # empty where nothing judged it
    is_whole: bool  # it reached its end
    has_outcome: bool  # only our JSONL has one
    device_name: str
    # How much it asked, as in `JudgedRun`.
    asked: Mapping[Hashable, float]
    ranks: int
    soak: Soak
    levels: Mapping[str, BestLevel]
    rows_planned: int | None
    rows_promised: int
    figures: tuple[GroupFigures, ...] = ()
    # These two are known once it has been held to its equals.
    uncompared: frozenset[str] = NO_HOSTS  # the hosts whose group had no equal
    # The hosts that were nearly slow, and so too doubtful to prove another host bad. For each, the hosts of its group.
    borderline: Mapping[str, Collection[str]] = field(default_factory=dict)

    @property
    def is_wrong(self) -> bool:
        return any(fault.status == "wrong" for fault in self.faults)

    @property
    def where(self) -> str:
        """The file, and the run's id where the file may hold many runs."""
        return self.source if self.began_s is None else f"{self.source}, run {self.run_id}"

    @cached_property
    def _doubted_by_check(self) -> dict[str, set[str]]:
        """The hosts that its faults blame or cast doubt on. A fault outside any check of a suite has the key ""."""
        doubted: dict[str, set[str]] = defaultdict(set)
        for fault in self.faults:
            doubted[fault.stage].update(fault.blamed, fault.suspects or ())
        return doubted

    def is_clean(self, host: str, check: str = "") -> bool:
        """Whether the run measured the host, ended, and found nothing against it.

        With a `check`, the suite's other checks are ignored. Otherwise a repaired host would stay blamed for as long as
        some other bad host made a check of the whole cluster fail.
        """
        if not self.is_whole or host in self.untested:
            return False
        if not self.faults:
            return True
        relevant = (check, "") if check else self._doubted_by_check.keys()
        return not any(host in self._doubted_by_check.get(name, ()) for name in relevant)

    def passes(self, host: str, check: str = "") -> bool:
        """A pass also needs figures that were held to something. A suite's pass does not depend on having equals."""
        lacks_equals = self.held_to == HELD_TO_EQUALS and host in self.uncompared
        return bool(self.held_to) and not lacks_equals and self.is_clean(host, check)

    @cached_property
    def judged_run(self) -> JudgedRun[None]:
        """The run in the form that the rules of `verdict.runs` take. It is made on demand, as few runs need it."""
        run = StoredRun(run=Run(run_id=self.run_id, command=self.command, rows_planned=self.rows_planned))
        blamed = [host for fault in self.faults for host in fault.blamed]
        return JudgedRun(
            None,
            run,
            self.hosts,
            self.asked,
            self.ranks,
            blamed,
            self.soak,
            levels=self.levels,
            has_faults=bool(self.faults),
            rows_promised=self.rows_promised,
        )

    def renamed(self, names: Mapping[str, str]) -> "RunSummary":
        """The same run, with its hosts spelled as `names` says."""

        def respelt(hosts: Iterable[str]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(names.get(host, host) for host in hosts))

        return replace(
            self,
            hosts=respelt(self.hosts),
            untested=frozenset(respelt(self.untested)) or NO_HOSTS,
            faults=tuple(replace(f, blamed=respelt(f.blamed), suspects=respelt(f.suspects or ())) for f in self.faults),
            figures=tuple(group._replace(hosts=respelt(group.hosts)) for group in self.figures),
        )


def without_copies(runs: Sequence[RunSummary]) -> list[RunSummary]:
    """Drops a run's CSV where its JSONL is there too. A CSV does not show that the run broke, and so could pass."""
    whole = {run.run_id: run for run in runs if run.has_outcome}

    def is_lesser_copy(run: RunSummary) -> bool:
        if run.has_outcome or not (original := whole.get(run.run_id)):
            return False
        return set(run.hosts) <= set(original.hosts) and (original.is_wrong or not run.is_wrong)

    return [run for run in runs if not is_lesser_copy(run)]


def _began_s(stored: StoredRun) -> float | None:
    """A run's start is in whole seconds. Its first row adds a fraction, which orders those that began within one."""
    if not stored.clock:
        return None
    began, first_row = stored.clock
    return began.timestamp() + min(max((first_row - began).total_seconds(), 0.0), 999.0) / 1000


def _unjudged_rows(stored: StoredRun, assessment: Assessment) -> Sequence[Measurement]:
    """The rows whose speed nothing has judged: those of a plain run, or of a suite that sets no limit at all."""
    if not assessment.held_to:
        return stored.measurements
    if stored.verdicts and not any(check.limit for check in stored.verdicts):
        return [row for row in stored.measurements if (row.point or 0) >= _SMALLEST_UNLIMITED_BYTES]
    return ()


def _says_nothing_of_hosts(stored: StoredRun, fault: Symptom) -> bool:
    """Whether the run was only cancelled, refused, unreadable, or unable to write its file."""
    if fault.status == "wrong":
        return False
    is_interrupted = bool(stored.outcome and stored.outcome.interrupted) and fault.code == Exit.BROKE
    is_refused = fault.exit_code == Exit.USAGE and not fault.blamed
    is_unreadable = not stored.hosts and not stored.rows
    return is_interrupted or is_refused or is_unreadable or fault.topic == Topic.OUTPUT


@dataclass
class Summarizer:
    """Makes the summaries. They share one copy of each host's name and each test's description, to save memory."""

    now_s: float = field(default_factory=time.time)
    _asked: dict[Hashable, Mapping[Hashable, float]] = field(default_factory=dict)
    _classes: dict[Hashable, tuple[FigureClass, ...]] = field(default_factory=dict)
    _names: dict[str, str] = field(default_factory=dict)

    def summary(self, stored: StoredRun, assessment: Assessment, written_s: float | None = None) -> RunSummary:
        judged_run = judged_run_of(stored, assessment)
        blamed_hosts = assessment.blamed  # a host that never joined is in no list of ranks
        hosts = self._named([*stored.hosts, *assessment.hosts, *assessment.untested, *blamed_hosts])
        measured = set(assessment.hosts)
        # The figures of a run that broke or had wrong data set no standard.
        is_sound = judged_run.is_whole and not judged_run.is_wrong
        unjudged_rows = _unjudged_rows(stored, assessment) if is_sound else ()
        return RunSummary(
            source=stored.source,
            run_id=stored.run.run_id,
            command=stored.run.command,
            began_s=_began_s(stored),
            written_s=written_s,
            hosts=hosts,
            untested=frozenset(host for host in hosts if host not in measured) or NO_HOSTS,
            faults=tuple(self._fault(stored, assessment, fault) for fault in assessment.faults),
            held_to=assessment.held_to,
            is_whole=judged_run.is_whole,
            has_outcome=stored.outcome is not None,
            device_name=stored.run.ranks[0].device_name if stored.run.ranks else "",
            asked=self._asked.setdefault(tuple(judged_run.asked.items()), judged_run.asked),
            ranks=judged_run.ranks or stored.run.nranks or 0,
            soak=judged_run.soak,
            levels=judged_run.levels,
            rows_planned=stored.run.rows_planned,
            rows_promised=judged_run.rows_promised,
            figures=tuple(self._figures(stored, unjudged_rows)),
        )

    def _named(self, hosts: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._names.setdefault(host, host) for host in dict.fromkeys(hosts) if names_a_machine(host))

    def _fault(self, stored: StoredRun, assessment: Assessment, fault: Symptom) -> Symptom:
        blamed = self._named(fault.blamed)
        doubted = assessment.doubted_by(fault)
        if not doubted and not blamed and not fault.of_library:
            doubted = stored.hosts
        suspects = tuple(host for host in self._named(doubted) if host not in blamed)
        if fault.topic == INCOMPLETE and self._may_be_running(stored):
            seen, advice = "a run has not ended yet", "wait for it; after 15 minutes with no row it counts as broken"
            return Symptom("inconclusive", STILL_RUNNING, seen, suspects=suspects, advice=advice)
        return Symptom(
            "inconclusive" if _says_nothing_of_hosts(stored, fault) else fault.status,
            fault.topic,
            joined(fault.stage, fault.seen.partition("\n")[0], by=": "),
            blamed,
            suspects,
            stage=fault.stage if stored.verdicts else "",
            of_library=fault.of_library,
            evidence=fault.evidence.partition("\n")[0],
            advice=fault.advice,
        )

    def _may_be_running(self, stored: StoredRun) -> bool:
        """A job that is writing its file looks just like one that was killed. It must not get a host blamed."""
        if stored.outcome or not stored.clock:
            return False
        latest = max([stored.clock[0].isoformat(), *(row.started_at for row in stored.rows)])
        return latest > utc_time(self.now_s - _RUNNING_FOR_S)

    def _figures(self, stored: StoredRun, unjudged_rows: Iterable[Measurement]) -> Iterator[GroupFigures]:
        groups = defaultdict(list)
        for row in unjudged_rows:
            is_timed = row.HAS_EQUALS and row.is_identified and row.nranks != 1 and not row.shared_device
            if is_timed and row.figure:
                groups[tuple(row.host_names or stored.hosts)].append(row)
        for hosts, rows in groups.items():
            if not (named := self._named(hosts)):
                continue
            keys = tuple((row.subject, row.point or 0, row.nranks, len(hosts), row.device_name) for row in rows)
            if keys not in self._classes:
                names = (joined(row.operation, row.point_name(row.point or 0), by=" at ") for row in rows)
                self._classes[keys] = tuple(FigureClass(*key, name) for key, name in zip(keys, names, strict=True))
            yield GroupFigures(named, self._classes[keys], array("d", [math.log(row.figure or 1) for row in rows]))
