"""The terminal's view of `ccbench preflight`: a line for each step, and the verdict."""

from ccbench.benchmarks.preflight.plan import PreflightPlan
from ccbench.benchmarks.preflight.row import STEPS, PreflightRow
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import printable
from ccbench.results.outcome import coverage
from ccbench.results.records import Record, Run
from ccbench.views.terminal import Terminal


class PreflightView(Terminal[PreflightRow]):
    def __init__(self, plan: PreflightPlan) -> None:
        super().__init__(PreflightRow)
        self._budget_s = plan.verdict_within_s

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            where = f"{record.backend} on {record.device}; {coverage(record)}"
            for line in (f"ccbench preflight: {where}; budget {self._budget_s:g} s", *record.notes):
                print(f"# {printable(line)}")
        elif isinstance(record, Finding) and record.topic in (Topic.NOTE, Topic.ABANDONED):
            print(f"# {printable(record.text)}")
        else:
            super().__call__(record)

    def show(self, row: PreflightRow) -> None:
        took = "" if row.took_s is None else f"{row.took_s:.1f} s"
        print(f"{row.step:<{max(map(len, STEPS))}}  {took:>6}  {row.status:<6}  {printable(row.result)}")
