"""Our gauges, as the text that node-exporter's textfile collector reads.

Every series has the label `file`, the file's name without its ending: node-exporter drops series that two of its files
share.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily

from ccbench.core.text import printable

MOST_FIGURES = 5000  # measurements; each is two series, or four with a bus bandwidth
MOST_LABEL_CHARS = 200
_HELP = {
    "verdict": "1 for the verdict of the latest run. A run that was killed stays running.",
    "run_start_timestamp_seconds": "When the latest run began.",
    "run_duration_seconds": "How long the latest run took.",
    "run_ranks": "Ranks of the latest run.",
    "rows": "Rows of the latest run.",
    "findings": "Findings that fail the run or leave it undecided.",
    "host_blamed": "1 for a host that was blamed, and 0 for the other hosts of a run that reached its end.",
    "host_status": "1 for the status of a host: pass, blamed, suspect, untested or, in a fleet, stale.",
    "host_last_run_timestamp_seconds": "When the run began that the status of a fleet's host rests on.",
    "check_passed": "1 for a check of the suite that passed; 0 if it failed, is inconclusive or never ran.",
    "check_margin_ratio": "By what share of its limit a check met it; below 0 where it missed it.",
    "time_seconds": "Time of one operation.",
    "bandwidth_bytes_per_second": "Bandwidth of a link or a device.",
    "bus_bandwidth_bytes_per_second": "Bus bandwidth of a collective.",
    "operations_per_second": "Rate of a probe's operations.",
    "figure": "A figure in a unit that has no metric of its own.",
    "figures_left_out": f"Measurements beyond the {MOST_FIGURES} that a file holds.",
}


class Gauges:
    def __init__(self, file_name: str) -> None:
        self._file = Path(file_name).stem
        self._values: dict[str, dict[tuple[tuple[str, str], ...], float]] = defaultdict(dict)

    def set(self, name: str, value: float, **labels: str) -> None:
        """Where a series is set twice, as by one check on two sets of hosts, the lower value stands."""
        key = tuple((label, _label(text)) for label, text in {"file": self._file, **labels}.items())
        self._values[name][key] = min(value, self._values[name].get(key, value))

    def set_verdict(self, verdict: str, among: Iterable[str]) -> None:
        """`verdict` may be as the terminal shows it: WRONG DATA sets the label wrong_data."""
        for label in among:
            self.set("verdict", label == verdict.lower().replace(" ", "_"), verdict=label)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, values in self._values.items():
            family = GaugeMetricFamily(f"ccbench_{name}", _HELP[name])
            for labels, value in values.items():
                family.add_sample(family.name, dict(labels), value)
            yield family

    def text(self) -> str:
        registry = CollectorRegistry()
        registry.register(self)  # type: ignore[arg-type,unused-ignore]
        return generate_latest(registry).decode()


def _label(text: str) -> str:
    return printable(text)[:MOST_LABEL_CHARS]
