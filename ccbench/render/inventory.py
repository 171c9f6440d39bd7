"""What a run was measured on, as tables for a report."""

from collections import defaultdict
from collections.abc import Iterator

from ccbench.config.declare import show
from ccbench.render.grid import Grid
from ccbench.render.report import MOST_LISTED
from ccbench.results.stored import StoredRun
from ccbench.text import some


def inventory_grids(stored: StoredRun) -> Iterator[Grid]:
    run = stored.run
    on_host = defaultdict(list)
    for rank in run.ranks:
        on_host[rank.host].append(rank)
    known = {host.name: host for host in run.hosts}
    hosts = []
    for name in stored.hosts:
        host, ranks = known.get(name), on_host[name]
        cards = (
            [card.name + (f" {card.rate_Gbps:g} Gb/s" if card.rate_Gbps else "") for card in host.cards] if host else []
        )
        own = host.versions | host.tuning if host else {}
        odd = [f"{key}={value}" for key, value in own.items() if (run.versions | run.tuning).get(key) != value]
        devices = str(host.devices or "") if host else ""
        hosts.append(
            [name, str(len(ranks) or ""), devices, some(r.device_name for r in ranks), some(cards, 12), some(odd)]
        )
    yield _capped("Hosts", ["host", "ranks", "devices", "model", "network cards", "unlike rank 0"], hosts)
    devices_ = [
        [str(r.rank), r.host, r.device, r.device_name, r.pci, r.serial, r.uuid] for r in run.ranks if r.device != "cpu"
    ]
    yield _capped("Devices", ["rank", "host", "device", "model", "PCI", "serial", "UUID"], devices_)
    settings = {key: show(value) for key, value in run.settings.items() if key != "suite" and value is not None}
    facts = {"file": stored.source, "tool": run.tool, "launcher": run.launcher, "backend": run.backend}
    facts |= run.versions | run.tuning | {"settings": ", ".join(f"{k}={v}" for k, v in settings.items() if v)}
    yield _capped("Software and settings", ["", ""], [[name, value] for name, value in facts.items() if value])
    if stored.written_checks:
        rows = [["the suite", keys_of({key: value for key, value in stored.suite.items() if key != "checks"})]]
        rows += [[str(check.get("name")), keys_of(check)] for check in stored.written_checks]
        yield _capped("The suite as it was written", ["", ""], rows)


def keys_of(table: dict[str, object]) -> str:
    shown = {key: f"({keys_of(value)})" if isinstance(value, dict) else show(value) for key, value in table.items()}
    return "; ".join(f"{key}: {value}" for key, value in shown.items() if key != "name")


def _capped(title: str, headers: list[str], rows: list[list[str]]) -> Grid:
    most = 8 * MOST_LISTED  # a signed page lists every serial number of a large cluster
    notes = [f"{len(rows) - most} more are in the results file."] if len(rows) > most else []
    return Grid(title, headers, rows[:most], notes).trimmed()
