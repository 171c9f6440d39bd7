"""The fleet's verdict: each host's status, since when and why, and the symptoms that still stand."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ccbench.core.text import counted, joined, some, utc_time
from ccbench.results.records import FleetHost
from ccbench.verdict.assessment import GRAVITY, Assessment, Symptom
from ccbench.verdict.fleet.blame import blame_across_runs
from ccbench.verdict.fleet.equals import HELD_TO_EQUALS, held_to_equals
from ccbench.verdict.fleet.history import FleetHistory, HostTimeline, Incident, Repairs
from ccbench.verdict.fleet.summary import RunSummary, without_copies
from ccbench.verdict.host_names import HostNames, natural_order

STATUSES = ("blamed", "suspect", "untested", "stale", "pass")
_GROUPS_REMEMBERED = 8
_MOST_PARTNERS = 256  # a larger group is not one to keep a suspect away from


@dataclass(frozen=True)
class Doubt:
    """Why a host is a suspect, as far as it tells what to run next."""

    bad_runs: int
    partners: frozenset[str]  # in the latest of those runs, and in the few before it
    hosts_needed: int  # a smaller job does not clear it


@dataclass(frozen=True)
class Fleet:
    hosts: Sequence[FleetHost]  # in the order of `STATUSES`, and then by name
    assessment: Assessment  # its symptoms give the verdict and the exit code
    other_symptoms: Sequence[Symptom]  # those that doubt no host: a library's, or of a file that names none
    doubts: Mapping[str, Doubt]
    runs: int
    latest_run_s: float | None
    unknown_repairs: Sequence[str]  # hosts that were repaired, and that are in no run and not in the inventory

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
    standing = {incident: left for incident in history.incidents if (left := _what_stands(incident, history))}
    blaming, doubting = (defaultdict[str, list[Incident]](list) for _ in range(2))
    for incident, symptom in standing.items():
        for host in symptom.blamed:
            blaming[host].append(incident)
        for host in symptom.suspects or ():
            doubting[host].append(incident)

    found = []
    for host in history.hosts.union(inventory):
        timeline = history.timeline(host)
        if host in blaming or host in doubting:
            status, incidents = ("blamed", blaming[host]) if host in blaming else ("suspect", doubting[host])
            found.append(_in_doubt(timeline, status, incidents))
        else:
            found.append(_without_symptom(timeline, repairs.get(host, ()), now_s, max_age_s))
    found.sort(key=lambda host: (STATUSES.index(host.status), natural_order(host.host), host.host))

    of_runs = [*standing.values(), *_without_hosts(history.runs)]
    others = [symptom for symptom in of_runs if not (symptom.blamed or symptom.suspects)]
    symptoms = [*of_runs, *_gaps(found)]
    tally = joined(_tally(found), f"{counted(len(others), 'symptom')} of no host" if others else "", by="; ")
    assessment = Assessment(
        symptoms=symptoms, hosts=[host.host for host in found], held_to=tally, headline=tally, all_clear=tally
    )
    return Fleet(
        found,
        assessment,
        sorted(others, key=lambda symptom: GRAVITY.index(symptom.status)),
        {host: _doubt(incidents) for host, incidents in doubting.items() if host not in blaming},
        len(history.runs),
        history.runs[-1].began_s if history.runs else None,
        sorted(repairs.keys() - history.hosts - set(inventory), key=natural_order),
    )


def _with_one_spelling(
    runs: Sequence[RunSummary], inventory: Sequence[str], repairs: Repairs
) -> tuple[list[RunSummary], list[str], Repairs]:
    """The inventory's where it has one, since that is the name which the scheduler knows."""
    names = {host for run in runs for host in run.hosts}.union(inventory)
    spelling = HostNames(names)
    listed = {spelling[host]: host for host in reversed(inventory)}

    def spelled(name: str) -> str:
        return listed.get(spelling[name], spelling[name])

    respelt = {name: spelled(name) for name in names if spelled(name) != name}
    # A repair must not change which of the runs' names are one host, but may give a long name for a short one.
    with_repairs = HostNames([*names, *repairs])
    known = {with_repairs[name]: spelled(name) for name in names}
    dates: dict[str, list[float]] = defaultdict(list)
    for host, times_s in repairs.items():
        dates[spelled(host) if spelling[host] in names else known.get(with_repairs[host], host)] += times_s
    return (
        [run if respelt.keys().isdisjoint(run.hosts) else run.renamed(respelt) for run in runs],
        list(dict.fromkeys(map(spelled, inventory))),
        {host: sorted(times_s) for host, times_s in dates.items()},
    )


