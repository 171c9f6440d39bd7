"""Keeps rank 0 informed of the path that each rank takes. A rank sends its own only when that has changed."""

from collections.abc import Iterable, Iterator, Sequence

from ccbench.core.errors import Finding, Topic
from ccbench.hardware import path
from ccbench.hardware.path import RankLog
from ccbench.job.control import Control
from ccbench.job.library_log import LibraryLog
from ccbench.results.records import HostInfo
from ccbench.settings.tuning import asks_for_tcp


class Paths:
    def __init__(
        self, log: LibraryLog | None = None, hosts: Sequence[HostInfo] = (), shares_device: bool = False
    ) -> None:
        self._shares_device = shares_device  # such ranks pass for hosts, and meet over sockets
        self.log = log or LibraryLog()
        self._nics = {host.name: host.cards for host in hosts}
        self._tuning = {host.name: host.tuning for host in hosts}
        self._sent: RankLog | None = None
        self._logs: dict[int, RankLog] = {}  # this and the next two are used on rank 0 alone
        self._columns: dict[tuple[int, ...], dict[str, str]] = {}
        self._said: set[object] = set()

    def update(self, control: Control) -> list[Finding]:
        """Every rank calls this, outside any timed region. Rank 0 gets the findings that are new."""
        own = self.log.so_far()
        news = control.gather(None if own == self._sent else own, RankLog | None)
        self._sent = own
        if not any(news):
            return []
        self._logs |= {rank: log for rank, log in enumerate(news) if log}
        self._columns.clear()
        found = path.findings(list(self._logs.values()), self._nics)
        return [finding for finding in found if self._is_new((finding.cause, finding.hosts))]

    def _is_new(self, key: object) -> bool:
        new = key not in self._said
        self._said.add(key)
        return new

    def columns(self, members: Sequence[int]) -> dict[str, str]:
        if (key := tuple(members)) not in self._columns:
            logs = [self._logs[member] for member in members]
            known = all(log.path.is_known for log in logs)
            self._columns[key] = path.columns(logs, {log.host for log in logs}) if known else {}
            self._columns[key]["fell_back"] = ",".join(self.fell_back(members))
        return self._columns[key]

    def fell_back(self, members: Iterable[int]) -> list[str]:
        """The hosts of these ranks on which NCCL uses TCP, though they have RDMA ports and nobody asked for it."""
        logs = (self._logs[member] for member in members if member in self._logs)
        over_tcp = dict.fromkeys(log.host for log in logs if log.path.over_tcp and not self._shares_device)
        with_ports = (h for h in over_tcp if any(nic.kind == "infiniband" for nic in self._nics.get(h, ())))
        return [host for host in with_ports if not asks_for_tcp(self._tuning[host])]

    def close_stage(self, control: Control) -> Iterator[Finding]:
        """States the path that the stage took. The next one makes its own communicators."""
        yield from self.update(control)
        connected = [log for log in self._logs.values() if log.path.is_known or log.path.nvls]
        if (text := path.statement(connected)) and self._is_new(text):
            yield Finding(topic=Topic.NOTE, text=text)
        self.log.forget_connections()
