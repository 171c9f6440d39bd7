"""A run on the terminal as it goes: the header, the rows above a progress bar, the findings and the last line."""

import sys
from typing import Generic

from ccbench.core.findings import Finding
from ccbench.core.text import figure, joined, printable
from ccbench.results.records import M, Outcome, Record, Run
from ccbench.views.header import header


class Bar:
    def __init__(self, total: float | None, unit: str = "rows") -> None:
        self._bar = None
        if sys.stderr.isatty() and total:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # its thread would not survive the fork of a worker
            shape = "{percentage:3.0f}% |{bar}| {n:.0f}/{total:.0f} {unit}, {elapsed}"
            self._bar = tqdm(total=total, unit=unit, leave=False, bar_format=shape, ncols=80)

    def print(self, text: str) -> None:
        """Prints to stdout, above the bar."""
        if self._bar is not None:
            self._bar.clear()
        print(text, flush=True)
        if self._bar is not None:
            self._bar.refresh()

    def reach(self, done: float) -> None:
        if self._bar is not None:
            self._bar.update(min(done, self._bar.total or 0) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


class Terminal(Generic[M]):
    """Shows each row as a line. A benchmark with a layout of its own overrides the three steps."""

    def __init__(self, kind: type[M]) -> None:
        self.run = Run(run_id="", command="")
        self.bar = Bar(None)
        self.findings: list[Finding] = []
        self.rows_seen = 0
        self._kind = kind

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            self.run = record
            print(header(record))
            self.begin(record)
        elif isinstance(record, self._kind):
            self.rows_seen += 1
            self.show(record)
        elif isinstance(record, Finding) and not record.ends_run:  # a failure has been printed already
            self.findings.append(record)
        elif isinstance(record, Outcome):
            self.bar.close()
            self.end(record)

    def begin(self, run: Run) -> None:
        self.bar = Bar(run.rows_planned)

    def show(self, row: M) -> None:
        self.bar.reach(self.rows_seen)
        measured = f"{figure(row.figure)} {row.figure_unit}"
        self.bar.print(printable(joined(f"{row.description}: {measured}", row.status, row.reason)))

    def end(self, outcome: Outcome) -> None:
        print(*self.remarks(), printable(outcome.text), sep="\n")

    def remarks(self) -> list[str]:
        return [f"# {printable(finding.text)}" for finding in self.findings]
