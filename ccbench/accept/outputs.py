"""The settings of `ccbench accept`, and its view."""

from dataclasses import dataclass

from ccbench.accept.suite import Suite
from ccbench.core.errors import Exit, Finding, Topic
from ccbench.core.text import counted, printable
from ccbench.hardware.path import PATH
from ccbench.results.outcome import EXIT_WORDS, coverage_and_culprit
from ccbench.results.records import CheckRow, HostVerdict, Outcome, Record, Run
from ccbench.results.stored import flat_check
from ccbench.settings.resolve import setting
from ccbench.verdict.checks import blamed_by, tally
from ccbench.views.findings import CPU_TOPICS, exclude_lines, finding_lines, last_lines
from ccbench.views.terminal import header, show
from ccbench.views.verdicts import check_lines

_REMARKS = (Topic.NOTE, Topic.PROGRESS, Topic.LOAD, Topic.WITHOUT_BLAMED, PATH)


@dataclass(frozen=True)
class AcceptSettings:
    junit: str | None = setting(None, str, "Write the verdicts as JUnit XML.", metavar="FILE", per_rank=True)
    exclude_file: str | None = setting(
        None,
        str,
        "Write the hosts that were blamed, one a line. A run that broke never leaves it empty.",
        metavar="FILE",
        per_rank=True,
    )


class SuiteView:
    """Shows each check's verdict as soon as it is known. The rows that a check measures are not shown."""

    def __init__(self, suite: Suite, run: Run | None = None) -> None:
        self._suite, self._run = suite, run or Run(run_id="", command="")
        self._written = {check.name: flat_check(check.record) for check in suite.checks}
        self._name_width = min(40, max(len(check.name) for check in suite.checks))
        self._verdicts: list[CheckRow] = []
        self._blamed: list[str] = []
        self._said: set[str] = set()
        self._cpu_remarks: list[Finding] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            self._run = record
            suite = f"# suite {self._suite.name}: {counted(len(self._suite.checks), 'check')}"
            show(header(record), printable(suite))
        elif isinstance(record, CheckRow):
            blamed = () if record.rerun_of else blamed_by(self._verdicts)
            self._verdicts.append(record)
            for remark in (finding for finding in record.findings if not finding.exit_code):
                self._say_once(remark.text)
            written = self._written.get(record.rerun_of or record.check, {})
            show(*check_lines(record, written, self._name_width, blamed))
        elif isinstance(record, Finding):
            self._remark(record)
        elif isinstance(record, HostVerdict) and record.status == "blamed":
            self._blamed.append(record.host)
        elif isinstance(record, Outcome):
            self._end(record)

    def _remark(self, finding: Finding) -> None:
        """A finding that fails a check is shown with that check."""
        if finding.topic in CPU_TOPICS:
            self._cpu_remarks.append(finding)
        elif finding.topic in _REMARKS and not finding.exit_code:
            self._say_once(finding.text)

    def _say_once(self, remark: str) -> None:
        """Several checks may have the same remark."""
        if remark not in self._said:
            self._said.add(remark)
            show(printable(f"# {remark}"))

    def _end(self, outcome: Outcome) -> None:
        # A busy CPU matters only where it may explain a check that was slow. One remark on each cause will do.
        slow_checks = {row.check for row in self._verdicts if row.status in ("slow", "inconclusive")}
        remarks = {finding.topic: finding for finding in self._cpu_remarks if finding.stage in slow_checks}
        show(*finding_lines(list(remarks.values()), outcome), *exclude_lines(self._blamed))
        verdict = EXIT_WORDS[Exit(outcome.exit_code)] if outcome.exit_code else "PASS"
        first = [row for row in self._verdicts if not row.rerun_of]
        passed = f"{sum(row.status == 'ok' for row in first)} of {len(first)} checks passed"
        failed = tally(first) if outcome.complete else ""  # a check that never ran has not failed
        counts = f"{failed or passed}; {coverage_and_culprit(self._run, outcome)}"
        counts = f"no verdict: {counts}" if outcome.interrupted else counts
        show(*last_lines(verdict, counts, f"held to suite {self._suite.name}", outcome.exit_code))
