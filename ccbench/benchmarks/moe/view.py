"""The terminal's view of `ccbench moe`: a table with a line for each phase, and then where the time went."""

from ccbench.benchmarks.moe.plan import MoePlan
from ccbench.benchmarks.moe.row import MoeRow
from ccbench.benchmarks.moe.settings import UNIFORM
from ccbench.core.text import counted, figure, joined, printable
from ccbench.core.width import fits
from ccbench.results.records import Outcome, Run
from ccbench.settings.implementations import names_of
from ccbench.views.columns import Column, GrowingTable
from ccbench.views.terminal import Terminal

_COLUMNS: tuple[Column[MoeRow], ...] = (
    Column("phase", lambda row: row.phase, len("dispatch"), is_text=True),
    Column("tokens", lambda row: row.tokens),
    Column("time_us", lambda row: figure(row.time_us)),
    Column("p99_us", lambda row: figure(row.p99_us)),
    Column("logical_GBps", lambda row: figure(row.logical_GBps)),
    Column("wire_GBps", lambda row: figure(row.wire_GBps)),
    Column("imbalance", lambda row: None if row.imbalance is None else f"{row.imbalance:.2f}"),
    Column("wrong", lambda row: row.wrong),
)
_BY_PATH: tuple[Column[MoeRow], ...] = (
    Column("scaleup_GBps", lambda row: figure(row.scaleup_GBps)),
    Column("network_GBps", lambda row: figure(row.network_GBps)),
)
UNCLEAR = "the calls are too few or too uneven to tell where the time goes"
_DROP_ORDER = ("scaleup_GBps", "network_GBps", "logical_GBps", "imbalance", "p99_us")


class MoeTable(Terminal[MoeRow]):
    def __init__(self, plan: MoePlan) -> None:
        super().__init__(MoeRow)
        names = names_of(plan.settings.values["impl"])
        self._is_race = len(names) > 1
        self._impl: Column[MoeRow] = Column("impl", lambda row: row.impl, max(map(len, names)), is_text=True)
        self._table = GrowingTable([self._impl, *_COLUMNS], _DROP_ORDER)
        self._shape = self._last_reason = ""
        self._explanations: list[str] = []  # of the rows of the table that is being printed
        self._unclear_rows = 0

    def begin(self, run: Run) -> None:
        super().begin(run)
        # With one host, or one rank on each, all traffic takes one kind of path, and wire_GBps says it all.
        if 1 < len(run.hosts) < (run.nranks or 0):
            self._table = GrowingTable([self._impl, *_COLUMNS, *_BY_PATH], _DROP_ORDER)

    def show(self, row: MoeRow) -> None:
        self.bar.reach(self.rows_seen)
        if row.case.shape != self._shape:
            self._explain()
            self._shape, self._last_reason = row.case.shape, ""
            self.bar.print(f"#\n# tokens of {printable(self._shape)}\n{self._table.headings()}")
        line = self._table.line(row)
        self.bar.print(line if fits(line) else " ".join(line.split()))  # a time of seconds overflows its column
        if row.reason and row.reason != self._last_reason:
            self.bar.print(printable(f"  {row.status}: {row.reason}"))
        self._last_reason = row.reason
        shares = where_the_time_went(row)
        if shares == UNCLEAR:
            self._unclear_rows += 1
        elif shares:
            subject = joined(row.impl if self._is_race else "", f"{row.phase} of {counted(row.tokens, 'token')}")
            self._explanations.append(f"{subject}: {shares}")

    def end(self, outcome: Outcome) -> None:
        self._explain()
        super().end(outcome)

    def _explain(self) -> None:
        for sentence in self._explanations:
            self.bar.print(printable(f"# {sentence}"))
        if self._unclear_rows:
            self.bar.print(f"# in {counted(self._unclear_rows, 'row')}, {UNCLEAR}")
        self._explanations, self._unclear_rows = [], 0


def where_the_time_went(row: MoeRow) -> str:
    """Such as `37% of the time is skew, and 42% is transfer`. Empty if the row has neither share to tell."""
    is_skewed, has_transfer = row.routing != UNIFORM, row.transfer_us is not None
    if row.status != "ok" or row.nranks == 1 or not (is_skewed or has_transfer):
        return ""
    transfer = "" if row.transfer_pct is None else f"{row.transfer_pct:.0f}%"
    if not is_skewed and transfer:
        return f"{transfer} of the time is transfer, and none is skew"
    if not is_skewed or (row.skew_pct is None and not transfer):
        return UNCLEAR
    if row.skew_pct is None:
        return f"{transfer} of the time is transfer; skew is unclear"
    if round(row.skew_pct) < 0:
        skew = f"uniform routing would take {-row.skew_pct:.0f}% longer"
    else:
        skew = f"{round(row.skew_pct)}% of the time is skew"
    if transfer:
        return f"{skew}, and {transfer} is transfer"
    return f"{skew}; transfer is unclear" if has_transfer else skew
