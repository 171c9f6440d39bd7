"""The fleet's verdict: each host's status, and the symptoms that still count."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ccbench.core.text import counted, joined, some
from ccbench.results.records import FleetHost
from ccbench.verdict.assessment import GRAVITY, Assessment, Symptom
from ccbench.verdict.fleet.blame import blame_across_runs
from ccbench.verdict.fleet.equals import held_to_equals
from ccbench.verdict.fleet.history import FleetHistory, Incident, Repairs
from ccbench.verdict.fleet.reasons import HostStatus, hosts_needed, with_symptoms, without_symptoms
from ccbench.verdict.fleet.summary import HELD_TO_EQUALS, RunSummary, without_copies
from ccbench.verdict.host_names import HostNames, natural_order

STATUSES = ("blamed", "suspect", "untested", "stale", "pass")
_GROUPS_REMEMBERED = 8
_MOST_PARTNERS = 256  # it is not practical to keep a suspect away from all the hosts of a larger group


@dataclass(frozen=True)
class Suspicion:
    """What `--next` needs to know about a suspect."""

    bad_groups: int  # the different groups in which it had a symptom
    partners: frozenset[str]  # the hosts of the latest few of those groups
    hosts_needed: int  # a smaller job does not clear it
    commands: frozenset[str]  # the commands that showed the symptoms. No other command clears it


@dataclass(frozen=True)
class Fleet:
    statuses: Sequence[HostStatus]  # in the order of `STATUSES`, and then by name
    assessment: Assessment  # its symptoms give the verdict and the exit code
    other_symptoms: Sequence[Symptom]  # those that point to no host: a library's, or those of a file that names none
    suspicions: Mapping[str, Suspicion]  # for each suspect
    runs: int
    latest_run_s: float | None
    unknown_repairs: Sequence[str]  # hosts that were repaired, and that are in no run and not in the inventory

    @property
    def hosts(self) -> list[FleetHost]:
        return [status.record for status in self.statuses]

    def with_status(self, status: str) -> list[str]:
        return [host.host for host in self.hosts if host.status == status]


def assess_fleet(
    runs: Sequence[RunSummary],
    now_s: float,
    inventory: Sequence[str] = (),
    repairs: Repairs | None = None,
    max_age_s: float | None = None,
) -> Fleet:
    runs, inventory, repairs = _with_one_spelling(runs, inventory, repairs or {})
    history = FleetHistory(held_to_equals(without_copies(runs)), repairs)
    blame_across_runs(history)

    symptoms = []
    blaming: dict[str, list[Incident]] = defaultdict(list)
    doubting: dict[str, list[Incident]] = defaultdict(list)
    for incident in history.incidents:
        if symptom := _what_still_counts(incident, history):
            symptoms.append(symptom)
            for host in symptom.blamed:
                blaming[host].append(incident)
            for host in symptom.suspects or ():
                doubting[host].append(incident)
    symptoms += _runs_without_hosts(history.runs)

    statuses = []
    for host in sorted(history.hosts.union(inventory), key=lambda host: (natural_order(host), host)):
        timeline, repairs_s = history.timeline(host), repairs.get(host, ())
        if host in blaming:
            statuses.append(with_symptoms(timeline, "blamed", blaming[host], repairs_s))
        elif host in doubting:
            statuses.append(with_symptoms(timeline, "suspect", doubting[host], repairs_s))
        else:
            statuses.append(without_symptoms(timeline, repairs_s, now_s, max_age_s))
    statuses.sort(key=lambda status: STATUSES.index(status.record.status))
    counts = Counter(status.record.status for status in statuses)

    others = [symptom for symptom in symptoms if not (symptom.blamed or symptom.suspects)]
    tally = joined(_tally(counts), f"{counted(len(others), 'problem')} without a host" if others else "", by="; ")
    assessment = Assessment(
        symptoms=[*symptoms, *_untested_and_stale(counts)],
        hosts=[status.record.host for status in statuses],
        held_to=_held_to(history.runs),
        headline=tally,
        all_clear=tally,
    )
    return Fleet(
        statuses,
        assessment,
        sorted(others, key=lambda symptom: GRAVITY.index(symptom.status)),
        {host: _suspicion(incidents) for host, incidents in doubting.items() if host not in blaming},
        len(history.runs),
        history.runs[-1].began_s if history.runs else None,
        sorted(repairs.keys() - history.hosts - set(inventory), key=natural_order),
    )


def _with_one_spelling(
    runs: Sequence[RunSummary], inventory: Sequence[str], repairs: Repairs
) -> tuple[list[RunSummary], list[str], Repairs]:
    """Gives each host one name. The inventory's spelling wins, since that is the name which the scheduler knows."""
    names = {host for run in runs for host in run.hosts}.union(inventory)
    spelling = HostNames(names)
    listed = {spelling[host]: host for host in reversed(inventory)}

    def spelled(name: str) -> str:
        return listed.get(spelling[name], spelling[name])

    respelt = {name: spelled(name) for name in names if spelled(name) != name}
    # A repair must not change which of the runs' names are one host. But it may say n3.hall where they all say n3.
    with_repairs = HostNames([*names, *repairs])
    known = {with_repairs[name]: spelled(name) for name in names}
    dates: dict[str, list[float]] = defaultdict(list)
    for host, times_s in repairs.items():
        is_spelled_as_in_runs = spelling[host] in names
        name = spelled(host) if is_spelled_as_in_runs else known.get(with_repairs[host], host)
        dates[name] += times_s
    return (
        [run if respelt.keys().isdisjoint(run.hosts) else run.renamed(respelt) for run in runs],
        list(dict.fromkeys(map(spelled, inventory))),
        {host: sorted(times_s) for host, times_s in dates.items()},
    )


