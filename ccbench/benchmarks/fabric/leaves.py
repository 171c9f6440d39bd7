"""The job's topology, from --topology or else from Slurm's variables, for any command that needs it."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ccbench.benchmarks.fabric.topology_file import Cabling, from_slurm, read_cabling
from ccbench.benchmarks.fabric.tree import Tree
from ccbench.core.errors import UsageError
from ccbench.core.text import printable
from ccbench.core.topology import Topology, numbered, ranks_by
from ccbench.job.stage import Job
from ccbench.settings.resolve import Settings


def cabling_in_file(settings: Settings) -> Cabling | None:
    try:
        return read_cabling(Path(name)) if (name := settings.values["topology"]) else None
    except ValueError as error:
        raise settings.refuse("topology", printable(str(error))) from None


def known_trees(job: Job, settings: Settings, nics: Sequence[Sequence[Collection[str]]] = ((),)) -> list[Tree]:
    """A tree of the job's nodes for each rail of `nics`, on rank 0; none without a topology.

    All ranks call this, and all raise UsageError if the topology does not fit the job.
    """
    addresses, trees, refusal = job.control.gather(os.environ.get("SLURM_TOPOLOGY_ADDR", "")), [], ""
    firsts = [ranks[0] for ranks in ranks_by(job.topology.nodes).values()]
    hosts = [job.topology.hosts[rank] for rank in firsts]
    try:
        if job.rank == 0 and (
            cabling := cabling_in_file(settings) or from_slurm(hosts, [addresses[r] for r in firsts])
        ):
            trees = [cabling.tree(hosts, of_rail) for of_rail in nics]
            shapes = [sorted(tree.hosts.values()) for tree in trees]
            if unlike := [rail for rail, shape in enumerate(shapes) if shape != shapes[0]]:
                raise ValueError(f"groups the hosts in one way on rail 0 and in another on rail {unlike[0]}")
    except UsageError as error:
        refusal = str(error)
    except ValueError as error:
        source = settings.cite("topology") if settings.values["topology"] else "SLURM_TOPOLOGY_ADDR"
        refusal = printable(f"{source} {error}")
    if refusal := job.control.broadcast(refusal):
        raise UsageError(refusal)
    return trees


def with_switches(job: Job, settings: Settings) -> Topology:
    """For `--split switch`. All ranks call this."""
    trees = known_trees(job, settings)
    if not (of_nodes := job.control.broadcast(numbered(trees[0].paths) if trees else ())):
        raise settings.refuse("split", "needs the leaves; give --topology, which `ccbench fabric --export` can write")
    return replace(job.topology, switches=tuple(of_nodes[node] for node in job.topology.nodes))
