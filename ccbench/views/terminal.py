"""A run on the terminal: the header or a dry run's settings, rows above a progress bar, findings and the last line."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Generic

from tabulate import tabulate

from ccbench.core.errors import Finding
from ccbench.core.masking import masked
from ccbench.core.text import figure, joined, printable, some
from ccbench.core.width import fits, folded
from ccbench.results.outcome import coverage
from ccbench.results.records import HostInfo, HostVerdict, M, Outcome, RankInfo, Record, Run
from ccbench.settings import resolve
from ccbench.settings.resolve import Settings
from ccbench.views.findings import exclude_lines, finding_lines, outcome_lines
from ccbench.views.grid import Grid, as_text

MOST_RANK_LINES = 16


def show(*lines: str) -> None:
    """Prints them, folded to the terminal's width. Users' text in them must have been made `printable`."""
    if lines:
        print(folded("\n".join(lines)), flush=True)


def header(run: Run, fit_width: bool = True) -> str:
    return "\n".join(f"# {printable(line)}".rstrip() for line in _lines(run, fit_width))


def _lines(run: Run, fit_width: bool) -> Iterator[str]:
    label = f' "{run.label}"' if run.label else ""
    yield f"ccbench {run.command}{label}: {run.backend} on {run.device}; {coverage(run)}; launcher: {run.launcher}"
    yield f"run {run.run_id}; " + ", ".join(f"{name} {version}" for name, version in run.versions.items())
    yield from rank_lines(run.ranks[:MOST_RANK_LINES], fit_width)
    if rest := run.ranks[MOST_RANK_LINES:]:
        models = ", ".join(f"{count} x {name}" for name, count in Counter(rank.device_name for rank in rest).items())
        yield f"  and {models} on {some(rank.host for rank in rest)}; --jsonl lists them all"
    by_nics: dict[str, list[str]] = {}
    for host in run.hosts:
        by_nics.setdefault(listed_nics(host), []).append(host.name)
    for listed, hosts in list(by_nics.items())[:MOST_RANK_LINES]:
        yield f"network of {some(hosts)}: {listed}"
    yield "tuning: " + (" ".join(f"{name}={value}" for name, value in run.tuning.items()) or "none")
    yield from run.notes


def rank_lines(ranks: Sequence[RankInfo], fit_width: bool = True) -> list[str]:
    columns: dict[str, list[object]] = {
        "rank": [rank.rank for rank in ranks],
        "host": [rank.host for rank in ranks],
        "pid": [rank.pid for rank in ranks],
        "device": [rank.device for rank in ranks],
        "model": [rank.device_name for rank in ranks],
        "PCI": [rank.pci for rank in ranks],
        "serial": [rank.serial for rank in ranks],
        "CPUs": [rank.cpus for rank in ranks],
        "NUMA": [rank.numa_node for rank in ranks],
    }
    known = {name: cells for name, cells in columns.items() if any(cell not in ("", None) for cell in cells)}

    def table() -> str:
        return tabulate(known, "keys", "plain", disable_numparse=True)

    for name in ("serial", "pid", "NUMA", "CPUs", "PCI"):  # the JSONL has them all
        if fit_width and not fits(table(), margin=len("#   ")):
            known.pop(name, None)
    return ["  " + line for line in table().splitlines()]


def listed_nics(host: HostInfo) -> str:
    rated = (f"{nic.name} ({f'{nic.rate_Gbps:g} Gb/s' if nic.rate_Gbps else 'no rate'})" for nic in host.cards)
    return ", ".join(rated) or "no NIC found"


def settings_table(settings: Settings) -> str:
    def shown(key: str) -> str:
        if key not in settings.given:
            return settings.table[key].shown_default
        value = settings.values[key]
        # A rate, share or time has lost its unit by now: 400Gb/s would read 50 (GB/s).
        return printable(masked(settings.given[key].text.strip() if isinstance(value, float) else resolve.show(value)))

    rows = [[key, shown(key), settings.source(key)] for key in settings.values]
    return as_text(Grid("", ["setting", "value", "from"], rows))


def keys_of(table: dict[str, object]) -> str:
    shown = {
        key: f"({keys_of(value) or 'defaults'})" if isinstance(value, dict) else resolve.show(value)
        for key, value in table.items()
    }
    return "; ".join(f"{key}: {value}" for key, value in shown.items() if key != "name")


class Bar:
    def __init__(self, total: float | None, unit: str = "rows") -> None:
        self._bar = None
        if sys.stderr.isatty() and total:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # its thread would not survive the fork of a worker
            shape = "{percentage:3.0f}% |{bar}| {n:.0f}/{total:.0f} {unit}, {elapsed}"
            self._bar = tqdm(total=total, unit=unit, leave=False, bar_format=shape, dynamic_ncols=True)

    def print(self, text: str) -> None:
        """Prints to stdout, above the bar."""
        if self._bar is not None:
            self._bar.clear()
        show(text)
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
        self.blamed: list[str] = []
        self.rows_seen = 0
        self._kind = kind

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            self.run = record
            self.show_header(record)
            self.begin(record)
        elif isinstance(record, self._kind):
            self.rows_seen += 1
            self.show(record)
        elif isinstance(record, Finding) and not record.ends_run:  # a failure has been printed already
            self.findings.append(record)
        elif isinstance(record, HostVerdict) and record.status == "blamed":
            self.blamed.append(record.host)
        elif isinstance(record, Outcome):
            self.bar.close()
            self.end(record)

    def show_header(self, run: Run) -> None:
        show(header(run))

    def begin(self, run: Run) -> None:
        self.bar = Bar(run.rows_planned)

    def show(self, row: M) -> None:
        self.bar.reach(self.rows_seen)
        measured = f"{figure(row.figure)} {row.figure_unit}"
        self.bar.print(printable(joined(f"{row.description}: {measured}", row.status, row.reason)))

    def end(self, outcome: Outcome) -> None:
        show(*finding_lines(self.findings, outcome), *exclude_lines(self.blamed), *outcome_lines(outcome))

    def remarks(self) -> list[str]:
        """For a drop-in, whose tool's layout has room only for comments: every finding as one."""
        return [f"# {printable(finding.text)}" for finding in self.findings]
