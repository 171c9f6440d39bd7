"""What the logs of all ranks say together: the path in a sentence and as a row's columns, and the known faults."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ccbench.core.errors import Finding
from ccbench.core.statement import Statement
from ccbench.core.text import joined, one_line, ranks_named, some
from ccbench.hardware.known_faults import KNOWN_FAULTS, NO_GPUDIRECT, SOCKETS, KnownFault, known_fault
from ccbench.hardware.nccl_log import LoggedLine, PathReader, RankPath
from ccbench.results.records import Nic

PATH = "path"
"""The topic of its findings."""
NO_NETWORK = "none"
_PORT_DOWNED = re.compile(r"NET/\w+ ?: (\S+:\d+) Got .*async .*event.*port error")
_MOST_CHARS = 240
_MOST_PATHS = 4
_PARTLY = "GPUDirect partly on"
_NVLS_WORDS = {"yes": "NVLS used", "ready": "NVLS ready and not used", "no": "no NVLS"}


@dataclass(frozen=True)
class RankLog:
    """What one rank's log has shown."""

    host: str  # empty where its lines do not say
    rank: int | None = None
    path: RankPath = field(default_factory=RankPath)
    signs: dict[str, str] = field(default_factory=dict)  # the first line of each known fault, by the fault's name
    downed_ports: tuple[str, ...] = ()


def fault_shown(line: LoggedLine) -> KnownFault | None:
    """NCCL also notes errors that it expects and survives, so only a warning shows a fatal fault."""
    if line.level == "WARN":
        return known_fault(line.with_source)
    fault = known_fault(line.with_source) if "NVLS" in line.message else None
    return fault if fault and not fault.fatal else None


class RankLogReader:
    def __init__(self, host: str, rank: int | None = None) -> None:
        self._host, self._rank = host, rank
        self._signs: dict[str, str] = {}
        self._downed_ports: list[str] = []
        self.paths = PathReader()

    def see(self, line: LoggedLine) -> bool:
        """Whether the line told anything new."""
        is_new = self.paths.see(line.message)
        without_warning = (fault for fault in (SOCKETS, NO_GPUDIRECT) if re.search(fault.sign, line.message))
        fault = fault_shown(line) or next(without_warning, None)
        if fault and fault.name not in self._signs:
            self._signs[fault.name] = one_line(line.with_source, _MOST_CHARS)
            is_new = True
        if (port := _PORT_DOWNED.match(line.message)) and port[1] not in self._downed_ports:
            self._downed_ports.append(port[1])
            is_new = True
        return is_new

    @property
    def log(self) -> RankLog:
        return RankLog(self._host, self._rank, self.paths.path, dict(self._signs), tuple(self._downed_ports))


def _who(these: Sequence[RankLog], everyone: Sequence[RankLog]) -> str:
    """Names their hosts. If those hosts have other ranks too, it names the ranks as well."""
    hosts = dict.fromkeys(log.host for log in these)
    ranks = [log.rank for log in these if log.rank is not None]
    partly = ranks and len(these) < sum(log.host in hosts for log in everyone)
    named = some(host or "an unnamed host" for host in hosts)
    return f"{ranks_named(ranks)} on {named}" if partly else named


def statement(logs: Sequence[RankLog], edges: Mapping[bool, int] | None = None) -> str:
    """Such as `path: network IB; NICs mlx5_0, mlx5_1; GPUDirect on; P2P; NVLS used`. Empty if no log tells.

    `edges` counts the connections over the network by whether they have GPUDirect, where every line was read.
    """
    if not (known := [log for log in logs if log.path.is_known]):
        return ""

    def usual(read: Callable[[RankPath], str]) -> str:
        """The commonest answer, and who differs from it. A rank with no answer, as inside a ring, is left out."""
        by_answer = defaultdict(list)
        for log in known:
            if answer := read(log.path):
                by_answer[answer].append(log)
        ordered = sorted(by_answer, key=lambda answer: -len(by_answer[answer]))
        others = (f"{answer} for {_who(by_answer[answer], logs)}" for answer in ordered[1:_MOST_PATHS])
        return joined(*ordered[:1], *others, by=", but ")

    gpudirect = usual(_gpudirect_in_words)
    if edges and any(log.path.partly_gpudirect for log in known):
        count = f"GPUDirect on for {edges[True]} of {sum(edges.values())} edges"
        gpudirect = count if gpudirect == _PARTLY else f"{gpudirect}; in all, {count}"
    silent = [log for log in logs if not log.path.is_known]
    parts = [
        usual(lambda path: path.network and f"network {path.network}") or "no network",
        _nics_used(known),
        gpudirect,
        "PXN" if any(log.path.pxn for log in known) else "",
        usual(lambda path: joined("P2P" if path.p2p else "", "shared memory" if path.shm else "", by=" and ")),
        usual(lambda path: _NVLS_WORDS.get(path.nvls, "")),
        f"unknown for {_who(silent, logs)}" if silent else "",
    ]
    return f"path: {joined(*parts, by='; ')}"


