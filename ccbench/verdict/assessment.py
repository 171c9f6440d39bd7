"""What the judge found. The terminal, exit code, exclude file, JUnit, Prometheus and the page only render it."""

import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from ccbench.core.errors import GRAVEST_FIRST, LETS_JOB_START, Exit, Finding, Topic, gravest
from ccbench.core.statement import Statement
from ccbench.core.text import joined, some
from ccbench.results.records import HostVerdict, Measurement, Status

LATENCY = "latency"  # the prefix of the names in `Assessment.levels` that are latencies, and not bandwidths
INCOMPLETE = "incomplete"  # the topic of a run that did not reach its end
GRAVITY: tuple[Status, ...] = ("wrong", "missing", "unsupported", "failed", "slow", "unchecked", "inconclusive", "ok")
_CODES: dict[str, Exit] = {"ok": Exit.OK, "wrong": Exit.WRONG_DATA, "inconclusive": Exit.INCONCLUSIVE}
FAULT_WORDS = {
    Exit.WRONG_DATA: "WRONG DATA",
    Exit.BROKE: "INCOMPLETE",
    Exit.USAGE: "INCOMPLETE",
    Exit.VERDICT: "FAIL",
    Exit.INCONCLUSIVE: "INCONCLUSIVE",
}


@dataclass(frozen=True)
class Criteria:
    """What rows are held to. The default is for a plain run, and for rows that store their own limits."""

    limits: Mapping[str, float] = field(default_factory=dict)  # a check's, such as min_busbw
    settings: Mapping[str, Any] = field(default_factory=dict)  # the benchmark's own, such as a scan's tolerance
    is_check: bool = False  # it is a suite's check, so every row must be measured and checked
    allows_unsupported: bool = False  # rows may be unsupported, if some are not and all hosts lack the same
    written: Mapping[str, Any] = field(default_factory=dict)  # the check or the flags as the user wrote them


@dataclass(frozen=True)
class Symptom:
    """A reason not to pass; or, with the status `ok`, a remark. `Statement` describes its three parts of text."""

    status: Status
    topic: str
    seen: str
    blamed: tuple[str, ...] = ()
    suspects: tuple[str, ...] | None = None  # the other hosts that it casts doubt on; None for all
    ranks: tuple[int, ...] = ()
    stage: str = ""
    code: Exit | None = None  # overrides the status's exit code, as for a run that broke
    of_library: bool = False  # it follows an implementation or its input, and so casts doubt on no host
    evidence: str = ""
    advice: str = ""  # empty for the usual advice on its topic, in verdict/advice.py

    @property
    def statement(self) -> Statement:
        return Statement(self.seen, self.evidence, self.advice)

    @property
    def text(self) -> str:
        return self.statement.sentence

    @property
    def exit_code(self) -> Exit:
        return _CODES.get(self.status, Exit.VERDICT) if self.code is None else self.code

    @classmethod
    def saying(cls, status: Status, topic: str, said: Statement, **about: Any) -> "Symptom":
        return cls(status, topic, said.seen, evidence=said.evidence, advice=said.advice, **about)

    @classmethod
    def of(cls, finding: Finding) -> "Symptom":
        """From a stored finding about something that no row shows, such as a file that could not be written."""
        code = Exit(finding.exit_code)
        status: Status = next((status for status in GRAVITY if _CODES.get(status) == code), "failed")
        about = {"blamed": finding.hosts, "ranks": finding.ranks, "stage": finding.stage, "code": code}
        return cls.saying(status, finding.topic, finding.statement, **about)

    def finding(self) -> Finding:
        return Finding.of(
            self.topic,
            self.statement,
            hosts=self.blamed,
            ranks=self.ranks,
            stage=self.stage,
            exit_code=int(self.exit_code),
            from_rows=self.code is None,
        )


def remark(topic: str, text: str) -> Symptom:
    return Symptom("ok", topic, text)