def _what_still_counts(incident: Incident, history: FleetHistory) -> Symptom | None:
    """The symptom, with only the hosts that no later run and no repair has cleared. None if all are cleared."""
    run, symptom = incident.run, incident.symptom

    def is_cleared(host: str, needs_repair: bool, in_any_size: bool = False) -> bool:
        if history.is_set_aside(run, host):
            return True
        return not needs_repair and bool(history.timeline(host, run).next_run_without(incident, in_any_size))

    if not incident.hosts:  # a library's fault, or a file that names no host
        if run.hosts and all(is_cleared(host, needs_repair=incident.is_wrong) for host in run.hosts):
            return None
        return replace(symptom, evidence=joined(symptom.evidence, f"see {run.where}", by="; "))

    culprits = {*symptom.blamed, *incident.culprits}
    blamed = [host for host in culprits if not is_cleared(host, needs_repair=incident.is_wrong, in_any_size=True)]
    # Wrong data spreads. Until its source is known, any of the hosts may be the source, and each needs a repair.
    may_corrupt = incident.is_wrong and not culprits
    suspects = [host for host in _suspects(incident, history) if not is_cleared(host, needs_repair=may_corrupt)]
    if not blamed and not suspects:
        return None
    # If the host that was to blame is fine again, no fault is left. But nothing has been shown of its partners.
    status = "inconclusive" if culprits and not blamed else symptom.status
    return replace(symptom, status=status, blamed=tuple(sorted(blamed)), suspects=tuple(suspects))


def _suspects(incident: Incident, history: FleetHistory) -> list[str]:
    """The hosts that it casts doubt on, before later runs and repairs are looked at."""
    run, symptom = incident.run, incident.symptom
    others = [host for host in symptom.suspects or () if host not in incident.culprits]
    has_no_clock = run.began_s is None and not incident.is_wrong
    if not incident.culprits and not has_no_clock:
        return others
    # Here a good run at any time clears a host: either a culprit explains the bad run, or no order is known.
    never_good = [host for host in others if not history.timeline(host, run).has_run_without(incident)]
    if never_good or incident.culprits or symptom.blamed:
        return never_good
    return others  # each is good in another log, so nothing explains this one


def _runs_without_hosts(runs: Iterable[RunSummary]) -> Iterator[Symptom]:
    """Their figures may be those of a slow host, and cannot be counted against it."""
    if sources := [run.source for run in runs if not run.hosts and not run.faults]:
        seen = f"no host is named in {some(sources, 3)}"
        yield Symptom("inconclusive", "inconclusive", seen, suspects=(), advice="leave out such files")


def _untested_and_stale(counts: Counter[str]) -> Iterator[Symptom]:
    for status in ("untested", "stale"):
        if counts[status]:
            yield Symptom("inconclusive", status, f"{counted(counts[status], 'host')} {status}", suspects=())


def _tally(counts: Counter[str]) -> str:
    """Such as `2 blamed, 4 suspect, 184 pass, of 190 hosts`."""
    hosts = counts.total()
    if not hosts:
        return "no host is named"
    if counts["pass"] == hosts:
        return f"all {hosts} hosts pass" if hosts > 1 else "its one host passes"
    return joined(*(f"{count} {status}" for status, count in counts.items()), f"of {counted(hosts, 'host')}")


def _held_to(runs: Iterable[RunSummary]) -> str:
    standards = {run.held_to for run in runs if run.held_to}
    if not standards:
        return "held to nothing yet"
    if standards == {HELD_TO_EQUALS}:
        return "held to their equals"
    return "held to their limits or equals" if HELD_TO_EQUALS in standards else "held to each run's own checks"


def _suspicion(incidents: Sequence[Incident]) -> Suspicion:
    groups = list(dict.fromkeys(incident.hosts for incident in reversed(incidents)))
    small_groups = [hosts for hosts in groups[:_GROUPS_REMEMBERED] if len(hosts) <= _MOST_PARTNERS]
    commands = frozenset(incident.run.command for incident in incidents)
    return Suspicion(len(groups), frozenset().union(*small_groups), hosts_needed(incidents), commands)