def _gpudirect_in_words(path: RankPath) -> str:
    if path.partly_gpudirect:
        return _PARTLY
    if path.gpudirect is None:
        return ""
    return "GPUDirect on" if path.gpudirect else "GPUDirect off"


def _nics_used(logs: Sequence[RankLog]) -> str:
    by_host: dict[str, set[str]] = defaultdict(set)
    for log in logs:
        by_host[log.host].update(log.path.nics)
    fullest = max(by_host.values(), key=len)
    if not (most := sorted(fullest, key=lambda name: (len(name), name))):
        return ""
    fewer = [host for host, own in by_host.items() if len(own) < len(most)]
    return f"NICs {some(most, 8)}" + (f", but fewer on {some(fewer)}" if fewer else "")


def columns(logs: Sequence[RankLog], hosts: Collection[str]) -> dict[str, str]:
    """The path's columns for a row that ran on these hosts.

    Where ranks differ, their values are joined by +. A column stays empty unless every host's log tells its value.
    """
    known = [log for log in logs if log.path.is_known]
    if not known or set(hosts) - {log.host for log in known}:
        return {}
    networks = {log.path.network for log in known} - {""}
    direct = [log for log in known if log.path.gpudirect is not None]
    has_gpudirect = any(log.path.gpudirect for log in known)
    has_nvls = any(log.path.nvls in ("yes", "ready") for log in known)
    degraded = [  # those that lack what another rank has
        *(log for log in known if log.path.over_tcp and len(networks) > 1),
        *(log for log in direct if not log.path.gpudirect and has_gpudirect),
        *(log for log in known if log.path.nvls == "no" and has_nvls),
    ]

    def cell(telling: Sequence[RankLog], values: set[str]) -> str:
        return "" if set(hosts) - {log.host for log in telling} else "+".join(sorted(values))

    is_direct = {"yes" if log.path.gpudirect else "no" for log in direct}
    is_direct |= {"yes" for log in direct if log.path.partly_gpudirect}
    crossing, with_nvls = [log for log in known if log.path.network], [log for log in known if log.path.nvls]
    return {
        "network": cell(crossing, networks) if networks else NO_NETWORK,
        "gpudirect": cell(direct, is_direct),
        "nvls": cell(with_nvls, {log.path.nvls for log in with_nvls}),
        "degraded_hosts": ",".join(dict.fromkeys(log.host for log in degraded)),
    }


def findings(logs: Sequence[RankLog], nics: Mapping[str, Sequence[Nic]] | None) -> Iterator[Finding]:
    """One for each known fault, with its name as the `cause`. `nics` is None for a stored log, which lacks them."""
    for fault in KNOWN_FAULTS:
        yield from _finding(fault, [log for log in logs if fault.name in log.signs], logs)
    over_tcp = [log for log in logs if log.path.over_tcp]
    if nics is None:
        yield from _finding(SOCKETS, over_tcp, logs, "if there are RDMA ports, ")
    else:
        ports = {host: [nic for nic in own if nic.kind == "infiniband"] for host, own in nics.items()}
        fell_back = [log for log in over_tcp if ports.get(log.host)]
        unused = some(nic.name + ("" if nic.rate_Gbps else " (down)") for log in fell_back for nic in ports[log.host])
        yield from _finding(SOCKETS, fell_back, logs, f"to use the RDMA ports {unused}, ")
    copying = [log for log in logs if log.path.gpudirect is False and not log.path.over_tcp]
    yield from _finding(NO_GPUDIRECT, [log for log in copying if not log.path.partly_gpudirect], logs)


def _finding(
    fault: KnownFault, these: Sequence[RankLog], everyone: Sequence[RankLog], before_fix: str = ""
) -> Iterator[Finding]:
    these = [log for log in these if log.host] or these  # lines that lost their host count only if all did
    if not these:
        return
    where = _who(these, everyone) if fault.of_host else f"seen from {_who(these, everyone)}"
    quotes = (f'NCCL logged "{log.signs[fault.name]}"' for log in these if fault.name in log.signs)
    # What slows all of several hosts alike lies in the job's setup, so none of them is blamed.
    hosts = {log.host for log in these}
    slows_all = not fault.fatal and len(hosts) > 1 and hosts >= {log.host for log in everyone if log.host}
    blamed = these if fault.of_host and not slows_all else ()
    yield Finding.of(
        PATH,
        Statement(f"{where}: {fault.cause}", next(quotes, ""), before_fix + fault.fix),
        hosts=tuple(dict.fromkeys(log.host for log in blamed if log.host)),
        ranks=tuple(log.rank for log in blamed if log.rank is not None),
        cause=fault.name,
    )
