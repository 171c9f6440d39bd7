"""--hostfile and --export, which are written from the rows once the run has ended."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ccbench.benchmarks.fabric.infer import may_hide_uplinks
from ccbench.benchmarks.fabric.row import SEND, UNCLEAR, FabricRow, host_of
from ccbench.core.errors import Exit, Failure, Finding, Topic
from ccbench.core.text import printable
from ccbench.job.stage import Controller
from ccbench.results.files import write_whole
from ccbench.results.outputs import FileKind, head
from ccbench.results.records import Record
from ccbench.verdict.host_names import short_name

if TYPE_CHECKING:
    from ccbench.benchmarks.fabric.plan import FabricPlan

_HEADING = "# ccbench fabric: "  # Slurm and Open MPI both skip such a line
_OF_HOSTFILE, _OF_TOPOLOGY = f"{_HEADING}the hosts, leaf by leaf", f"{_HEADING}the switches above the job's hosts"
HOSTFILE = FileKind("is no hostfile of ccbench fabric", lambda path: head(path).startswith(_OF_HOSTFILE))
TOPOLOGY_CONF = FileKind("is no export of ccbench fabric", lambda path: head(path).startswith(_OF_TOPOLOGY))


def _paths_by_host(rows: Sequence[FabricRow]) -> dict[str, tuple[str, ...]]:
    """Each host once, though --ranks-per-node may have made several nodes of it."""
    paths: dict[str, tuple[str, ...]] = {}
    for row in rows:
        paths.setdefault(host_of(row.hosts), row.path)
    return paths


def hostfile(rows: Sequence[FabricRow]) -> list[str]:
    return [_OF_HOSTFILE, *map(printable, _paths_by_host(rows))]


def _node_names(hosts: Collection[str]) -> dict[str, str]:
    """Slurm knows a node without its domain, unless two would then be alike, as n1.rack1 and n1.rack2 would."""
    times = Counter(map(short_name, hosts))
    # `short_name` is in lower case, and Slurm minds the case.
    return {host: host[: len(short_name(host))] if times[short_name(host)] == 1 else host for host in hosts}


def _switch_names(paths: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """A unique name that Slurm accepts, for each switch on these paths. A switch's key is the path that ends in it."""
    switches = dict.fromkeys(path[:depth] for path in paths for depth in range(len(path), -1, -1))
    names: dict[tuple[str, ...], str] = {}
    for switch in sorted(switches, key=len, reverse=True):
        name = re.sub(r"[^\w-]+", "_", switch[-1]) if switch else "top"
        while name in names.values():
            name += "_"
        names[switch] = name
    return names


def topology_conf(rows: Sequence[FabricRow]) -> list[str]:
    """In Slurm a switch has nodes or switches, and never both, so hosts beside switches get a leaf of their own."""
    paths = _paths_by_host(rows)
    inner = {(), *(path[:depth] for path in paths.values() for depth in range(len(path)))}
    nodes, node_names = defaultdict(list), _node_names(paths)
    for host, path in paths.items():
        above = path[-1] if path else "top"
        leaf = (*path, f"{above}_hosts") if path in inner else path
        nodes[leaf].append(printable(node_names[host]))
    names, children = _switch_names(nodes), defaultdict(list)
    for switch in filter(None, names):
        children[switch[:-1]].append(names[switch])
    return [
        _OF_TOPOLOGY,
        *(f"SwitchName={names[leaf]} Nodes={','.join(own)}" for leaf, own in nodes.items()),
        *(f"SwitchName={names[parent]} Switches={','.join(own)}" for parent, own in children.items()),
    ]


class FileWriter(Controller):
    def __init__(self, plan: FabricPlan) -> None:
        self._files = plan.files
        self._hosts: list[FabricRow] = []  # in leaf order

    def see(self, record: Record) -> tuple[()]:
        if isinstance(record, FabricRow) and record.test == SEND and not record.rail:
            self._hosts.append(record)
        return ()

    def _knows_leaves(self, is_export: bool) -> bool:
        """A file with one switch that was only guessed would come back as --topology, and be believed."""
        if not self._hosts or self._hosts[0].leaves == UNCLEAR:
            return False
        has_uplinks = any(row.switch for row in self._hosts)
        return not (is_export and may_hide_uplinks(self._hosts[0].leaves, has_uplinks, len(self._hosts)))

    def conclude(self, failure: Failure | None) -> Iterator[Finding]:
        for name, lines in ((self._files.hostfile, hostfile), (self._files.export, topology_conf)):
            if not name or failure:
                continue
            if not self._knows_leaves(is_export=lines is topology_conf):
                yield Finding(topic=Topic.REMARK, text=f"{name} was not written, since the leaves are not known")
                continue
            try:
                write_whole(name, "".join(f"{line}\n" for line in lines(self._hosts)))
            except OSError as error:
                text = f"cannot write {name}: {error.strerror}"
                yield Finding(topic=Topic.OUTPUT, text=text, exit_code=int(Exit.BROKE))
