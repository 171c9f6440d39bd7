"""What the counters that rose say of the hosts. It comes from the rows alone, so every kind of file gives the same."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from ccbench.core.text import joined, some
from ccbench.hardware.counter_column import FEWEST_LOST, IDLE, SENT, Rises, parse_rises
from ccbench.hardware.counters import GPU, PCIE, RDMA, TCP, Key, Severity, meaning_of
from ccbench.results.records import Measurement
from ccbench.verdict.advice import FIND_LOSSY_HOST
from ccbench.verdict.assessment import Symptom, remark

COUNTER, PACKET_LOSS = "counter", "packet_loss"
SYMBOL_ERRORS_AN_HOUR = 120  # InfiniBand's bit error rate of 1e-12, as NVSentinel applies it
FEWEST_SYMBOL_ERRORS = 10  # in a run of seconds, a single error would already be above that rate
LEAST_LOST_SHARE = 2e-4
FAR_MORE = 10  # a host stands out if it loses this many times the best host's share of packets
_MOST_WARNINGS = 16
_FIXES = {
    RDMA: "check its cable, transceivers and switch port",
    PCIE: "reseat the device, and see the kernel's log",
    GPU: "see the kernel's log, and reset the GPU",
}


class Counters:
    """By how much each host's counters rose during one run."""

    def __init__(self, rows: Sequence[Measurement] = ()) -> None:
        self._rises: Rises = defaultdict(float)
        self._hosts: dict[str, None] = {}
        self._starts: list[str] = []  # of the first row and the last
        self._elapsed_s = 0.0
        self._latest_hosts: list[str] = []
        self._may_be_over_tcp = False
        if any(row.counters for row in rows):
            for row in rows:
                self.add(row)

    def add(self, row: Measurement) -> None:
        if (names := row.host_names) != self._latest_hosts:
            self._hosts |= dict.fromkeys(names)
            self._latest_hosts = names
        self._may_be_over_tcp |= row.may_be_over_tcp
        if row.started_at:
            starts = [*self._starts, row.started_at]
            self._starts = [min(starts), max(starts)]
        self._elapsed_s = max(self._elapsed_s, row.elapsed_s or 0.0)
        if not row.counters:
            return
        for (host, key), value in parse_rises([row.counters]).items():
            self._hosts[host] = None
            self._rises[host, key] += value

    @property
    def _hours(self) -> float:
        try:
            first, last = map(datetime.fromisoformat, self._starts)
            return max(self._elapsed_s, (last - first).total_seconds()) / 3600
        except (ValueError, TypeError):  # the rows have no times, or a spreadsheet has rewritten them
            return self._elapsed_s / 3600

    def _is_fatal(self, key: Key, value: float) -> bool:
        if _severity(key) is Severity.RATED:
            return value >= FEWEST_SYMBOL_ERRORS and value > SYMBOL_ERRORS_AN_HOUR * self._hours
        return _severity(key) is Severity.FATAL

    def meanwhile(self, hosts: Sequence[str]) -> str:
        """The errors on these hosts, to follow a symptom: `mlx5_4 port 1 had 1,204 symbol errors meanwhile`."""
        errors = [
            (f"{host}'s " if len(hosts) > 1 else "") + _had(key, value)
            for (host, key), value in self._rises.items()
            if host in hosts and _is_telling(key, value)
        ]
        return f"{some(errors, 3)} meanwhile" if errors else ""

    def symptoms(self, judges_speed: bool, with_losses: bool = True) -> list[Symptom]:
        """Lost packets only slow a run, so they fail it only where its speed is judged."""
        losses = [symptom for source in (RDMA, TCP) for symptom in self._of_losses(source)] if with_losses else []
        if not judges_speed:
            losses = [replace(loss, status="ok") for loss in losses]
        return [*self._of_fatal_counters(), *losses, *self._of_other_counters()]

    def _of_fatal_counters(self) -> Iterator[Symptom]:
        fatal = {at: value for at, value in sorted(self._rises.items()) if self._is_fatal(at[1], value)}
        hosts_with = Counter(name for _, name in {(host, key.name) for host, key in fatal if key.source == RDMA})
        by_host: dict[str, list[tuple[Key, float]]] = defaultdict(list)
        widespread = []
        for (host, key), value in fatal.items():
            if hosts_with[key.name] > max(1, len(self._hosts) / 2):
                widespread.append(f"{host}'s {_had(key, value)}")
            else:
                by_host[host].append((key, value))
        for host, own in by_host.items():
            evidence = some((_had(*rise) for rise in own), 4)
            advice = joined(*dict.fromkeys(_FIXES[key.source] for key, _ in own), by="; ")
            seen = f"{host} had hardware errors during the run"
            yield Symptom("failed", COUNTER, seen, (host,), (), evidence=evidence, advice=advice)
        if widespread:
            seen = "most hosts had the same port errors, so none is blamed"
            advice = "look at what they share, such as a switch"
            yield Symptom("failed", COUNTER, seen, evidence=some(widespread, 3), advice=advice)

    def _of_other_counters(self) -> Iterator[Symptom]:
        by_host = defaultdict(list)
        for (host, key), value in sorted(self._rises.items()):
            if key.name == IDLE:
                by_host[host].append(f"{_place(key)} was idle while ports like it carried the traffic")
            elif _severity(key) in (Severity.ERROR, Severity.RATED) and not self._is_fatal(key, value):
                by_host[host].append(_had(key, value))
        for host, events in list(by_host.items())[:_MOST_WARNINGS]:
            yield remark(COUNTER, f"on {host}, {some(events, 4)}")
        if rest := list(by_host)[_MOST_WARNINGS:]:
            yield remark(COUNTER, f"counters rose on {some(rest)} too; the column counters has them")

    def losses(self, source: str) -> "Losses":
        def sent_by(host: str, over: str) -> float:
            return self._rises.get((host, Key(over, "", SENT)), 0.0)

        # Within a host, or beside RDMA, TCP carries only the ranks' control messages, so its losses do not count.
        if source == TCP and not self._may_be_over_tcp:
            return Losses({}, {})
        senders = [host for host in sorted(self._hosts) if sent_by(host, source) >= max(1, sent_by(host, RDMA))]
        sent = {host: sent_by(host, source) for host in senders}
        lost: dict[str, dict[Key, float]] = {host: {} for host in sent}
        for (host, key), value in sorted(self._rises.items()):
            if host in sent and key.source == source and _severity(key) is Severity.LOSS:
                lost[host][key] = value
        return Losses(sent, lost)

    def _of_losses(self, source: str) -> Iterator[Symptom]:
        """A sender counts what is lost anywhere on the way, so a count alone does not say whose fault it is."""
        losses = self.losses(source)
        if hosts := losses.far_above_the_best:
            seen = f"{some(hosts)} {'lose' if len(hosts) > 1 else 'loses'} far more packets than the others"
            yield Symptom("failed", PACKET_LOSS, seen, evidence=losses.evidence(hosts), advice=FIND_LOSSY_HOST)
        yield from losses.everywhere()


