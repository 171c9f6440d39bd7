"""What a run was made on and with, for the page: hosts, devices, software, settings and the suite."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ccbench.core.errors import Topic
from ccbench.core.text import joined, some
from ccbench.results.stored import StoredRun
from ccbench.settings.job import OUTPUT_KEYS
from ccbench.settings.resolve import show
from ccbench.views.grid import MOST_LISTED, Grid
from ccbench.views.terminal import keys_of, listed_nics
from ccbench.views.verdicts import limit_of

_MOST_ROWS = 8 * MOST_LISTED  # a signed page lists every serial number of a large cluster


def inventory_grids(stored: StoredRun) -> Iterator[Grid]:
    run = stored.run
    yield _capped("Hardware", ["hosts", "ranks", "devices", "model", "NICs", "unlike rank 0"], _alike_hosts(stored))
    devices = [
        [str(r.rank), r.host, r.device, r.device_name, r.pci, r.serial, r.uuid] for r in run.ranks if r.device != "cpu"
    ]
    yield _capped("Devices", ["rank", "host", "device", "model", "PCI", "serial", "UUID"], devices)
    unsaid = ("suite", "junit", "exclude_file", *OUTPUT_KEYS)
    settings = {key: show(value) for key, value in run.settings.items() if key not in unsaid and value is not None}
    facts = {"tool": run.tool, "launcher": run.launcher, "backend": run.backend} | run.versions | run.tuning
    facts["settings"] = ", ".join(f"{key}={value}" for key, value in settings.items() if value)
    yield _capped("Software and settings", ["", ""], [[name, value] for name, value in facts.items() if value])
    if stored.written_checks:
        rows = [["the suite", keys_of(_without(stored.suite, "checks"))]]
        limits = {
            row.check: limit.key for row in stored.verdicts if (limit := limit_of(row, stored.written_check(row.check)))
        }
        for check in stored.written_checks:
            rows.append([name := str(check.get("name")), keys_of(_without(check, limits.get(name)))])
        yield _capped("The suite (its limits are under Checks)", ["", ""], [row for row in rows if row[1]])
    notes = [*run.notes, *(joined(f.stage, f.text, by=": ") for f in stored.findings if f.topic == Topic.NOTE)]
    yield _capped("Notes of the run", [""], [[note] for note in dict.fromkeys(notes)])


def _without(table: dict[str, Any], unwanted: str | None) -> dict[str, Any]:
    kept = {key: value for key, value in table.items() if key != unwanted}
    return {key: _without(value, unwanted) if isinstance(value, dict) else value for key, value in kept.items()}


def _alike_hosts(stored: StoredRun) -> list[list[str]]:
    """A line for each kind of host, so that the odd one stands out."""
    run = stored.run
    on_host, kinds = defaultdict(list), defaultdict(list)
    for rank in run.ranks:
        on_host[rank.host].append(rank)
    known, usual = {host.name: host for host in run.hosts}, run.versions | run.tuning
    for name in stored.hosts:
        host, ranks = known.get(name), on_host[name]
        own = host.versions | host.tuning if host else {}
        odd = some(f"{key}={value}" for key, value in own.items() if usual.get(key) != value)
        devices = str(host.devices or "") if host else ""
        nics = listed_nics(host) if host and host.cards else ""
        kinds[str(len(ranks) or ""), devices, some(rank.device_name for rank in ranks), nics, odd].append(name)
    commonest = max(kinds.values(), key=len, default=None)
    return [[some(names, 6 if names is commonest else MOST_LISTED), *kind] for kind, names in kinds.items()]


def _capped(title: str, headers: list[str], rows: list[list[str]]) -> Grid:
    notes = [f"{len(rows) - _MOST_ROWS} more are in the results file."] if len(rows) > _MOST_ROWS else []
    return Grid(title, headers, rows[:_MOST_ROWS], notes).trimmed()
