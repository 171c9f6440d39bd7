"""What the counters that rose say of the hosts. It comes from the rows alone, so every kind of file gives the same."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from statistics import median_low

from ccbench.core.errors import Exit, Failure, Finding
from ccbench.core.text import joined, some
from ccbench.hardware.counters import GPU, PCIE, RDMA, TCP, Key, Severity, meaning_of
from ccbench.job.stage import Judge
from ccbench.measure.counter_column import IDLE, SENT, Rises, parse_rises
from ccbench.results.records import Measurement, Record

COUNTER, PACKET_LOSS = COUNTER_TOPICS = "counter", "packet_loss"
SYMBOL_ERRORS_AN_HOUR = 120  # InfiniBand's bit error rate of 1e-12, as NVSentinel applies it
FEWEST_SYMBOL_ERRORS = 10  # in a run of seconds, one would be above that rate
FEWEST_LOST = 30
LEAST_LOST_SHARE = 2e-4
FAR_MORE = 10
_MOST_WARNINGS = 16
_MENDS = {
    RDMA: "check its cable, transceivers and switch port",
    PCIE: "reseat the device, and see the kernel's log",
    GPU: "see the kernel's log, and reset the GPU",
}

Partners = Mapping[str, Mapping[str, int]]
"""For each host, how often it was measured sending to each other one."""


class Counters:
    """The rises of one run."""

    def __init__(self, rows: Sequence[Measurement] = ()) -> None:
        self._rises: Rises = defaultdict(float)
        self._hosts: dict[str, None] = {}
        self._lost_to: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)  # by host and source
        self._starts: list[str] = []  # of the first row and the last
        self._elapsed_s = 0.0
        self._named: list[str] = []
        for row in rows if any(row.counters for row in rows) else ():
            self.add(row)

    def add(self, row: Measurement) -> None:
        if (names := row.host_names) != self._named:
            self._hosts |= dict.fromkeys(names)
            self._named = names
        if row.started_at:
            self._starts = [min(starts := [*self._starts, row.started_at]), max(starts)]
        self._elapsed_s = max(self._elapsed_s, row.elapsed_s or 0.0)
        for (host, key), value in parse_rises([row.counters]).items() if row.counters else ():
            self._hosts[host] = None
            self._rises[host, key] += value
            if _severity(key) is Severity.LOSS and len(names) == 2 and host in names:
                self._lost_to[host, key.source][names[names[0] == host]] += int(value)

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
        told = [
            (f"{host}'s " if len(hosts) > 1 else "") + _had(key, value)
            for (host, key), value in self._rises.items()
            if host in hosts and _is_telling(key, value)
        ]
        return f"{some(told, 3)} meanwhile" if told else ""

    def findings(self, partners: Partners | None = None) -> list[Finding]:
        """Those that fail a check have an exit code. Only a link scan knows `partners`."""
        losses = [finding for source in (RDMA, TCP) for finding in self._of_losses(source, partners)]
        return [*self._of_fatal_counters(), *losses, *self._of_other_counters()]

    def warnings(self) -> list[Finding]:
        """The same, for a command that measures and does not judge."""
        return [
            replace(finding, text=f"warning: {finding.text}", exit_code=0) if finding.exit_code else finding
            for finding in self.findings()
        ]

    def _of_fatal_counters(self) -> Iterator[Finding]:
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
            mends = dict.fromkeys(_MENDS[key.source] for key, _ in own)
            text = joined(f"host {host}: {some((_had(*rise) for rise in own), 4)}", *mends, by="; ")
            yield Finding(topic=COUNTER, text=text, hosts=(host,), exit_code=int(Exit.VERDICT))
        if widespread:
            text = f"errors on most hosts: {some(widespread, 4)}; suspect what they share, so no host is blamed"
            yield Finding(topic=COUNTER, text=text, exit_code=int(Exit.VERDICT))

    def _of_other_counters(self) -> Iterator[Finding]:
        by_host = defaultdict(list)
        for (host, key), value in sorted(self._rises.items()):
            if key.name == IDLE:
                by_host[host].append(f"{_place(key)} was idle while ports like it carried the traffic")
            elif _severity(key) in (Severity.ERROR, Severity.RATED) and not self._is_fatal(key, value):
                by_host[host].append(_had(key, value))
        for host, told in list(by_host.items())[:_MOST_WARNINGS]:
            yield Finding(topic=COUNTER, text=f"on {host}, {some(told, 4)}")
        if rest := list(by_host)[_MOST_WARNINGS:]:
            yield Finding(topic=COUNTER, text=f"counters rose on {some(rest)} too; the column counters has them")

    def _of_losses(self, source: str, partners: Partners | None) -> Iterator[Finding]:
        """A sender counts what is lost anywhere on the way, so a count alone does not say whose fault it is.

        A host is blamed if it loses to several partners, or if several senders lose to it alone.
        """

        def sent_by(host: str, over: str) -> float:
            return self._rises.get((host, Key(over, "", SENT)), 0.0)

        # Beside RDMA, TCP carries only the job's own agreement, and whatever else the host does.
        sent = {h: sent_by(h, source) for h in self._hosts if sent_by(h, source) >= max(1, sent_by(h, RDMA))}
        own: dict[str, dict[Key, float]] = defaultdict(dict)
        for (host, key), value in sorted(self._rises.items()):
            if host in sent and key.source == source and _severity(key) is Severity.LOSS:
                own[host][key] = value
        lost = {host: sum(own[host].values()) for host in sorted(sent)}
        lossy = [host for host, count in lost.items() if count >= max(FEWEST_LOST, LEAST_LOST_SHARE * sent[host])]
        only_to = {host: self._only_partner(host, source, partners or {}) for host in lost if lost[host] >= FEWEST_LOST}

        def evidence(host: str) -> str:
            had = some((_had(*rise) for rise in own[host].items()), 3)
            return f"{had}, {lost[host] / sent[host]:.2%} of the {sent[host]:,.0f} packets that it sent"

        for receiver, count in Counter(filter(None, only_to.values())).items():
            if count >= max(2, len((partners or {}).get(receiver, ())) / 2):
                senders = [host for host in only_to if only_to[host] == receiver]
                lossy = [host for host in lossy if host not in (*senders, receiver)]
                claim = f"host {receiver} loses packets when receiving: {some(senders)} lost them only on the way to it"
                text = f"{claim}; {senders[0]}'s {evidence(senders[0])}"
                yield Finding(topic=PACKET_LOSS, text=text, hosts=(receiver,), exit_code=int(Exit.VERDICT))
        alike = []
        for host in lossy:
            share = lost[host] / sent[host]
            # A host that sent too little to lose as much says nothing for the network.
            others = [lost[o] / sent[o] for o in lost if o != host and share * sent[o] >= FEWEST_LOST / 2]
            if not others or share < FAR_MORE * median_low(others):
                alike.append(host)
                continue
            figures = f"its {evidence(host)}, against {median_low(others):.2%} on the others"
            if len((partners or {}).get(host, ())) > 1 and not only_to[host]:
                text, hosts = f"host {host} loses packets when sending: {figures}", [host]
            elif partners:
                to = only_to[host] or some(partners.get(host, ()))
                doubt = "either end or the way between may be at fault, so no host is blamed"
                text, hosts = f"packets from {host} to {to} are lost: {figures}; {doubt}", []
            else:
                doubt = "its receiver may be the one at fault, and `ccbench links` tells which"
                text, hosts = f"{host} loses far more packets than the others: {figures}; {doubt}", []
            yield Finding(topic=PACKET_LOSS, text=text, hosts=tuple(hosts), exit_code=int(Exit.VERDICT))
        if alike and len(self._hosts) > 1:
            worst = max(alike, key=lambda host: lost[host] / sent[host])
            claim = f"packets are lost from {some(alike)}: {worst}'s {evidence(worst)}"
            yield Finding(topic=PACKET_LOSS, text=f"{claim}; no host stands out, which points to congestion")

    def _only_partner(self, host: str, source: str, partners: Partners) -> str:
        """The one of its several partners to which a host loses far more, for each measurement, than to any other."""
        lost = self._lost_to[host, source]
        rates = sorted((lost[partner] / times, partner) for partner, times in partners.get(host, {}).items())
        second, (most, partner) = (rates[-2][0], rates[-1]) if len(rates) > 1 else (math.inf, (0.0, ""))
        return partner if most > FAR_MORE * second else ""


def _severity(key: Key) -> Severity | None:
    return meaning.severity if (meaning := meaning_of(key)) else None


def _is_telling(key: Key, value: float) -> bool:
    return _severity(key) is not None and (_severity(key) is not Severity.LOSS or value >= FEWEST_LOST)


def _place(key: Key) -> str:
    if key.source == RDMA:
        return " port ".join(key.device.rsplit(":", 1))
    return (
        f"GPU {key.device}" if key.source == GPU else key.device or {TCP: "network stack"}.get(key.source, key.source)
    )


def _had(key: Key, value: float) -> str:
    meaning = meaning_of(key)
    assert meaning
    if not meaning.noun:
        return f"{_place(key)} had {value:,.0f} {meaning.unit} of {key.name.replace('_', ' ').replace('cpu', 'CPU')}"
    return f"{_place(key)} had {value:,.0f} {meaning.noun}{'' if value == 1 else 's'}"


class CounterWarnings(Judge):
    def __init__(self) -> None:
        self._counters = Counters()

    def see(self, record: Record) -> Iterable[Finding]:
        if isinstance(record, Measurement):
            self._counters.add(record)
        return ()

    def conclude(self, failure: Failure | None) -> Iterable[Finding]:
        return self._counters.warnings()
