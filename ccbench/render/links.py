"""The terminal's view of `ccbench links`: the matrix, each class in a line, and the verdict."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

from tabulate import tabulate

from ccbench.analysis.links.standards import standards
from ccbench.config.links import PATHS, LinkSettings
from ccbench.render.bar import Bar
from ccbench.render.header import header
from ccbench.results.link_sample import LinkSample
from ccbench.results.records import Finding, LinkRow, Outcome, Record, Run
from ccbench.text import figure, printable

MOST_COLUMNS = 16
MOST_FINDINGS = 30
_GRAVITY = {"wrong": 3, "failed": 2, "slow": 1}


class LinksView:
    def __init__(self, options: LinkSettings) -> None:
        self._options = options
        self._bar = Bar(None)
        self._samples = 0
        self._rows: list[LinkRow] = []
        self._findings: list[Finding] = []

    def __call__(self, record: Record) -> None:
        if isinstance(record, Run):
            print(header(record), flush=True)
            self._bar = Bar(record.rows_planned, "pairs")
        elif isinstance(record, LinkSample):
            self._samples += 1
            self._bar.reach(self._samples)
        elif isinstance(record, LinkRow):
            self._rows.append(record)
        elif isinstance(record, Finding) and record.topic == "note":
            self._bar.print(f"# {printable(record.text)}")
        elif isinstance(record, Finding) and not record.ends_run:
            self._findings.append(record)
        elif isinstance(record, Outcome):
            self._bar.close()
            if self._rows:
                print("\n" + "\n\n".join(filter(None, [matrix(self._rows), classes(self._rows, self._options)])) + "\n")
            print(*verdict_lines(self._findings), record.text, sep="\n")


def verdict_lines(findings: Sequence[Finding]) -> list[str]:
    lines = [f"# {finding.text}" for finding in findings if finding.topic == "remark"]
    verdicts = [finding.text for finding in findings if finding.topic != "remark"]
    lines += verdicts[:MOST_FINDINGS]
    if len(verdicts) > MOST_FINDINGS:
        lines.append(f"and {len(verdicts) - MOST_FINDINGS} more findings; --jsonl keeps them all")
    if hosts := dict.fromkeys(host for finding in findings for host in finding.hosts):
        lines.append(f"for Slurm: --exclude={','.join(hosts)}")
    return [printable(line) for line in lines]


def matrix(rows: Sequence[LinkRow]) -> str:
    """By rank where that fits, else by host, and then of those with the most bad pairs."""
    hosts = {row.src_rank: row.src_host for row in rows} | {row.dst_rank: row.dst_host for row in rows}
    by_host = len(hosts) > MOST_COLUMNS and len(set(hosts.values())) > 1
    first = {host: rank for rank, host in sorted(hosts.items(), reverse=True)}
    unit = {rank: first[host] if by_host else rank for rank, host in hosts.items()}
    cells, trouble = defaultdict(list), Counter[int]()
    for row in rows:
        cells[ends := (unit[row.src_rank], unit[row.dst_rank])].append(row)
        trouble.update(ends if row.status in _GRAVITY else ())
    units = sorted(set(unit.values()))
    shown = sorted(sorted(units, key=lambda one: -trouble[one])[:MOST_COLUMNS])
    title = "GB/s from each " + (
        "host (down) to each (across), the worst pair" if by_host else "rank (down) to each (across)"
    )
    title += "; * is slow" + f"; {len(shown)} of {len(units)} are shown, the worst among them" * (
        len(shown) < len(units)
    )
    numbers = [str(place if by_host else one) for place, one in enumerate(shown)]
    lines = [
        [number, printable(hosts[src]), *(_cell(cells.get((src, dst), ())) for dst in shown)]
        for number, src in zip(numbers, shown, strict=True)
    ]
    aligns = ["right", "left", *["right"] * len(shown)]
    return f"{title}\n" + tabulate(lines, ["", "", *numbers], "plain", colalign=aligns, disable_numparse=True)


def _cell(rows: Sequence[LinkRow]) -> str:
    if not rows:
        return "-"
    worst = min(rows, key=lambda row: (-_GRAVITY.get(row.status, 0), row.bw_GBps or 0))
    if worst.status in ("wrong", "failed"):
        return worst.status.upper()
    return "*" * (worst.status == "slow") + figure(worst.bw_GBps)


def classes(rows: Sequence[LinkRow], options: LinkSettings) -> str:
    lines = []
    for path, standard in standards(rows, options).items():
        own = [row for row in rows if row.path == path]
        nominal, latency = (_median([getattr(row, name) for row in own]) for name in ("nominal_GBps", "latency_us"))
        floor = None if own[0].shared_device else standard.floor_GBps
        rates = map(figure, (standard.median_GBps, standard.lowest_GBps, floor, nominal))
        reached = f"{standard.median_GBps / nominal:.1%}" if nominal else "-"
        lines.append([PATHS[path], str(len(own)), *rates, reached, figure(latency)])
    titles = ["class", "pairs", "median GB/s", "lowest", "slow under", "nominal", "reached", "latency us"]
    return tabulate(lines, titles, "plain", colalign=["left", *["right"] * 7], disable_numparse=True) if lines else ""


def _median(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