class Margin(NamedTuple):
    """One row against one limit."""

    limit: str
    measured: float
    required: float
    unit: str
    row: Measurement
    blame_above: float = -math.inf  # for a limit relative to equals: the most that noise could explain

    @property
    def stands_out(self) -> bool:
        """Noise cannot explain it. That always holds under an absolute limit."""
        return self.measured > self.blame_above

    @property
    def margin_pct(self) -> float:
        """Positive where the limit is met, and negative where it is missed."""
        ahead = self.measured - self.required
        return 100 * (ahead if self.limit.startswith("min") else -ahead) / self.required


class BestLevel(NamedTuple):
    """The best level among equals that were held only to each other. Both fields are costs, as in `noise`.

    It is kept so that another run can show that all of these equals were slow.
    """

    cost: float
    slow_above: float  # a figure with a higher cost than this is slow beside this level

    def is_slow_beside(self, other: "BestLevel") -> bool:
        return self.cost > other.slow_above


@dataclass(frozen=True, kw_only=True)
class Assessment:
    symptoms: Sequence[Symptom] = ()
    hosts: Sequence[str] = ()  # the hosts that were measured
    untested: Sequence[str] = ()  # the hosts that were in the job, and were not measured
    held_to: str = ""  # what it takes to pass, in words. Empty where only the data is judged: that is never a PASS
    margins: Sequence[Margin] = ()
    rows: Sequence[Measurement] = ()  # with the statuses that they have under these criteria
    # What the run demanded of its hosts, such as each row and limit; a larger amount is stricter. Only a later run
    # that asks at least as much replaces it.
    asked: Mapping[Hashable, float] = field(default_factory=dict)
    levels: Mapping[str, BestLevel] = field(default_factory=dict)  # for each class of equals
    ranks: int = 0  # the most that took part in one measurement
    headline: str = ""  # where the gravest fault does not sum up the others
    all_clear: str = ""  # what to say where there is no fault

    @cached_property
    def faults(self) -> list[Symptom]:
        """The gravest first."""
        faults = (symptom for symptom in self.symptoms if symptom.exit_code)
        return sorted(faults, key=lambda fault: (GRAVEST_FIRST.index(fault.exit_code), GRAVITY.index(fault.status)))

    @property
    def exit_code(self) -> Exit:
        return gravest(*(fault.exit_code for fault in self.faults))

    @property
    def stops_job(self) -> bool:
        """FAIL, wrong data or a broken run. A job may start after INCONCLUSIVE."""
        return self.exit_code not in LETS_JOB_START

    @property
    def drop_in_exit_code(self) -> Exit:
        """A reference tool fails on wrong data and on what it could not do, and judges nothing else."""
        return gravest(*(f.exit_code for f in self.faults if f.status == "wrong" or f.code is not None))

    @property
    def is_finished(self) -> bool:
        """If not, some host may be bad though none is blamed."""
        return not any(fault.topic in (INCOMPLETE, Topic.DEVICE) or fault.code == Exit.BROKE for fault in self.faults)

    @property
    def status(self) -> Status:
        return min((fault.status for fault in self.faults), key=GRAVITY.index, default="ok")

    @property
    def word(self) -> str:
        if self.faults:
            return FAULT_WORDS[self.faults[0].exit_code]
        return "PASS" if self.held_to else "MEASURED"

    @property
    def text(self) -> str:
        if self.faults:
            return self.headline or self.faults[0].text
        return self.all_clear or self.held_to

    @property
    def findings(self) -> list[Finding]:
        return [symptom.finding() for symptom in self.symptoms]

    @cached_property
    def blamed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(host for fault in self.faults for host in fault.blamed if host))

    def doubted_by(self, fault: Symptom) -> Sequence[str]:
        """A symptom that points nowhere casts doubt on every host."""
        if fault.of_library:
            return ()
        if fault.suspects is None or not (fault.suspects or fault.blamed):
            return [*self.hosts, *self.untested]
        return fault.suspects

    @cached_property
    def host_verdicts(self) -> list[HostVerdict]:
        """The blamed first, then the suspects."""
        found: dict[str, HostVerdict] = {}
        for fault in self.faults:
            for host in filter(None, fault.blamed):
                found.setdefault(host, HostVerdict(host=host, status="blamed", reason=_reason(fault)))
        untested = set(self.untested)
        for fault in self.faults:
            for host in self.doubted_by(fault):
                if host not in found and host not in untested:
                    found[host] = HostVerdict(host=host, status="suspect", reason=_reason(fault))
        for host in self.untested:
            found.setdefault(host, HostVerdict(host=host, status="untested", reason="nothing was measured on it"))
        passed = self.held_to or "no fault; its speed was not judged"
        for host in self.hosts:
            found.setdefault(host, HostVerdict(host=host, status="pass", reason=passed))
        return list(found.values())

    def with_symptoms(self, more: Iterable[Symptom]) -> "Assessment":
        return replace(self, symptoms=[*self.symptoms, *more])

    def for_hosts(self, hosts: Collection[str]) -> "Assessment":
        """Keeps what concerns these hosts, as later runs have replaced it for the others. Wrong data always stays."""
        kept = []
        for symptom in self.symptoms:
            blamed = tuple(host for host in symptom.blamed if host in hosts)
            suspects = tuple(host for host in self.doubted_by(symptom) if host in hosts)
            if not symptom.exit_code or symptom.status == "wrong" or symptom.of_library:
                kept.append(symptom)
            elif blamed or (suspects and not symptom.blamed):
                kept.append(replace(symptom, blamed=blamed, suspects=suspects))
            elif suspects:  # the host that it blamed is fine again, and nothing has been shown of these
                kept.append(replace(symptom, status="inconclusive", code=None, blamed=(), suspects=suspects))
        own_hosts = [host for host in self.hosts if host in hosts]
        untested = [host for host in self.untested if host in hosts]
        margins = [margin for margin in self.margins if all(host in hosts for host in margin.row.host_names)]
        return replace(self, symptoms=kept, hosts=own_hosts, untested=untested, margins=margins)


