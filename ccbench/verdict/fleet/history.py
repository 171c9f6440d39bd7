"""Each host's runs in order, and which run ends which symptom. The rules are those of `verdict.runs`.

A repair begins a new timeline for its host. The earlier ones no longer give it a status, but they still show whose
fault an old symptom was, and so clear its partners of that time.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from ccbench.verdict.assessment import Symptom
from ccbench.verdict.fleet.summary import RunSummary

Repairs = Mapping[str, Sequence[float]]
"""For each host, when it was repaired: seconds since the epoch, ascending."""


@dataclass(eq=False)
class Incident:
    """One symptom of one run."""

    run: RunSummary
    symptom: Symptom
    culprits: dict[str, str] = field(default_factory=dict)  # the hosts that other runs show to be at fault, and how
    _asked_again_by: dict[RunSummary, bool] = field(default_factory=dict)
    _as_large: dict[RunSummary, bool] = field(default_factory=dict)

    @cached_property
    def hosts(self) -> frozenset[str]:
        """The hosts that the symptom blames or casts doubt on."""
        return frozenset((*self.symptom.blamed, *(self.symptom.suspects or ())))

    @property
    def is_wrong(self) -> bool:
        return self.symptom.status == "wrong"

    def is_asked_again_by(self, run: RunSummary, in_any_size: bool = False) -> bool:
        """Whether that run tested at least as much as this incident's run did.

        `in_any_size` is for a blamed host, whose fault would show in a small job too. Any other fault may lie in the
        fabric, which only a job of the same size tests as hard.
        """
        if run not in self._asked_again_by:
            self._asked_again_by[run] = run.judged_run.asks_as_much_as(self.run.judged_run)
            self._as_large[run] = run.judged_run.is_as_large_as(self.run.judged_run)
        return self._asked_again_by[run] and (in_any_size or self._as_large[run])

    def is_absent_from(self, run: RunSummary, host: str, in_any_size: bool = False) -> bool:
        """Whether that run would have shown this symptom on the host, and did not."""
        if not run.is_clean(host, self.symptom.stage) or (self.symptom.of_library and run.faults):
            return False
        # A run with no equals says nothing about speed. But one of the same shape as the slow run was held to the same
        # level, which found that one slow.
        is_same_shape = (run.ranks, len(run.hosts)) == (self.run.ranks, len(self.run.hosts))
        shows_speed = run.passes(host, self.symptom.stage) and host not in run.uncompared
        if self.symptom.status == "slow" and not shows_speed and not is_same_shape:
            return False
        return self.is_asked_again_by(run, in_any_size)


def _began_s(run: RunSummary) -> float:
    return run.began_s or 0.0


@dataclass(eq=False)
class HostTimeline:
    """The runs of one host between two repairs."""

    host: str
    dated: list[RunSummary] = field(default_factory=list)  # oldest first
    undated: list[RunSummary] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)  # those without a clock first, then the oldest
    _clean_runs: dict[tuple[str, str], list[RunSummary]] = field(default_factory=dict)

    def _clean(self, incident: Incident) -> list[RunSummary]:
        """The dated runs that might clear the host of it. They are kept, as a year has many incidents of each kind."""
        command, check = key = incident.run.command, incident.symptom.stage
        if key not in self._clean_runs:
            same_command = (run for run in self.dated if run.command == command)
            self._clean_runs[key] = [run for run in same_command if run.is_clean(self.host, check)]
        return self._clean_runs[key]

    def after(self, incident: Incident) -> Iterator[RunSummary]:
        return _later_runs(self.dated, incident)

    def before(self, incident: Incident) -> Iterator[RunSummary]:
        """The runs that began no later than the incident's, the latest first."""
        earlier = bisect_right(self.dated, _began_s(incident.run), key=_began_s)
        return (self.dated[place] for place in reversed(range(earlier)))

    def next_run_without(self, incident: Incident, in_any_size: bool = False) -> RunSummary | None:
        """The first later run that asked as much, and in which the host was fine."""
        later = _later_runs(self._clean(incident), incident)
        return next((run for run in later if incident.is_absent_from(run, self.host, in_any_size)), None)

    def has_run_without(self, incident: Incident) -> bool:
        """Whether any run asked as much and found the host fine: earlier, later, or with no clock."""
        runs = chain(self._clean(incident), self.undated)
        return any(incident.is_absent_from(run, self.host) for run in runs)


def _later_runs(dated: Sequence[RunSummary], incident: Incident) -> Iterator[RunSummary]:
    """Nothing is later than a run with no clock."""
    began_s = incident.run.began_s
    first = len(dated) if began_s is None else bisect_right(dated, began_s, key=_began_s)
    return (dated[place] for place in range(first, len(dated)))


class FleetHistory:
    def __init__(self, runs: Sequence[RunSummary], repairs: Repairs) -> None:
        self.repairs = repairs
        self.runs = sorted(runs, key=lambda run: (run.began_s is not None, _began_s(run), run.source, run.run_id))
        self.incidents = [Incident(run, fault) for run in self.runs for fault in run.faults]
        self.incidents_of: dict[RunSummary, list[Incident]] = defaultdict(list)
        self._timelines: dict[tuple[str, int], HostTimeline] = {}
        for run in self.runs:
            for host in run.hosts:
                timeline = self.timeline(host, run)
                (timeline.undated if run.began_s is None else timeline.dated).append(run)
        for incident in self.incidents:
            self.incidents_of[incident.run].append(incident)
            for host in incident.hosts:
                self.timeline(host, incident.run).incidents.append(incident)
        self.hosts = {host for host, _ in self._timelines}

    @property
    def timelines(self) -> list[HostTimeline]:
        return list(self._timelines.values())

    def timeline(self, host: str, run: RunSummary | None = None) -> HostTimeline:
        """The host's timeline at the time of that run. Without a run, the one since its last repair."""
        later_repairs = self._repairs_since(host, run) if run and host in self.repairs else 0
        key = host, later_repairs
        if key not in self._timelines:
            self._timelines[key] = HostTimeline(host)
        return self._timelines[key]

    def is_set_aside(self, run: RunSummary, host: str) -> bool:
        return host in self.repairs and self._repairs_since(host, run) > 0

    def _repairs_since(self, host: str, run: RunSummary) -> int:
        """A run with no clock is known to be before a repair only if its file was last written before it."""
        latest_s = run.written_s if run.began_s is None else run.began_s
        return 0 if latest_s is None else len(self.repairs[host]) - bisect_right(self.repairs[host], latest_s)
