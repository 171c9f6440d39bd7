"""Finds the host that the bad groups share, where no single run could name it.

    Monday      x a b c   slow
    Tuesday     x d e f   slow       a, b and c each pass with other partners

x is in both slow groups, no other host is, and all six partners pass without it: a, b and c afterwards, and d, e and f
on Monday. So x is blamed, and explains both runs. After Monday alone all four were suspects, as they would still be
had the same four run again.

Only bad runs in a row count, since a good one in between shows that a steady fault was not there.

Two kinds of symptom are never cleared by a good run: wrong data, and anything in a log without a clock. For those there
is a second rule, `_blame_at_times`, which blames a host that has far more of them than chance explains.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import takewhile
from typing import NamedTuple

from ccbench.verdict.blame import CHANCE, is_beyond_chance, witnesses_needed
from ccbench.verdict.fleet.equals import BORDERLINE, SLOW
from ccbench.verdict.fleet.history import FleetHistory, HostTimeline, Incident
from ccbench.verdict.fleet.summary import RunSummary
from ccbench.verdict.noise import chance_of_at_least

_FEWEST_AT_TIMES = 3  # the bad groups that it takes to blame a host which also has good runs


class Streak(NamedTuple):
    """A host's incidents with no good run between them."""

    timeline: HostTimeline
    incidents: list[Incident]


class Clearance(Enum):
    """What shows that a host of a bad group is good without the accused one."""

    NONE = 0
    EARLIER = 1  # a good run before the bad one; it may have gone bad since
    CURRENT = 2  # a good run after the bad one


def blame_across_runs(history: FleetHistory) -> None:
    """Gives the incidents their `culprits`."""
    streaks = [streak for timeline in history.timelines for streak in _streaks(timeline)]
    judge = _Judge(history, streaks)
    # The longest streak is tried first. The runs that it explains then count against no other host, which may settle
    # further cases, so the rest are tried again until nothing changes.
    undecided = sorted(streaks, key=lambda streak: (-len(streak.incidents), streak.timeline.host))
    while True:
        left = [streak for streak in undecided if not judge.blames(*streak)]
        if len(left) == len(undecided):
            break
        undecided = left
    _blame_at_times(history, history.runs, [incident for incident in history.incidents if incident.is_wrong])
    undated_runs = [run for run in history.runs if run.began_s is None]
    undated = [incident for incident in history.incidents if incident.run.began_s is None and not incident.is_wrong]
    _blame_at_times(history, undated_runs, undated)
    _extend_wrong_data(history)


def _is_open(incident: Incident) -> bool:
    """Whether it is confirmed, and its own run could not say whose fault it is."""
    symptom = incident.symptom
    return bool(incident.hosts) and symptom.status != "inconclusive" and not symptom.blamed


def _accuses(incident: Incident) -> bool:
    """Whether it is still unexplained, and sure enough to count towards blame."""
    return _is_open(incident) and not incident.culprits and incident.symptom.topic != BORDERLINE


def _streaks(timeline: HostTimeline) -> Iterator[Streak]:
    """Wrong data has streaks of its own: being slow elsewhere does not show whose it was."""
    by_end = defaultdict(list)
    for incident in filter(_is_open, timeline.incidents):
        if incident.run.began_s is not None:
            by_end[incident.is_wrong, timeline.next_run_without(incident)].append(incident)
        elif not timeline.has_run_without(incident):
            by_end[incident.is_wrong, None].append(incident)
    return (Streak(timeline, incidents) for incidents in by_end.values())


def _share_only(host: str, incidents: Iterable[Incident]) -> bool:
    """Whether this host is the only one that is in all of them."""
    shared: frozenset[str] | None = None
    for incident in incidents:
        shared = incident.hosts if shared is None else shared & incident.hosts
        if len(shared) == 1:
            break
    return shared == frozenset([host])


def _times_by_command(runs: Iterable[RunSummary]) -> dict[str, list[float]]:
    """When the runs began. They come in the history's order, so each list is ascending."""
    times_s = defaultdict(list)
    for run in runs:
        times_s[run.command].append(run.began_s or 0.0)
    return times_s


def _count_between(ascending: Sequence[float], first: float, last: float) -> int:
    return bisect_right(ascending, last) - bisect_left(ascending, first)


