"""The terminal's view of `ccbench verify`: each failure as it is found, then a line for each test, and the numerics."""

from collections import defaultdict
from collections.abc import Sequence

from ccbench.benchmarks.verify.plan import VerifyPlan
from ccbench.benchmarks.verify.result import FAILURES
from ccbench.benchmarks.verify.row import VerifyRow, yes_or_no
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import joined, printable
from ccbench.core.units import format_memory
from ccbench.core.width import folded_command
from ccbench.results.records import Outcome, Record, Run
from ccbench.views.findings import finding_lines, outcome_lines
from ccbench.views.grid import Grid, as_text
from ccbench.views.terminal import Terminal, show


def tests_grid(rows: Sequence[VerifyRow]) -> Grid:
    by_test: dict[tuple[str, str], list[VerifyRow]] = defaultdict(list)
    for row in rows:
        if row.cases:
            by_test[row.impl, row.test].append(row)
    lines, flagged = [], set()
    for place, ((impl, test), own) in enumerate(by_test.items()):
        kinds = [str(len({getattr(row, name) for row in own} - {""}) or "") for name in ("dtype", "op")]
        cases, wrong, crashed = (sum(getattr(row, name) or 0 for row in own) for name in ("cases", "wrong", "crashed"))
        largest = max(row.largest_bytes or 0 for row in own)
        figures = [str(cases), str(wrong), str(crashed or ""), format_memory(largest) if largest else ""]
        lines.append([impl, test, *kinds, *figures])
        flagged |= {place} if wrong or crashed else set()
    headers = ["impl", "test", "dtypes", "ops", "cases", "wrong", "no result", "largest"]
    return Grid("Cases", headers, lines, flagged=frozenset(flagged)).trimmed()


def numerics_grid(rows: Sequence[VerifyRow]) -> Grid:
    """Of sums, or of whichever op was asked for in their place. The files have every row."""
    rounded = [row for row in rows if row.op in ("sum", "avg", "prod") and DTYPES[row.dtype].floating and row.cases]
    lines = []
    for row in [row for row in rounded if row.op == "sum"] or rounded:
        if row.max_rel_error is not None:
            answers = map(yes_or_no, (row.repeatable, row.size_dependent))
            lines.append([row.impl, row.test, row.dtype, row.op, *answers, f"{row.max_rel_error:.1e}"])
    return Grid("Numerics", ["impl", "test", "dtype", "op", "repeatable", "size dependent", "max rel. error"], lines)


class VerifyView(Terminal[VerifyRow]):
    def __init__(self, plan: VerifyPlan) -> None:
        super().__init__(VerifyRow)
        self._plan = plan
        self._rows: list[VerifyRow] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, Finding) and record.topic == Topic.PROGRESS:
            print(f"# {printable(record.text)}", flush=True)
        elif not isinstance(record, Finding) or record.topic != Topic.ABANDONED:  # its row says so
            super().__call__(record)

    def begin(self, run: Run) -> None:
        options = self._plan.options
        if not options.case:
            for_long = f"for {options.budget:g} s" if self._plan.budget_s == options.budget else ""
            drawing = joined(
                "drawing", str(options.cases or ""), "cases from seed", str(options.seed), for_long, by=" "
            )
            print(f"# {drawing}", flush=True)

    def show(self, row: VerifyRow) -> None:
        self._rows.append(row)

    def end(self, outcome: Outcome) -> None:
        for grid in (tests_grid(self._rows), numerics_grid(self._rows)):
            if grid.rows:
                print(f"\n{as_text(grid)}")
        print()
        show(*finding_lines([finding for finding in self.findings if finding.topic not in FAILURES], outcome))
        for finding in self.findings:
            if finding.topic in FAILURES:
                words, _, command = printable(finding.text).rpartition(" Reproduce: ")
                show("", words)
                print(folded_command(command, "  "), end="\n\n")
        show(*outcome_lines(outcome))