def _what_stands(incident: Incident, history: FleetHistory) -> Symptom | None:
    """The symptom with the hosts that no later run and no repair has cleared of it; None if it is over."""
    run, symptom = incident.run, incident.symptom
    seen = f"{symptom.seen} ({run.where})"

    def is_left(host: str, is_lasting: bool, in_any_size: bool = False) -> bool:
        if history.is_set_aside(run, host):
            return False
        return is_lasting or not history.timeline(host, run).next_run_without(incident, in_any_size)

    def is_good_elsewhere(host: str) -> bool:
        return history.timeline(host, run).has_run_without(incident)

    if not incident.hosts:
        is_over = bool(run.hosts) and not any(is_left(host, incident.is_wrong) for host in run.hosts)
        return None if is_over else replace(symptom, seen=seen)
    culprits = {*symptom.blamed, *incident.culprits}
    blamed = tuple(sorted(host for host in culprits if is_left(host, incident.is_wrong, in_any_size=True)))
    suspects = [host for host in symptom.suspects or () if host not in culprits]
    if incident.culprits:
        suspects = [host for host in suspects if not is_good_elsewhere(host)]
    elif run.began_s is None and not incident.is_wrong:  # as in `blame_hosts`: all of them, if each is good elsewhere
        suspects = [host for host in suspects if not is_good_elsewhere(host)] or ([] if culprits else suspects)
    suspects = [host for host in suspects if is_left(host, is_lasting=incident.is_wrong and not culprits)]
    if not blamed and not suspects:
        return None
    # Where the host that was to blame is fine again, nothing has been shown of the others.
    status = "inconclusive" if culprits and not blamed else symptom.status
    return replace(symptom, status=status, seen=seen, blamed=blamed, suspects=tuple(suspects))


def _time(since_epoch_s: float | None) -> str:
    return "" if since_epoch_s is None else utc_time(since_epoch_s, "seconds")


def _in_doubt(timeline: HostTimeline, status: str, incidents: Sequence[Incident]) -> FleetHost:
    gravest = min(reversed(incidents), key=lambda incident: GRAVITY.index(incident.symptom.status))
    said = f"{gravest.symptom.text} ({gravest.run.where})"
    why = gravest.culprits.get(timeline.host) if status == "blamed" else _why_suspect(timeline, gravest)
    is_lasting = gravest.is_wrong and (status == "blamed" or not (gravest.culprits or gravest.symptom.blamed))
    if is_lasting:
        kept = "only --repaired clears wrong data"
    elif gravest.run.began_s is None and timeline.has_run_without(gravest):
        kept = "its good runs do not replace this one, which has no clock"
    elif any(run.is_clean(timeline.host) for run in timeline.after(gravest)):
        kept = "its later runs asked less, were smaller or had no equals"
    else:
        kept = ""
    return FleetHost(
        host=timeline.host,
        status=status,
        since=_time(incidents[0].run.began_s),
        last_run=_time(timeline.dated[-1].began_s) if timeline.dated else "",
        reason=joined(said, why, kept, by="; "),
    )


def _why_suspect(timeline: HostTimeline, incident: Incident) -> str:
    if culprits := sorted({*incident.culprits, *incident.symptom.blamed}):
        return f"it ran with {some(culprits, 3)}, and has not passed without"
    if incident.symptom.status == "inconclusive":
        return ""
    return f"nothing shows which of {len(incident.hosts)} hosts is at fault" if len(incident.hosts) > 1 else ""


