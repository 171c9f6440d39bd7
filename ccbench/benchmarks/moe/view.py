"""The terminal's view of `ccbench moe`: one table, with a line for each phase."""

from collections.abc import Sequence

from ccbench.benchmarks.moe.plan import MoePlan
from ccbench.benchmarks.moe.row import MoeRow
from ccbench.core.text import figure, printable
from ccbench.settings.implementations import names_of
from ccbench.views.terminal import Terminal

_FIGURES = ("time_us", "p99_us", "logical_GBps", "wire_GBps")
_HEADINGS = ("tokens", *_FIGURES, "imbalance", "wrong", "scaleup_GBps", "network_GBps", "skew_pct", "transfer_pct")
_NARROWEST = {"tokens": 7, "time_us": 9, "p99_us": 9}


class MoeTable(Terminal[MoeRow]):
    def __init__(self, plan: MoePlan) -> None:
        super().__init__(MoeRow)
        self._impl_width = max(map(len, ["impl", *names_of(plan.settings.values["impl"])]))
        self._shape = ""

    def show(self, row: MoeRow) -> None:
        self.bar.reach(self.rows_seen)
        if row.case.shape != self._shape:
            self._shape = row.case.shape
            self.bar.print(printable(f"# tokens of {self._shape}"))
            self.bar.print(self._line("impl", "phase", _HEADINGS))
        if row.time_us is None:
            start = self._line(row.impl, row.phase, [str(row.tokens)])
            self.bar.print(printable(f"{start}  {row.status}: {row.reason}"))
            return
        self.bar.print(self._line(row.impl, row.phase, _cells(row)))
        if row.reason:
            self.bar.print(printable(f"# {row.status}: {row.reason}"))

    def _line(self, impl: str, phase: str, cells: Sequence[str]) -> str:
        aligned = (cell.rjust(_NARROWEST.get(name, len(name))) for name, cell in zip(_HEADINGS, cells, strict=False))
        return " ".join([impl.ljust(self._impl_width), phase.ljust(len("dispatch")), *aligned])


def _cells(row: MoeRow) -> list[str]:
    shares = ("-" if share is None else str(round(share)) for share in (row.skew_pct, row.transfer_pct))
    return [
        str(row.tokens),
        *(figure(getattr(row, name)) for name in _FIGURES),
        f"{row.imbalance:.2f}",
        str(row.wrong),
        figure(row.scaleup_GBps),
        figure(row.network_GBps),
        *shares,
    ]
