"""The terminal's view of `ccbench verify`: each failure as it is found, then a line for each test, and the numerics."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ccbench.benchmarks.verify.plan import VerifyPlan
from ccbench.benchmarks.verify.row import VerifyRow, yes_or_no
from ccbench.core.dtypes import DTYPES
from ccbench.core.errors import Finding, Topic
from ccbench.core.text import counted, printable
from ccbench.core.units import format_memory
from ccbench.results.records import Outcome, Record, Run
from ccbench.views.grid import Grid, as_text
from ccbench.views.terminal import Terminal, show


def tests_grid(rows: Sequence[VerifyRow]) -> Grid:
    by_test: dict[tuple[str, str], list[VerifyRow]] = defaultdict(list)
    for row in rows:
        if row.cases:
            by_test[row.impl, row.test].append(row)
    lines, flagged = [], set()
    for place, ((impl, test), own) in enumerate(by_test.items()):
        dtypes, ops = {row.dtype for row in own if row.dtype}, {row.op for row in own if row.op}
        wrong, crashed = sum(row.wrong or 0 for row in own), sum(row.crashed or 0 for row in own)
        counts = [len(dtypes) or "", len(ops) or "", sum(row.cases for row in own), wrong, crashed or ""]
        largest = max(row.largest_bytes or 0 for row in own)
        lines.append([impl, test, *map(str, counts), format_memory(largest) if largest else ""])
        if wrong or crashed:
            flagged.add(place)
    headers = ["impl", "test", "dtypes", "ops", "cases", "wrong", "no result", "largest"]
    return Grid("Cases", headers, lines, flagged=frozenset(flagged)).trimmed()


def numerics_grids(rows: Sequence[VerifyRow]) -> Iterator[Grid]:
    """A table for each implementation's sums. Only a run without sums shows avg and prod. The files have every row."""
    rounded = [row for row in rows if row.op in ("sum", "avg", "prod") and DTYPES[row.dtype].floating and row.cases]
    sums = [row for row in rounded if row.op == "sum"]
    lines = defaultdict(list)
    for row in sums or rounded:
        if row.max_rel_error is not None:
            answers = yes_or_no(row.repeatable), yes_or_no(row.size_dependent)
            lines[row.impl, row.op].append([row.test, row.dtype, *answers, f"{row.max_rel_error:.1e}"])
    headers = ["test", "dtype", "repeatable", "size dependent", "max rel. error"]
    for (impl, op), own in lines.items():
        yield Grid(f"Numerics of {op} in {impl}", headers, own)


class VerifyView(Terminal[VerifyRow]):
    def __init__(self, plan: VerifyPlan) -> None:
        super().__init__(VerifyRow)
        self._plan = plan
        self._rows: list[VerifyRow] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, Finding) and record.topic == Topic.PROGRESS:
            show(f"# {printable(record.text)}")
        elif not isinstance(record, Finding) or record.topic != Topic.ABANDONED:  # a crash is told by its row
            super().__call__(record)

    def begin(self, run: Run) -> None:
        options = self._plan.options
        if options.case:  # in full, since a key that is left out may not mean what the user thinks
            show(*(f"# case: {case}" for case in self._plan.cases))
            return
        cases = counted(options.cases, "case") if options.cases else "cases"
        for_how_long = f" for {options.budget:g} s" if math.isfinite(self._plan.budget_s) else ""
        show(f"# drawing {cases} from seed {options.seed}{for_how_long}")

    def show(self, row: VerifyRow) -> None:
        self._rows.append(row)

    def end(self, outcome: Outcome) -> None:
        cases = tests_grid(self._rows).narrowed("ops", "dtypes", "largest")
        for grid in (cases, *numerics_grids(self._rows)):
            if grid.rows:
                show("", as_text(grid))
        show("")
        super().end(outcome)
