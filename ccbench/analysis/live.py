"""Judges a suite as its records arrive, so that each verdict is out before the next check can hang."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ccbench.analysis import accept
from ccbench.analysis.conditions import Objection
from ccbench.analysis.evidence import parts_of
from ccbench.analysis.series import KINDS
from ccbench.config.suite import Check, Suite
from ccbench.errors import Exit
from ccbench.results.records import CheckRow, Finding, Row, Run, SweepRow
from ccbench.results.stored import FINISHED, VERDICT, StoredRun


class SuiteJudge:
    def __init__(self, suite: Suite) -> None:
        self.run = Run(run_id="", command="accept")
        self.verdicts: list[CheckRow] = []
        self._suite = suite
        self._rows: list[Row] = []
        self._passes: dict[tuple[Any, ...], list[SweepRow]] = defaultdict(list)
        self._findings: list[Finding] = []

    def see(self, record: Run | Row | Finding) -> Iterator[CheckRow]:
        if isinstance(record, Run):
            self.run = record
        elif isinstance(record, SweepRow) and record.cycle:
            key = record.test, record.group, record.dtype, record.op, record.placement, record.size_bytes
            self._passes[key] = _deciding([*self._passes[key], record])
        elif isinstance(record, Row) and type(record) in KINDS:
            self._rows.append(record)
        elif isinstance(record, Finding):
            self._findings.append(record)
            if record.topic == FINISHED:
                yield self._close(self._suite.checks[len(self.verdicts)])

    def conclude(self, failure: Finding | None) -> Iterator[CheckRow | Finding]:
        cause = failure.text.splitlines()[0] if failure else "the run ended"
        hosts = failure.hosts if failure else ()
        unjudged = self._suite.checks[len(self.verdicts) :]
        for check in unjudged[:1]:
            yield self._close(check, Objection("failed", cause, hosts))
        for check in unjudged[1:]:
            self.verdicts.append(CheckRow(check=check.name, status="missing", reason="the run ended before it"))
            yield self.verdicts[-1]
        if failure and not unjudged:
            self.verdicts.append(CheckRow(check=accept.COMPLETE, status="failed", reason=cause, hosts=",".join(hosts)))
            yield self.verdicts[-1]
        if failed := sum(row.status != "ok" for row in self.verdicts):
            text = f"{failed} of {len(self.verdicts)} checks failed"
            yield Finding(topic=VERDICT, text=text, hosts=accept.singled_out(self.verdicts), exit_code=Exit.VERDICT)

    def _close(self, check: Check, *besides: Objection) -> CheckRow:
        rows = (*self._rows, *(row for passes in self._passes.values() for row in passes))
        stored = StoredRun(run=self.run, rows=rows, findings=tuple(self._findings))
        own = [replace(part, lacks="") for part in parts_of(stored) if part.stage == check.name]
        evidence = accept.gather(check, [own])
        evidence.parts |= dict.fromkeys(own)  # its findings count even where it has no rows
        if besides or (not rows and any(finding.exit_code for finding in self._findings)):
            evidence.gaps.clear()  # they would only repeat the cause
        self.verdicts.append(accept.verdict(self._suite, check, evidence, besides))
        self._rows, self._findings = [], []
        self._passes.clear()
        return self.verdicts[-1]


def _deciding(passes: list[SweepRow]) -> list[SweepRow]:
    """Those of a soak's passes that can decide a verdict, so that memory stays flat."""
    kept = [
        max(passes, key=lambda row: row.time_us or 0),
        max(passes, key=lambda row: row.p99_us or 0),
        *{row.status: row for row in reversed(passes)}.values(),
        passes[-1],
    ]
    return list({id(row): row for row in kept}.values())
