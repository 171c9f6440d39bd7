"""The terminal's view of `ccbench fabric`: the leaves, a line for each switch and direction, and the verdict."""

from collections import defaultdict
from collections.abc import Sequence

from ccbench.benchmarks.fabric.plan import FabricPlan
from ccbench.benchmarks.fabric.row import ALL_REDUCE, BUSY_ALL_REDUCE, BUSY_LATENCY, INCAST, SEND, FabricRow
from ccbench.core.text import figure, printable, some
from ccbench.results.records import Outcome, Run
from ccbench.views.grid import narrowed_table
from ccbench.views.terminal import Terminal, show

_NOT_JUDGED = (INCAST, BUSY_ALL_REDUCE, ALL_REDUCE)


class FabricTable(Terminal[FabricRow]):
    def __init__(self, plan: FabricPlan) -> None:
        super().__init__(FabricRow)
        self._rows: list[FabricRow] = []

    def begin(self, run: Run) -> None:
        """There is no progress bar, since the rounds depend on what is found."""

    def show(self, row: FabricRow) -> None:
        self._rows.append(row)

    def end(self, outcome: Outcome) -> None:
        show(*_leaf_lines(self._rows))
        # A healthy host's rows are left out, and the congested latency has a remark of its own.
        if shown := [
            row for row in self._rows if row.test != BUSY_LATENCY and (not row.is_of_host or row.status != "ok")
        ]:
            show("", _table(shown), "")
        super().end(outcome)


def _leaf_lines(rows: Sequence[FabricRow]) -> list[str]:
    leaves = defaultdict(list)
    for row in rows:
        if row.test == SEND and row.rail == 0:
            leaves["/".join(row.path) or "on no known leaf"].append(row.hosts)
    if len(leaves) < 2:
        return []
    return [printable(f"# {leaf}: {some(hosts, 16)}") for leaf, hosts in leaves.items()]


def _table(rows: Sequence[FabricRow]) -> str:
    columns: dict[str, list[object]] = {
        "test": [row.test for row in rows],
        "switch": [(row.hosts if row.is_of_host else row.switch) or "-" for row in rows],
        "rail": [row.rail for row in rows],
        "hosts": [row.nhosts for row in rows],
        "GB/s": [figure(row.GBps) for row in rows],
        "expected": [figure(row.expected_GBps) for row in rows],
        "ratio": [f"{row.ratio:.2f}" if row.ratio else "-" for row in rows],
        "status": ["-" if row.test in _NOT_JUDGED else row.status for row in rows],
    }
    if not any(columns["rail"]):
        del columns["rail"]
    return narrowed_table(columns, ("hosts", "expected", "GB/s"), left=2)
