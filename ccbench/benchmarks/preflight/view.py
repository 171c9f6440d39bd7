"""The terminal's view of `ccbench preflight`: a line for each step, and the verdict."""

from ccbench.benchmarks.preflight.plan import PreflightPlan
from ccbench.benchmarks.preflight.row import STEPS, PreflightRow
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import printable
from ccbench.results.outcome import coverage
from ccbench.results.records import Record, Run
from ccbench.views.terminal import Terminal, show

_STEP_WIDTH = max(map(len, STEPS))


class PreflightView(Terminal[PreflightRow]):
    def __init__(self, plan: PreflightPlan) -> None:
        super().__init__(PreflightRow)
        self._budget_s = plan.verdict_within_s

    def __call__(self, record: Record) -> None:
        topic = record.topic if isinstance(record, Finding) else ""
        if isinstance(record, Run):  # a short header, since this is printed at the start of every job
            self.run = record
            where = f"{record.backend} on {record.device}; {coverage(record)}"
            lines = [f"ccbench preflight: {where}; budget {self._budget_s:g} s", *record.notes]
            show(*(f"# {printable(line)}" for line in lines))
        elif isinstance(record, Finding) and topic == Topic.NOTE:
            show(f"# {printable(record.text)}")
        elif topic != Topic.ABANDONED:  # the steps and the verdict already say that the budget ended
            super().__call__(record)

    def show(self, row: PreflightRow) -> None:
        took = "" if row.took_s is None else f"{row.took_s:.1f} s"
        show(f"{row.step:<{_STEP_WIDTH}}  {took:>6}  {row.status:<6}  {printable(row.result)}")