def _reason(fault: Symptom) -> str:
    return joined(fault.stage, fault.text, by=": ")


def best_levels(parts: Sequence[Assessment]) -> dict[str, BestLevel]:
    best: dict[str, BestLevel] = {}
    for part in parts:
        for name, level in part.levels.items():
            best[name] = min(level, best.get(name, level))
    return best


def held_to_each_other(parts: Sequence[Assessment]) -> Iterator[Assessment]:
    """Compares runs that all count with each other.

    A rack whose hosts all reach 17 GB/s passes by itself. Beside a rack that reaches 48, it is INCONCLUSIVE.
    """
    best = best_levels(parts)
    for part in parts:
        behind = [
            level.cost - best[name].cost for name, level in part.levels.items() if level.is_slow_beside(best[name])
        ]
        if behind and not part.faults:
            symptom = Symptom(
                "inconclusive",
                "inconclusive",
                f"{some(part.hosts) or 'its hosts'} agree with each other, but are slower than others",
                evidence=f"they take {math.exp(max(behind)):.3g} times as long as another run's hosts",
                advice="measure them together; if they are meant to differ, judge them apart",
            )
            yield part.with_symptoms([symptom])
        else:
            yield part


def combined(parts: Sequence[Assessment]) -> Assessment:
    """One assessment for several runs that all count. A symptom casts doubt only on the hosts of its own run."""
    symptoms = [
        replace(symptom, suspects=tuple(part.doubted_by(symptom))) if symptom.exit_code else symptom
        for part in parts
        for symptom in part.symptoms
    ]
    hosts = dict.fromkeys(host for part in parts for host in part.hosts)
    standards = dict.fromkeys(part.held_to for part in parts)  # one part that was held to nothing keeps all from PASS
    return Assessment(
        symptoms=list(dict.fromkeys(symptoms)),
        hosts=list(hosts),
        untested=list(dict.fromkeys(host for part in parts for host in part.untested if host not in hosts)),
        held_to=joined(*standards, by="; ") if all(standards) else "",
        margins=[margin for part in parts for margin in part.margins],
        rows=[row for part in parts for row in part.rows],
        asked={key: amount for part in parts for key, amount in part.asked.items()},
        levels=best_levels(parts),
        ranks=max((part.ranks for part in parts), default=0),
    )
