"""The terminal's view of `ccbench fabric`: the leaves, a line for each switch and direction, and the verdict."""

from collections import defaultdict

from ccbench.benchmarks.fabric.plan import FabricPlan
from ccbench.benchmarks.fabric.row import SEND, FabricRow
from ccbench.core.text import figure, printable, some
from ccbench.results.records import Outcome, Run
from ccbench.views.grid import plain_table
from ccbench.views.terminal import Terminal


class FabricTable(Terminal[FabricRow]):
    def __init__(self, plan: FabricPlan) -> None:
        super().__init__(FabricRow)
        self._rows: list[FabricRow] = []

    def begin(self, run: Run) -> None:
        """There is no progress bar, since the rounds depend on what is found."""

    def show(self, row: FabricRow) -> None:
        self._rows.append(row)

    def end(self, outcome: Outcome) -> None:
        leaves = defaultdict(list)
        for row in (row for row in self._rows if row.test == SEND and not row.rail):
            leaves["/".join(row.path)].append(row.hosts)
        for leaf, hosts in leaves.items() if len(leaves) > 1 else ():
            print(printable(f"# {leaf or 'on no known leaf'}: {some(hosts, 16)}"))
        has_rails = any(row.rail for row in self._rows)
        lines = [
            [
                row.test + (f" rail {row.rail}" if has_rails else ""),
                printable(row.hosts if row.is_of_host else row.switch) or "-",
                str(row.nhosts),
                figure(row.GBps),
                figure(row.expected_GBps),
                f"{row.ratio:.2f}" if row.ratio else "-",
                row.status,
            ]
            for row in self._rows
            if not row.is_of_host or row.status != "ok"
        ]
        if lines:
            print(plain_table(lines, ["test", "switch", "nhosts", "GBps", "expected_GBps", "ratio", "status"]))
        super().end(outcome)
