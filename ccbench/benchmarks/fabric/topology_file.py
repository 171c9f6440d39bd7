"""Reads which hosts are cabled to which switch: Slurm's files and variables, ibnetdiscover, and Kubernetes' labels.

The readers raise ValueError with the cause, worded to follow the file's name.
"""

import csv
import graphlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from ccbench.benchmarks.fabric.tree import Tree
from ccbench.core.hostlist import expand_hostlist
from ccbench.core.inputs import text_lines, why_unreadable
from ccbench.core.text import counted, one_line, some
from ccbench.verdict.host_names import HostNames

_LABELS = (  # of each provider, from the leaf up
    tuple(f"fabric.topograph.run/tier-{tier}" for tier in range(8)),
    tuple(f"network.topology.nvidia.com/{tier}" for tier in ("leaf", "spine", "core")),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (4, 3, 2, 1)),
    ("cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"),
    ("oci.oraclecloud.com/host.rack_id", "oci.oraclecloud.com/host.network_block_id"),
)
_IB_NODE = re.compile(r'(Switch|Ca|Hca|Rt)\s+\d+\s+"([^"]+)"(?:\s*#\s*"([^"]*)")?')
_IB_PORT = re.compile(r'\[\d+\][^"]*"([^"]+)"\[\d+\][^#]*(?:#\s*"([^"]*)")?')


@dataclass
class Cabling:
    children: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # the switches under each
    ports: list[tuple[str, str, str]] = field(default_factory=list)  # a host, its NIC if known, and its leaf
    cables: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # between switches, with no "up"

    def add_path(self, host: str, switches: Sequence[str]) -> None:
        """From the leaf up."""
        self.ports.append((host, "", switches[0]))
        for child, parent in pairwise(switches):
            self.children[parent].add(child)

    def tree(self, hosts: Sequence[str], nics: Sequence[Collection[str]] = ()) -> Tree:
        """`nics` has those that each host uses on this rail. Where none is known, all of its NICs count."""
        spelling, ports = HostNames([*hosts, *(host for host, _, _ in self.ports)]), defaultdict(list)
        for host, nic, leaf in self.ports:
            ports[spelling[host]].append((nic, leaf))
        if absent := list(dict.fromkeys(host for host in hosts if spelling[host] not in ports)):
            raise ValueError(
                f"lacks {counted(len(absent), 'host')} of this job: {some(absent)}; it has {some(ports, 3)}"
            )
        on_leaf = defaultdict(set)
        for number, host in enumerate(hosts):
            own = ports[spelling[host]]
            on_this_rail = [leaf for nic, leaf in own if nics and nic in nics[number]]
            for leaf in on_this_rail or [leaf for _, leaf in own]:
                on_leaf[leaf].add(number)
        children = self._away_from(on_leaf) if self.cables else self.children
        below: dict[str, frozenset[int]] = {}
        heights: dict[str, int] = {}
        for switch in _bottom_up({leaf: set() for leaf in on_leaf} | children):
            under = children.get(switch, ())
            below[switch] = frozenset(on_leaf.get(switch, ())).union(*(below[child] for child in under))
            heights[switch] = 1 + max((heights[child] for child in under), default=0)
        return Tree.of_switches(below, heights, hosts)

    def _away_from(self, leaves: Iterable[str]) -> dict[str, set[str]]:
        """A cable has no direction, so a switch counts as above its neighbours that are nearer to the job's hosts."""
        children: dict[str, set[str]] = {leaf: set() for leaf in leaves}
        level = set(children)
        while above := {other for switch in level for other in self.cables[switch]} - children.keys():
            children |= {switch: self.cables[switch] & level for switch in above}
            level = above
        return children


def _bottom_up(children: dict[str, set[str]]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(children).static_order())
    except graphlib.CycleError as error:
        raise ValueError(f"has a loop: {' is under '.join(error.args[1])}") from None


def read_cabling(path: Path) -> Cabling:
    """The format is told from the content."""
    try:
        lines = [line.rstrip() for line in text_lines(path)]
    except (OSError, EOFError) as error:
        raise ValueError(f"cannot be read: {why_unreadable(path, error)}") from None
    if any('""S-' in line for line in lines):
        lines = [_unquoted(line) for line in lines]
    if any(re.match(r"\s*(SwitchName|BlockName)\s*=", line, re.IGNORECASE) for line in lines):
        cabling = _topology_conf(lines)
    elif any(_IB_NODE.match(line.strip()) for line in lines):
        cabling = _ibnetdiscover(lines)
    else:
        cabling = _structured("\n".join(lines))
    if not cabling.ports:
        raise ValueError("puts no host under a switch")
    _bottom_up(cabling.children)
    return cabling


def _unquoted(line: str) -> str:
    """A spreadsheet opens ibnetdiscover's output as a table. It doubles quotes, and drops those that begin a field."""
    try:
        fields = next(csv.reader([line], delimiter="\t"), [])
    except csv.Error:
        return line
    return "\t".join(re.sub(r"^([SHR]-\w+)(?=\[)", r'"\1"', field) for field in fields)


def from_slurm(hosts: Sequence[str], addresses: Sequence[str]) -> Cabling | None:
    """Reads each host's SLURM_TOPOLOGY_ADDR, such as `trunk.twig1.elm03`. Without a topology it holds only the node."""
    cabling = Cabling()
    for host, address in zip(hosts, addresses, strict=True):
        switches = address.removesuffix(f".{host}") if address.endswith(f".{host}") else address.rpartition(".")[0]
        if address == host or not switches.strip("."):
            return None
        cabling.add_path(host, [name for name in reversed(switches.split(".")) if name])
    return cabling