class _Judge:
    def __init__(self, history: FleetHistory, streaks: Sequence[Streak]) -> None:
        self._history = history
        # A bad run whose hosts were all good afterwards was bad by chance. The exception is a run of which exactly one
        # host had a streak of several bad runs: that host was at fault, and has recovered.
        hosts_on_a_streak = Counter[Incident]()
        for _, incidents in streaks:
            if incidents[0].run is not incidents[-1].run:
                hosts_on_a_streak.update(incidents)
        bad_by_chance = [
            incident.run
            for incident in filter(_accuses, history.incidents)
            if hosts_on_a_streak[incident] != 1 and self._is_over(incident)
        ]
        self._chance_times_s = _times_by_command(dict.fromkeys(bad_by_chance))
        self._run_times_s = _times_by_command(history.runs)

    def _is_beyond_chance(self, proof: Sequence[Incident]) -> bool:
        """Whether so many bad runs in a row would hardly happen to any innocent host.

        If 1 run in 200 is bad by chance, one of 1,000 hosts has two in a row every 40 nights, so it takes three. That
        rate is taken over all time, and also over the days of the proof: a few bad nights vanish in a year's average.
        """
        command, bad_runs = proof[-1].run.command, len({incident.run for incident in proof})
        times_s = [incident.run.began_s or 0.0 for incident in proof]
        for first_s, last_s in ((-math.inf, math.inf), (min(times_s), max(times_s))):
            by_chance = _count_between(self._chance_times_s[command], first_s, last_s)
            runs = _count_between(self._run_times_s[command], first_s, last_s)
            if not is_beyond_chance(bad_runs, len(self._history.hosts), by_chance, runs):
                return False
        return True

    def _is_over(self, incident: Incident) -> bool:
        """Whether each of its hosts has been good since."""
        timelines = (self._history.timeline(host, incident.run) for host in incident.hosts)
        if incident.run.began_s is None:
            return all(timeline.has_run_without(incident) for timeline in timelines)
        return all(timeline.next_run_without(incident) for timeline in timelines)

    def blames(self, timeline: HostTimeline, streak: Sequence[Incident]) -> bool:
        """Whether the streak proves this host at fault. If so, the host is added to its incidents' `culprits`."""
        accusing = list(filter(_accuses, streak))
        if proof := self._alone(timeline.host, accusing):
            evidence = "bad by itself, while other hosts are good"
        elif proof := self._with_partners(timeline, accusing):
            evidence = f"the only host shared by {len({incident.run for incident in proof})} bad groups"
        else:
            return False
        for incident in streak:
            # A fault in one test does not explain a bad run of another.
            if incident in proof or any(incident.is_asked_again_by(own.run, in_any_size=True) for own in proof):
                incident.culprits[timeline.host] = evidence
        return True

    def _alone(self, host: str, accusing: Sequence[Incident]) -> list[Incident]:
        """A host that is bad by itself is blamed if others are good. Else the limit or the library may be at fault."""
        alone = []
        for incident in accusing:
            was_measured_alone = incident.symptom.topic == SLOW or len(incident.run.hosts) <= 1
            if len(incident.hosts) == 1 and was_measured_alone:
                alone.append(incident)
        if not alone:
            return []
        needed, good = max(1, witnesses_needed(len(self._history.hosts))), 0
        for other in self._history.hosts:
            if other != host and self._is_good_now(self._history.timeline(other), alone[-1]):
                good += 1
            if good == needed:
                return alone[-1:]
        return []

    def _is_good_now(self, timeline: HostTimeline, incident: Incident) -> bool:
        """Whether the host was good in the same test: in that very run, else the next one, else the last before."""
        own_run = [incident.run] if timeline.host in incident.run.hosts else []
        for runs in (own_run, timeline.after(incident), timeline.before(incident), timeline.undated, timeline.dated):
            if run := next(filter(incident.is_asked_again_by, runs), None):
                return incident.is_absent_from(run, timeline.host) and timeline.host not in run.borderline
        return False

    def _with_partners(self, timeline: HostTimeline, accusing: Sequence[Incident]) -> list[Incident]:
        """The bad groups that prove this host at fault; none if the proof falls short."""
        host = timeline.host
        # The same group says the same each time, so only its latest run counts.
        latest = list({incident.hosts: incident for incident in accusing if len(incident.hosts) > 1}.values())
        if len(latest) < 2 or not _share_only(host, latest):
            return []
        clearances = {incident: self._weakest_clearance(incident, host) for incident in latest}
        proven = [incident for incident in latest if clearances[incident] is not Clearance.NONE]
        if len(proven) < 2 or not _share_only(host, proven) or not self._is_beyond_chance(proven):
            return []
        # Partners that were only good earlier may have gone bad since, and so may the whole fabric. That is ruled out
        # if the partners of one group have passed afterwards.
        if Clearance.CURRENT in clearances.values():
            return proven
        # It is also unlikely if this host has never been good, and some other group has been good since.
        if not timeline.has_run_without(proven[0]) and self._is_any_group_good_since(proven[0]):
            return proven
        return []

    def _is_any_group_good_since(self, incident: Incident) -> bool:
        since_s = incident.run.began_s or 0
        later = takewhile(lambda run: (run.began_s or 0) >= since_s, reversed(self._history.runs))
        return any(run.hosts and incident.is_absent_from(run, run.hosts[0]) for run in later)

    def _weakest_clearance(self, incident: Incident, accused: str) -> Clearance:
        weakest = Clearance.CURRENT
        for partner in incident.hosts - {accused}:
            clearance = self._clearance(self._history.timeline(partner, incident.run), incident, accused)
            if clearance is Clearance.NONE:
                return clearance
            if clearance is Clearance.EARLIER:
                weakest = clearance
        return weakest

    def _clearance(self, partner: HostTimeline, incident: Incident, accused: str) -> Clearance:
        """The partner's next run without the accused host decides. If it has had none, its last one before does."""
        if incident.run.began_s is None:
            return self._clearance_without_clock(partner, incident, accused)
        for runs, clearance in (
            (partner.after(incident), Clearance.CURRENT),
            (partner.before(incident), Clearance.EARLIER),
            (partner.undated, Clearance.EARLIER),
        ):
            for run in runs:
                if self._unexplained(run, partner.host, accused):
                    return Clearance.NONE
                if not incident.is_absent_from(run, partner.host):
                    continue
                if partner.host not in run.borderline:
                    return clearance
                # A nearly slow group that includes the accused may be the accused's doing, so look further.
                if accused not in run.borderline[partner.host]:
                    return Clearance.NONE
        return Clearance.NONE

    def _clearance_without_clock(self, partner: HostTimeline, incident: Incident, accused: str) -> Clearance:
        """All the partner's runs count. One must be good, and each bad one must have a host that is never good."""
        runs = (run for run in (*partner.undated, *partner.dated) if partner.host not in run.borderline)
        if not any(incident.is_absent_from(run, partner.host) for run in runs):
            return Clearance.NONE
        others = (own for own in partner.incidents if accused not in own.hosts and _accuses(own))
        return Clearance.NONE if any(map(self._is_over, others)) else Clearance.CURRENT

    def _unexplained(self, run: RunSummary, host: str, accused: str) -> bool:
        """Whether the run has a symptom that may be this host's, and that cannot be the accused one's."""
        for incident in self._history.incidents_of.get(run, ()):
            is_its_own = host in incident.culprits or host in incident.symptom.blamed
            is_anothers = incident.culprits or incident.symptom.blamed or accused in incident.hosts
            if is_its_own or (host in incident.hosts and not is_anothers):
                return True
        return False


