"""The job's topology, from --topology or else from Slurm's variables, for any command that needs it."""

import os
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from ccbench.benchmarks.fabric.topology_file import Cabling, from_slurm, read_cabling
from ccbench.benchmarks.fabric.tree import Tree
from ccbench.core.errors import UsageError
from ccbench.core.text import printable
from ccbench.core.topology import Topology, numbered, ranks_by
from ccbench.job.stage import Job
from ccbench.settings.resolve import Settings

GIVE_TOPOLOGY = "give --topology, which `ccbench fabric --export` can write"
RailNics = Sequence[Sequence[Collection[str]]]
"""For each rail, the NICs that each host uses on it."""


def cabling_in_file(settings: Settings) -> Cabling | None:
    try:
        return read_cabling(Path(name)) if (name := settings.values["topology"]) else None
    except ValueError as error:
        raise settings.refuse("topology", printable(str(error))) from None


def known_trees(job: Job, settings: Settings, nics: RailNics) -> list[Tree]:
    """A tree of the job's nodes for each rail of `nics`, on rank 0; none without a topology.

    All ranks call this, and all raise UsageError if the topology does not fit the job.
    """
    return _gathered_trees(job, settings, _first_ranks(job.topology.nodes), nics)


def with_switches(job: Job, settings: Settings) -> Topology:
    """For `--split switch`. All ranks call this."""
    trees = _gathered_trees(job, settings, _first_ranks(job.topology.hosts))
    if not (of_hosts := job.control.broadcast(numbered(trees[0].paths) if trees else ())):
        raise settings.refuse("split", f"needs the leaves; {GIVE_TOPOLOGY}")
    return replace(job.topology, switches=tuple(of_hosts[host] for host in numbered(job.topology.hosts)))


def with_switch_paths(job: Job, settings: Settings) -> Topology:
    """For a command that can do without a topology. All ranks call this, and only rank 0 gets the paths."""
    trees = _gathered_trees(job, settings, _first_ranks(job.topology.hosts), is_optional=True)
    return _with_tree(job.topology, trees[0]) if trees else job.topology


def with_paths_in_file(topology: Topology, settings: Settings) -> Topology:
    """As `with_switch_paths`, for stored runs, which have no job and so only the file."""
    if not (cabling := cabling_in_file(settings)):
        return topology
    try:
        return _with_tree(topology, cabling.tree(list(dict.fromkeys(topology.hosts))))
    except ValueError as error:
        raise settings.refuse("topology", printable(str(error))) from None


def _with_tree(topology: Topology, of_hosts: Tree) -> Topology:
    return replace(topology, switch_paths=tuple(of_hosts.paths[host] for host in numbered(topology.hosts)))


def _first_ranks(labels: Sequence[Hashable]) -> list[int]:
    return [ranks[0] for ranks in ranks_by(labels).values()]


def _gathered_trees(
    job: Job, settings: Settings, ranks: Sequence[int], nics: RailNics = ((),), is_optional: bool = False
) -> list[Tree]:
    """The trees above these ranks' hosts. With `is_optional`, Slurm's variables are ignored if they make no tree."""
    addresses, trees, refusal = job.control.gather(os.environ.get("SLURM_TOPOLOGY_ADDR", "")), [], ""
    hosts = [job.topology.hosts[rank] for rank in ranks]
    try:
        if job.rank == 0:
            cabling = cabling_in_file(settings) or from_slurm(hosts, [addresses[rank] for rank in ranks])
            trees = _trees_of_rails(cabling, hosts, nics) if cabling else []
    except UsageError as error:
        refusal = str(error)
    except ValueError as error:
        if settings.values["topology"]:
            refusal = printable(f"{settings.cite('topology')} {error}")
        elif not is_optional:
            refusal = printable(f"SLURM_TOPOLOGY_ADDR {error}")
    if refusal := job.control.broadcast(refusal):
        raise UsageError(refusal)
    return trees


def _trees_of_rails(cabling: Cabling, hosts: Sequence[str], nics: RailNics) -> list[Tree]:
    trees = [cabling.tree(hosts, of_rail) for of_rail in nics]
    for rail, tree in enumerate(trees):
        if sorted(tree.hosts.values()) != sorted(trees[0].hosts.values()):
            raise ValueError(f"groups the hosts in one way on rail 0 and in another on rail {rail}")
    return trees
