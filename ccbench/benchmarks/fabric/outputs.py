"""--hostfile and --export, which are written from the rows once the run has ended."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ccbench.benchmarks.fabric.row import SEND, UNCLEAR, FabricRow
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


def hostfile(hosts: Sequence[FabricRow]) -> list[str]:
    return [_OF_HOSTFILE, *(printable(row.hosts) for row in hosts)]


def topology_conf(hosts: Sequence[FabricRow]) -> list[str]:
    """In Slurm a switch has nodes or switches, and never both, so hosts beside switches get a leaf of their own."""
    names = {name: re.sub(r"[^\w-]+", "_", name) for row in hosts for name in row.path}
    top = "top"
    while top in names.values():
        top += "_"
    paths = [(top, *(names[name] for name in row.path)) for row in hosts]
    inner = {name for path in paths for name in path[:-1]}
    nodes, switches = defaultdict(list), defaultdict(list)
    for row, path in zip(hosts, paths, strict=True):
        path += (f"{path[-1]}_hosts",) if path[-1] in inner else ()
        nodes[path[-1]].append(printable(short_name(row.hosts) if "." in row.hosts else row.hosts))
        for depth in reversed(range(len(path) - 1)):
            switches[path[depth]].append(path[depth + 1])
    return [
        _OF_TOPOLOGY,
        *(f"SwitchName={name} Nodes={','.join(own)}" for name, own in nodes.items()),
        *(f"SwitchName={name} Switches={','.join(dict.fromkeys(own))}" for name, own in switches.items()),
    ]


class FileWriter(Controller):
    def __init__(self, plan: FabricPlan) -> None:
        self._files = plan.files
        self._hosts: list[FabricRow] = []  # in leaf order

    def see(self, record: Record) -> tuple[()]:
        if isinstance(record, FabricRow) and record.test == SEND and not record.rail:
            self._hosts.append(record)
        return ()

    def conclude(self, failure: Failure | None) -> Iterator[Finding]:
        for name, lines in ((self._files.hostfile, hostfile), (self._files.export, topology_conf)):
            if not name or failure:
                continue
            if not self._hosts or self._hosts[0].leaves == UNCLEAR:
                yield Finding(topic=Topic.REMARK, text=f"{name} was not written, since the leaves are not known")
                continue
            try:
                write_whole(name, "".join(f"{line}\n" for line in lines(self._hosts)))
            except OSError as error:
                text = f"cannot write {name}: {error.strerror}"
                yield Finding(topic=Topic.OUTPUT, text=text, exit_code=int(Exit.BROKE))