def _without_symptom(
    timeline: HostTimeline, repairs_s: Sequence[float], now_s: float, max_age_s: float | None
) -> FleetHost:
    host = timeline.host
    passed = [run for run in (*timeline.undated, *timeline.dated) if run.passes(host)]
    if not passed:
        return _untested(timeline, repairs_s)
    latest = passed[-1]
    found = FleetHost(
        host=host,
        status="pass",
        since=_time(_passing_since_s(timeline, passed)),
        last_run=_time(latest.began_s),
        reason=f"{latest.held_to} ({latest.source})",
    )
    if max_age_s is not None and latest.began_s is None:
        return replace(found, status="stale", reason=f"it passed, but {latest.source} has no clock to show when")
    if max_age_s is not None and latest.began_s is not None and now_s - latest.began_s > max_age_s:
        reason = f"its last pass is older than --max-age ({latest.source})"
        return replace(found, status="stale", since=_time(latest.began_s + max_age_s), reason=reason)
    return found


def _passing_since_s(timeline: HostTimeline, passed: Sequence[RunSummary]) -> float | None:
    """Its first pass, or the run that ended its last symptom. What proved to be another host's fault does not count."""
    own = (one for one in timeline.incidents if not one.culprits or timeline.host in one.culprits)
    ends = [timeline.next_run_without(one) or timeline.next_run_without(one, in_any_size=True) for one in own]
    first_pass = next((run for run in passed if run.began_s is not None), None)
    return max((run.began_s for run in (first_pass, *ends) if run and run.began_s is not None), default=None)


def _untested(timeline: HostTimeline, repairs_s: Sequence[float]) -> FleetHost:
    runs = [*timeline.undated, *timeline.dated]
    if not runs:
        reason = "no run since its repair" if repairs_s else "it is in no run"
    elif runs[-1].is_clean(timeline.host):
        reason = f"nothing judged its figures: {runs[-1].source} has no suite, and no equal on other hosts"
    else:
        reason = f"{runs[-1].source} showed nothing of it"
    since, last_run = _time(repairs_s[-1] if repairs_s else None), _time(runs[-1].began_s if runs else None)
    return FleetHost(host=timeline.host, status="untested", since=since, last_run=last_run, reason=reason)


def _without_hosts(runs: Iterable[RunSummary]) -> Iterator[Symptom]:
    """Their figures may be those of a slow host, and cannot be counted against it."""
    if sources := [run.source for run in runs if not run.hosts and not run.faults]:
        text = f"no host is named in {some(sources, 3)}; leave out such files"
        yield Symptom("inconclusive", "inconclusive", text, suspects=())


def _gaps(hosts: Sequence[FleetHost]) -> Iterator[Symptom]:
    counts = Counter(host.status for host in hosts)
    for status in (status for status in ("untested", "stale") if counts[status]):
        yield Symptom("inconclusive", status, f"{counted(counts[status], 'host')} {status}", suspects=())


def _tally(hosts: Sequence[FleetHost]) -> str:
    """Such as `2 blamed, 4 suspect, 184 pass, of 190 hosts`."""
    counts = Counter(host.status for host in hosts)
    if len(counts) == 1 and counts["pass"]:
        return f"all {len(hosts)} hosts pass" if len(hosts) > 1 else "its one host passes"
    of_hosts = f"of {counted(len(hosts), 'host')}" if hosts else "no host is named"
    return joined(*(f"{count} {status}" for status, count in counts.items()), of_hosts)


def _doubt(incidents: Sequence[Incident]) -> Doubt:
    groups = list(dict.fromkeys(incident.hosts for incident in reversed(incidents)))
    small = [hosts for hosts in groups[:_GROUPS_REMEMBERED] if len(hosts) <= _MOST_PARTNERS]
    # A run that measured its groups side by side asks only for one such group again.
    needed = max(len(own.hosts if own.run.held_to == HELD_TO_EQUALS else own.run.hosts) for own in incidents)
    return Doubt(len(groups), frozenset().union(*small), needed)
