"""A verdict for each host. Blame is only ever the judge's, and PASS needs evidence from the host itself.

Four hosts run two checks, and node2 is slow. `links` fails and singles out node2; the pairs among the other three are
fine, so they have passed that check. `all_reduce` on all four fails too and singles out nobody. It may be slow because
of node2, but nothing shows it: the three are INCONCLUSIVE until that check passes without node2.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ccbench.benchmarks.benchmark import Ground
from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.text import joined, some
from ccbench.job.subset import ranks_without
from ccbench.report.limits import benchmark_of, missed
from ccbench.report.standing import JudgedRun
from ccbench.results.records import FINE, CheckRow, Measurement
from ccbench.results.stored import WITHOUT_BLAMED, StoredRun
from ccbench.views.verdicts import limit_of

HOST_WORDS = ("NOT COVERED", "MEASURED", "PASS", "INCONCLUSIVE", "FAIL", "WRONG DATA")
"""Where several hold, the last."""
_WORD_OF_CODE: dict[int, str] = {Exit.WRONG_DATA: "WRONG DATA", Exit.INCONCLUSIVE: "INCONCLUSIVE"}
_WORD_OF_STATUS = {"wrong": "WRONG DATA", "inconclusive": "INCONCLUSIVE"}


@dataclass(frozen=True)
class HostVerdict:
    host: str
    word: str
    basis: str  # the checks that it rests on
    symptoms: tuple[str, ...] = ()  # why it was singled out; empty if it was not

    @property
    def is_blamed(self) -> bool:
        return bool(self.symptoms) and self.word != "INCONCLUSIVE"

    @property
    def gravity(self) -> tuple[int, bool]:
        return HOST_WORDS.index(self.word), bool(self.symptoms)


def faults_of(stored: StoredRun) -> list[Finding]:
    """The findings that fail a run, without those that only sum up others."""
    return [f for f in stored.findings if f.exit_code and f.topic not in (Topic.VERDICT, Topic.WITHOUT_BLAMED)]


def hosts_behind(finding: Finding, stored: StoredRun) -> set[str]:
    """Those that it blames, else those of its ranks. A check that ran again numbered its ranks anew."""
    if finding.hosts or not finding.ranks:
        return set(finding.hosts)
    ranks = stored.run.ranks
    if finding.stage.endswith(WITHOUT_BLAMED):
        first = (check for check in stored.verdicts if not check.check.endswith(WITHOUT_BLAMED))
        ranks = ranks_without(ranks, {host for check in first for host in named_by(check)})
    concerned = set(finding.ranks)
    return {info.host for info in ranks if info.rank in concerned}


def named_by(check: CheckRow) -> list[str]:
    return [host for host in check.hosts.split(",") if host]


def quoted(names: Iterable[str]) -> str:
    return some((f'"{name}"' for name in names), 3)


def host_verdicts(standing: Sequence[JudgedRun]) -> list[HostVerdict]:
    """The gravest first. A host that was in several of the runs has the gravest of its verdicts."""
    found: dict[str, HostVerdict] = {}
    for at, run in enumerate(standing):
        verdicts = _RunEvidence(run).verdicts()
        for verdict in _cleared_by_later(run, verdicts, standing[at + 1 :]):
            if verdict.host not in found or verdict.gravity >= found[verdict.host].gravity:
                found[verdict.host] = verdict
    return sorted(found.values(), key=lambda verdict: verdict.gravity, reverse=True)


def _cleared_by_later(run: JudgedRun, verdicts: list[HostVerdict], later: Sequence[JudgedRun]) -> list[HostVerdict]:
    """Where all the hosts but the blamed went on to pass the same checks together, that run speaks for them."""
    rest = {verdict.host for verdict in verdicts if not verdict.symptoms}
    if run.checks and len(rest) < len(verdicts) and run.standing.word == "FAIL":
        for other in later:
            if other.standing.word == "PASS" and other.has_checks_of(run) and rest == set(other.stored.hosts):
                return [verdict for verdict in verdicts if verdict.symptoms]
    return verdicts


class _RunEvidence:
    def __init__(self, run: JudgedRun) -> None:
        self._stored, self._standing = run.stored, run.standing
        self._faults = faults_of(run.stored)
        self._rows: dict[str, list[Measurement]] = defaultdict(list)
        for row in run.stored.measurements:
            self._rows[row.stage].append(row)

    def verdicts(self) -> list[HostVerdict]:
        singled_out = self._singled_out()
        others = [host for host in self._stored.hosts if host not in singled_out]
        return [*singled_out.values(), *(self._of_suite(others) if self._stored.verdicts else self._of_plain(others))]

    def _accusations(self) -> Iterator[tuple[str, str, str, str]]:
        """A host, its word, the check and the symptom."""
        told = set()
        for finding in self._faults:
            for host in finding.hosts:
                told |= {(host, finding.stage), *([(host, None)] if finding.ends_run else [])}
                yield host, _WORD_OF_CODE.get(finding.exit_code, "FAIL"), finding.stage, finding.text
        for check in (check for check in self._stored.verdicts if check.status != "ok"):
            shortfalls = self._shortfalls(check)
            for host in named_by(check):
                if told.isdisjoint({(host, check.check), (host, None)}):
                    symptom = f"{check.check}: {shortfalls.get(host, check.reason or check.status)}"
                    yield host, _WORD_OF_STATUS.get(check.status, "FAIL"), check.check, symptom

    def _singled_out(self) -> dict[str, HostVerdict]:
        by_host = defaultdict(list)
        for host, *accusation in self._accusations():
            by_host[host].append(accusation)
        verdicts = {}
        for host, own in by_host.items():
            words, checks, symptoms = zip(*own, strict=True)
            basis = joined("singled out", quoted(filter(None, checks)), by=" by ")
            verdicts[host] = HostVerdict(host, max(words, key=HOST_WORDS.index), basis, tuple(dict.fromkeys(symptoms)))
        return verdicts

    def _shortfalls(self, check: CheckRow) -> dict[str, str]:
        """For each host that missed the limit by itself, its worst figure."""
        if check.status != "slow" or not (limit := limit_of(check, self._stored.written_check(check.check))):
            return {}
        readings = filter(None, (missed(row, check) for row in self._rows[check.check] if len(row.host_names) == 1))
        return {
            one.row.host_names[0]: f"{limit.in_unit(one.measured)}, which misses {limit.key} by {-one.margin_pct:.1f}%"
            for one in sorted(readings, key=lambda one: -one.margin_pct)
        }

    def _of_plain(self, hosts: list[str]) -> Iterator[HostVerdict]:
        unjudged = "no suite judged the run"
        if self._standing.is_good:
            return (HostVerdict(host, "MEASURED", unjudged) for host in hosts)
        cleared = self._fine_apart("", {host for finding in self._faults for host in finding.hosts})
        return (
            HostVerdict(host, "MEASURED", f"no fault in the rows without the blamed hosts; {unjudged}")
            if host in cleared
            else self._not_cleared(host, "in rows that are not fine, or in too few")
            for host in hosts
        )

    def _not_cleared(self, host: str, why: str) -> HostVerdict:
        if not self._stored.complete:
            return HostVerdict(host, "INCONCLUSIVE", "not blamed, but the run is incomplete")
        if len(self._stored.hosts) == 1:
            return HostVerdict(host, self._standing.word, "it was the run's only host")
        return HostVerdict(host, "INCONCLUSIVE", f"not blamed, but {why}")

    def _of_suite(self, hosts: list[str]) -> Iterator[HostVerdict]:
        by_name = {check.check: check for check in self._stored.verdicts}
        checks = [check for check in self._stored.verdicts if not check.check.endswith(WITHOUT_BLAMED)]
        passed: dict[str, int] = defaultdict(int)
        open_: dict[str, list[str]] = defaultdict(list)
        for first in checks:
            check = by_name.get(first.check + WITHOUT_BLAMED, first)
            fine = self._covered(check) if check.status == "ok" else self._passed_apart(check)
            for host in hosts:
                if host in fine:
                    passed[host] += 1
                elif first.status != "ok":
                    open_[host].append(first.check)
        # A run can fail outside its checks, as when it breaks after the last.
        explained = self._stored.complete and all(finding.stage in by_name for finding in self._faults)
        explained &= self._standing.is_good or any(check.status != "ok" for check in checks)
        for host in hosts:
            if open_[host]:
                yield self._not_cleared(host, f"not shown to pass {quoted(open_[host])}")
            elif not explained:
                yield self._not_cleared(host, "the run failed outside its checks")
            elif not passed[host]:
                yield HostVerdict(host, "NOT COVERED", "left out of every check")
            else:
                yield HostVerdict(host, "PASS", self._basis_of_pass(passed[host], len(checks)))

    def _basis_of_pass(self, passed: int, checks: int) -> str:
        if passed < checks:
            return f"passed {passed} of {checks} checks; left out of the others"
        basis = f"passed all {checks} checks" if checks > 1 else "passed the one check"
        return basis if self._standing.is_good else f"{basis}, in the rows without the blamed hosts"

    def _covered(self, check: CheckRow) -> set[str]:
        rows = [row for row in self._rows[check.check] if row.status != "unsupported"]
        if named := {host for row in rows for host in row.host_names}:
            return named
        # Rows that name no host are the whole job's, unless the check chose some ranks.
        return set() if "group" in self._stored.written_check(check.check) else set(self._stored.hosts)

    def _passed_apart(self, check: CheckRow) -> set[str]:
        """The hosts that passed a check which failed elsewhere. In any doubt there are none."""
        causes, rows = set(check.causes.split("+")), self._rows[check.check]
        if not check.causes and any(finding.stage == check.check for finding in self._faults):
            causes = {Ground.ROWS}  # its benchmark's findings say what is wrong
        if check.status not in ("slow", "failed") or not causes <= {Ground.LIMIT, Ground.ROWS} or not rows:
            return set()
        benchmark, written = benchmark_of(type(rows[0])), self._stored.written_check(check.check)
        limits = [limit for key, limit in benchmark.limits.items() if key in written or key == check.limit]
        if Ground.LIMIT in causes and not (limits and check.hosts):
            return set()

        def in_doubt(row: Measurement) -> bool:
            """The judge names the host of a row that misses a limit only if it has one, and its median missed."""
            unmeasured = any(limit.read and limit.value_of(row) is None for limit in limits)
            return len(row.host_names) > 1 or unmeasured or bool(row.slow_group or missed(row, check))

        doubted = {host for row in rows if limits and in_doubt(row) for host in row.host_names}
        return self._fine_apart(check.check, set(named_by(check))) - doubted

    def _fine_apart(self, stage: str, blamed: set[str]) -> set[str]:
        """The hosts that have rows without the blamed ones, all of them fine, and that no finding casts doubt on."""
        rows = self._rows[stage]
        weights = benchmark_of(type(rows[0])).weights if rows and stage else {}
        doubted = set(blamed)
        for finding in self._stored.findings:
            if finding.stage == stage and (finding in self._faults or finding.topic in weights):
                if not (named := hosts_behind(finding, self._stored)):
                    return set()
                doubted.update(named)
        apart = [row for row in rows if blamed.isdisjoint(row.host_names)]
        bad = [row for row in apart if not _is_sound(row)]
        if not self._stored.complete or not all(row.host_names for row in bad):
            return set()
        doubted.update(host for row in bad for host in row.host_names)
        return {host for row in apart for host in row.host_names} - doubted


def _is_sound(row: Measurement) -> bool:
    if not benchmark_of(type(row)).needs_backend:  # it reads hosts and has no figure
        return row.status in FINE
    return row.status == "ok" and bool(row.figure) and not row.is_wrong and not row.shared_device


def alike(verdicts: Sequence[HostVerdict]) -> list[tuple[HostVerdict, list[str]]]:
    """The hosts that share a verdict and its basis."""
    groups = defaultdict(list)
    for verdict in verdicts:
        groups[replace(verdict, host="", symptoms=())].append(verdict.host)
    return list(groups.items())