def _from_entries(entries: Iterable[tuple[str, str, str, str]]) -> Cabling:
    """An entry is its place in the file, a switch's name, its list of hosts, and its list of switches."""
    cabling = Cabling()
    for where, switch, hosts, children in entries:
        try:
            if not switch or not (hosts or children):
                raise ValueError("a switch needs a name, and `Nodes` or `Switches`; check their spelling")
            if switch in cabling.children:
                raise ValueError(f"{switch} is defined twice")
            cabling.children[switch] = set(expand_hostlist(children))
            cabling.ports += [(host, "", switch) for host in expand_hostlist(hosts)]
        except ValueError as error:
            raise ValueError(f"is malformed in {where}: {error}") from None
    for switch, under in cabling.children.items():
        if unknown := sorted(under - cabling.children.keys()):
            raise ValueError(f"puts {some(unknown)} under {switch}, and does not define it")
    return cabling


def _topology_conf(lines: Sequence[str]) -> Cabling:
    entries, pending, word = [], "", r'(\w+)\s*=\s*("[^"]*"|[^\s=]+(?=\s|$))'
    for number, line in enumerate([*lines, ""], 1):
        pending += line.partition("#")[0].rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        keys = {key.lower(): value.strip('"') for key, value in re.findall(word, pending)}
        if stray := re.sub(word, "", pending).strip():
            raise ValueError(f"is malformed in line {number}: {stray[:40]!r} is not KEY=VALUE")
        if keys and "blocksizes" not in keys:
            name = keys.get("switchname") or keys.get("blockname", "")
            entries.append((f"line {number}", name, keys.get("nodes", ""), keys.get("switches", "")))
        pending = ""
    return _from_entries(entries)


def _ibnetdiscover(lines: Sequence[str]) -> Cabling:
    described: dict[str, str] = {}
    switches, cables, node = set(), [], ""
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _IB_NODE.match(line):
            node, described[found[2]] = found[2], found[3] or ""
            if found[1] == "Switch":
                switches.add(node)
        elif node and (found := _IB_PORT.match(line)):
            cables.append((node, found[1]))
            described.setdefault(found[1], found[2] or "")
        elif line.startswith("["):
            raise ValueError(f"is malformed in line {number}: {line[:40]!r} is not a port of a node")
    # A managed switch describes itself as MF0;NAME:MODEL/U1. Unmanaged ones all have their model's name.
    short = {guid: re.sub(r"^MF0;|:.*", "", described[guid]).strip() for guid in switches}
    taken = list(short.values())
    names = {
        guid: name if re.fullmatch(r"\S+", name) and taken.count(name) == 1 else guid for guid, name in short.items()
    }
    cabling = Cabling()
    for one, other in (cable for cable in cables if cable[0] in switches):
        if other in switches:
            cabling.cables[names[one]].add(names[other])
            cabling.cables[names[other]].add(names[one])
        elif other.startswith("S-"):
            raise ValueError(f"is cut short: {names[one]} is cabled to the switch {other}, which it does not list")
        elif words := described[other].split():
            cabling.ports.append((words[0], words[-1], names[one]))
    return cabling


def _structured(text: str) -> Cabling:
    try:
        data = json.loads(text) if text.lstrip().startswith("{") else yaml.load(text, yaml.BaseLoader)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise ValueError(f"is malformed: {one_line(error, 160)}") from None
    try:
        if isinstance(data, dict) and "items" in data:
            return _kubernetes([node["metadata"] for node in data["items"]])
        if isinstance(data, list) and data and all("topology" in each for each in data):
            return _topology_yaml(data)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"is malformed: an entry lacks a key, or has the wrong type ({error})") from None
    raise ValueError("is not a topology.conf, a topology.yaml, or the output of ibnetdiscover or kubectl get nodes")


def _topology_yaml(topologies: list[dict[str, Any]]) -> Cabling:
    """A tree says more of the switches than blocks do. Among several, the cluster's default counts."""

    def listed(value: str | list[str]) -> str:
        return value if isinstance(value, str) else ",".join(value)

    chosen = max(topologies, key=lambda t: ("tree" in t, "block" in t, t.get("cluster_default", "").lower() == "true"))
    entries = chosen["tree"]["switches"] if "tree" in chosen else chosen.get("block", {}).get("blocks", [])
    return _from_entries(
        (f"entry {n}", e.get("switch") or e.get("block", ""), listed(e.get("nodes", "")), listed(e.get("children", "")))
        for n, e in enumerate(entries, 1)
    )


def _kubernetes(nodes: list[dict[str, Any]]) -> Cabling:
    def path(node: dict[str, Any], keys: Sequence[str]) -> list[str]:
        return [str(node["labels"][key]) for key in keys if node.get("labels", {}).get(key)]

    keys = max(_LABELS, key=lambda keys: sum(bool(path(node, keys)) for node in nodes))
    paths = {str(node["name"]): own for node in nodes if (own := path(node, keys))}
    if not paths:
        raise ValueError(f"has no node with a label that names its switch, such as {_LABELS[0][0]}")
    # A value may be unique only under its parent, as a rack's number is.
    places = defaultdict(set)
    for own in paths.values():
        for tier, name in enumerate(own):
            places[name].add(tuple(own[tier:]))
    cabling = Cabling()
    for host, own in paths.items():
        unique = [name if len(places[name]) == 1 else "-".join(reversed(own[tier:])) for tier, name in enumerate(own)]
        cabling.add_path(host, unique)
    return cabling
