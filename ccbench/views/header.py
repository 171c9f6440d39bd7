"""What is shown before anything is measured: what runs where or, in a dry run, each setting with its source."""

from collections import Counter
from collections.abc import Iterator, Sequence

from tabulate import tabulate

from ccbench.core.text import printable, some
from ccbench.results.outcome import coverage
from ccbench.results.records import HostInfo, RankInfo, Run
from ccbench.settings.declare import show
from ccbench.settings.resolve import Settings

MOST_RANK_LINES = 16


def header(run: Run) -> str:
    return "\n".join(f"# {printable(line)}".rstrip() for line in _lines(run))


def _lines(run: Run) -> Iterator[str]:
    label = f' "{run.label}"' if run.label else ""
    yield f"ccbench {run.command}{label}: {run.backend} on {run.device}; {coverage(run)}; launcher: {run.launcher}"
    yield f"run {run.run_id}; " + ", ".join(f"{name} {version}" for name, version in run.versions.items())
    yield from rank_lines(run.ranks[:MOST_RANK_LINES])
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


def rank_lines(ranks: Sequence[RankInfo]) -> list[str]:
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
    return ["  " + line for line in tabulate(known, "keys", "plain", disable_numparse=True).splitlines()]


def listed_nics(host: HostInfo) -> str:
    rated = (f"{nic.name} ({f'{nic.rate_Gbps:g} Gb/s' if nic.rate_Gbps else 'no rate'})" for nic in host.cards)
    return ", ".join(rated) or "no NIC found"


def settings_table(settings: Settings) -> str:
    rows = [
        [
            key,
            printable(show(value)) if key in settings.given else settings.table[key].shown_default,
            settings.source(key),
        ]
        for key, value in settings.values.items()
    ]
    return tabulate(rows, ["setting", "value", "from"], disable_numparse=True)


def keys_of(table: dict[str, object]) -> str:
    shown = {key: f"({keys_of(value)})" if isinstance(value, dict) else show(value) for key, value in table.items()}
    return "; ".join(f"{key}: {value}" for key, value in shown.items() if key != "name")
