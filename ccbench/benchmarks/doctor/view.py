"""The terminal's view of `ccbench doctor`: a line for each check, whatever the number of hosts, and the verdict."""

from collections import Counter, defaultdict

from ccbench.benchmarks.doctor.row import DoctorRow
from ccbench.benchmarks.doctor.settings import CHECKS
from ccbench.core.text import printable, some
from ccbench.results.outcome import coverage
from ccbench.results.records import Outcome, Record, Run
from ccbench.views.grid import plain_table
from ccbench.views.terminal import Terminal, show


class DoctorView(Terminal[DoctorRow]):
    def __init__(self) -> None:
        super().__init__(DoctorRow)
        self._rows: dict[str, list[DoctorRow]] = defaultdict(list)

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            title = f"ccbench doctor: {coverage(record)}; launcher: {record.launcher}"
            show(*(printable(f"# {line}") for line in (title, f"run {record.run_id}", *record.notes)))
        else:
            super().__call__(record)

    def show(self, row: DoctorRow) -> None:
        self._rows[row.check].append(row)

    def end(self, outcome: Outcome) -> None:
        lines = [_line(check, self._rows[check]) for check in CHECKS if check in self._rows]
        if lines:
            show(plain_table(lines, ["check", "found", "results"], left=3), "")
        super().end(outcome)


def _line(check: str, rows: list[DoctorRow]) -> list[str]:
    values = Counter(row.value for row in rows if row.value)
    statuses = ", ".join(f"{count} {status}" for status, count in Counter(row.status for row in rows).most_common())
    return [check, printable(some((value for value, _ in values.most_common()), 3)) or "-", statuses]
