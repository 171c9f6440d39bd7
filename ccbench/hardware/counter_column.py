"""A row's column `counters`: what rose while it was measured. With it a CSV gets the same verdict as a JSONL file.

Its entries look like `node2 rdma/mlx5_4:1/symbol_error=1204; node1 tcp//retransmits=666`.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from ccbench.hardware.counters import Key, Severity, meaning_of

FEWEST_LOST = 30  # a loss of fewer packets is not judged
Rises = dict[tuple[str, Key], float]
"""By how much a counter rose, by host and counter."""
SENT = "packets_sent"  # by one host in the whole run. It is stored only if some host lost FEWEST_LOST or more
IDLE = "idle"  # a port that carried nothing while its siblings did

_ENTRY = re.compile(r"\s*([^;]+) (\w+)/([^\s/;]*)/(\w+)=([0-9]{1,20})\s*(?:;|$)")
_MOST_CHARS = 120_000  # Python's csv module reads no cell that is much longer


def parse_rises(cells: Iterable[str]) -> Rises:
    """Adds up the rises in these cells."""
    rises: Rises = defaultdict(float)
    for cell in filter(None, cells):
        for entry in cell.split(";"):
            if found := _ENTRY.match(entry):
                host, source, device, name, rise = found.groups()
                rises[host, Key(source.lower(), device, name.lower())] += int(rise)
    return dict(rises)


def format_rises(rises: Mapping[tuple[str, Key], float]) -> str:
    """The gravest first, so that a cell that must be cut keeps what decides the verdict."""

    def gravity(entry: tuple[str, Key]) -> int:
        severity = meaning.severity if (meaning := meaning_of(entry[1])) else Severity.LOSS
        return (Severity.FATAL, Severity.RATED, Severity.LOSS, Severity.ERROR, Severity.TOTAL).index(severity)

    entries = (f"{host} {'/'.join(key)}={rises[host, key]:.0f}" for host, key in sorted(rises, key=gravity))
    cell = "; ".join(entries)
    return cell if len(cell) <= _MOST_CHARS else cell[:_MOST_CHARS].rpartition(";")[0]


def added(*cells: str) -> str:
    return format_rises(parse_rises(cells))


def without_hosts(cell: str, hosts: Container[str]) -> str:
    return format_rises({(host, key): rise for (host, key), rise in parse_rises([cell]).items() if host not in hosts})