def _blame_at_times(history: FleetHistory, runs: Sequence[RunSummary], incidents: Sequence[Incident]) -> None:
    """Blames a host that is in far more bad runs than chance explains, even with good runs between them.

    Of 200 hosts that run nightly in groups of four, one has wrong data in 4 of its 24 runs, with other partners each
    time, and there is no other wrong data. It is blamed. The host with the most bad runs is tried first.
    """
    if not (accusing := list(filter(_accuses, incidents))):
        return
    of_timeline = defaultdict(list)
    for incident in accusing:
        for host in incident.hosts:
            of_timeline[history.timeline(host, incident.run)].append(incident)
    runs_of = Counter(host for run in runs for host in run.hosts)
    bad_runs = Counter(host for incident in accusing for host in incident.hosts)  # only unexplained ones
    for timeline in sorted(of_timeline, key=lambda timeline: (-len(of_timeline[timeline]), timeline.host)):
        host, own = timeline.host, list(filter(_accuses, of_timeline[timeline]))
        if (groups := _groups_against(host, own, bad_runs, history)) < _FEWEST_AT_TIMES:
            continue
        # One of this host's bad runs is counted among the others', so that their rate is never taken for zero.
        rate_elsewhere = (bad_runs.total() - sum(len(incident.hosts) for incident in own[1:])) / runs_of.total()
        if len(history.hosts) * chance_of_at_least(groups, runs_of[host], rate_elsewhere) <= CHANCE:
            for incident in own:
                incident.culprits[host] = f"in {len(own)} bad runs, far more than chance explains"
                bad_runs.subtract(incident.hosts)


def _groups_against(host: str, incidents: Sequence[Incident], bad_runs: Counter[str], history: FleetHistory) -> int:
    """Counts its bad groups that share no other host, and whose other hosts have passed and are seldom bad."""
    if len(incidents) < _FEWEST_AT_TIMES or not _share_only(host, incidents):
        return 0
    together = Counter(other for incident in incidents for other in incident.hosts)
    partners_seen: set[str] = set()
    runs = set()
    for incident in incidents:
        partners = incident.hosts - {host}
        are_seldom_bad = all(2 * (bad_runs[other] - together[other]) < len(incidents) for other in partners)
        have_passed = (history.timeline(other, incident.run).has_run_without(incident) for other in partners)
        if partners and partners.isdisjoint(partners_seen) and are_seldom_bad and all(have_passed):
            partners_seen |= partners
            runs.add(incident.run)
    return len(runs)


def _extend_wrong_data(history: FleetHistory) -> None:
    """A host that is known to corrupt data explains all the wrong data of its groups, until it is repaired."""
    for timeline in history.timelines:
        wrong = [incident for incident in timeline.incidents if incident.is_wrong]
        if evidence := next((own.culprits[timeline.host] for own in wrong if timeline.host in own.culprits), ""):
            for incident in filter(_is_open, wrong):
                incident.culprits.setdefault(timeline.host, evidence)