@dataclass(frozen=True)
class Losses:
    """The packets that each host sent over one source, and those that it had to send again."""

    sent: Mapping[str, float]
    lost: Mapping[str, Mapping[Key, float]]

    def share(self, host: str) -> float:
        return sum(self.lost[host].values()) / self.sent[host]

    @cached_property
    def lossy(self) -> list[str]:
        least = {host: max(LEAST_LOST_SHARE, FEWEST_LOST / sent) for host, sent in self.sent.items()}
        return [host for host in self.sent if self.share(host) >= least[host]]

    def _best_beside(self, host: str) -> float | None:
        """The lowest share of lost packets among the other hosts that sent enough to tell.

        If this host loses 1%, another must have sent 1,500 packets. At the same rate it would then have lost 15, so
        losing none means something. None where no other host sent enough.
        """
        enough = FEWEST_LOST / 2 / self.share(host)
        others = (other for other in self._by_share if other != host and self.sent[other] >= enough)
        return next(map(self.share, others), None)

    @cached_property
    def _by_share(self) -> list[str]:
        return sorted(self.sent, key=self.share)

    @cached_property
    def far_above_the_best(self) -> list[str]:
        bests = {host: self._best_beside(host) for host in self.lossy}
        return [host for host, best in bests.items() if best is not None and self.share(host) >= FAR_MORE * best]

    def evidence(self, hosts: Sequence[str]) -> str:
        """Of the worst of these hosts: `node1 had 666 TCP retransmits (1.02% of packets; best host 0.00%)`."""
        worst = max(hosts, key=self.share)
        lost = self.lost[worst].items()
        had = some((f"{worst}'s {_had(key, n)}" if key.device else _had(key, n, worst) for key, n in lost), 3)
        best = self._best_beside(worst) if worst in self.far_above_the_best else None
        against = "" if best is None else f"; best host {best:.2%}"
        return f"{had or f'{worst} lost none'} ({self.share(worst):.2%} of packets{against})"

    def everywhere(self) -> Iterator[Symptom]:
        if self.lossy and not self.far_above_the_best and len(self.sent) > 1:
            seen = f"packets are lost from {some(self.lossy, 3)}; no host stands out, as with congestion"
            yield Symptom("ok", PACKET_LOSS, seen, evidence=self.evidence(self.lossy))


def lost_by(cell: str, source: str) -> float:
    """The packets lost over this source, by a row's column `counters`."""
    rises = parse_rises([cell]).items()
    return sum(value for (_, key), value in rises if key.source == source and _severity(key) is Severity.LOSS)


def _severity(key: Key) -> Severity | None:
    return meaning.severity if (meaning := meaning_of(key)) else None


def _is_telling(key: Key, value: float) -> bool:
    return _severity(key) is not None and (_severity(key) is not Severity.LOSS or value >= FEWEST_LOST)


def _place(key: Key) -> str:
    if key.source == RDMA:
        return " port ".join(key.device.rsplit(":", 1))
    if key.source == GPU:
        return f"GPU {key.device}"
    return key.device or ("network stack" if key.source == TCP else key.source)


def _had(key: Key, value: float, place: str = "") -> str:
    """Such as `mlx5_4 port 1 had 1,204 symbol errors`."""
    meaning = meaning_of(key)
    assert meaning
    if meaning.noun:
        what = meaning.noun if value == 1 else f"{meaning.noun}s"
    else:
        what = f"{meaning.unit} of {key.name.replace('_', ' ').replace('cpu', 'CPU')}"
    return f"{place or _place(key)} had {value:,.0f} {what}"
