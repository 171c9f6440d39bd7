"""Work on some of a job's hosts, as if the launcher had started only those. Their ranks are numbered anew from 0."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import msgspec

from ccbench.core.communicator import Backend, Communicator
from ccbench.core.errors import Finding
from ccbench.core.topology import Topology, numbered
from ccbench.job.paths import Paths
from ccbench.job.stage import Extended, Job, JobInventory, Planned, Results
from ccbench.results.records import Metric, RankInfo, Row


class _RenumberedBackend:
    def __init__(self, backend: Backend, members: Sequence[int]) -> None:
        self._backend, self._members = backend, members

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def connect(self, ranks: Sequence[int], timeout_s: float | None = None) -> Communicator:
        return self._backend.connect([self._members[rank] for rank in ranks], timeout_s)


def ranks_without(ranks: Sequence[RankInfo], hosts: Collection[str]) -> tuple[RankInfo, ...]:
    return tuple(replace(info, rank=rank) for rank, info in enumerate(r for r in ranks if r.host not in hosts))


def without_hosts(
    job: Job, left_out: Collection[str], work: Callable[[Job], Results], rows: Iterable[type[Row]]
) -> Results:
    """Every rank calls this, and rank 0 yields the results even if it is left out. `rows` are the kinds among them."""
    members = [rank for rank, host in enumerate(job.topology.hosts) if host not in left_out]
    if inventory := job.inventory:
        hosts = tuple(host for host in inventory.hosts if host.name not in left_out)
        yield (inventory := replace(inventory, ranks=ranks_without(inventory.ranks, left_out), hosts=hosts))
    # The first member becomes the subset's rank 0, so it alone gets the inventory.
    inventories = [inventory if rank == members[0] else None for rank in range(job.size)] if job.rank == 0 else []
    inventory = job.control.scatter(inventories, JobInventory | None)
    if job.rank not in members:
        job.progress.mark("standing aside", "")
    if job.rank in members:
        results = _on_members(job, members, inventory, work)
        if members[0] == 0:
            yield from results
        else:
            job.control.report_to_rank_0(members, (msgspec.json.encode([type(r).__name__, r]) for r in results))
    elif job.rank == 0:
        kinds = {kind.__name__: kind for kind in (Planned, Extended, Metric, Finding, *rows)}
        for line in job.control.relay(members):
            name, fields = msgspec.json.decode(line)
            yield msgspec.convert(fields, kinds[name])
    job.control.reunite()


def _on_members(
    job: Job, members: Sequence[int], inventory: JobInventory | None, work: Callable[[Job], Results]
) -> Results:
    whole = job.topology
    nodes = numbered([whole.nodes[rank] for rank in members])
    groups = numbered([whole.scaleup_groups[rank] for rank in members])
    topology = Topology(tuple(whole.hosts[r] for r in members), nodes, tuple(whole.rails[r] for r in members), groups)
    part = replace(
        job,
        backend=cast(Backend, _RenumberedBackend(job.backend, members)),
        control=job.control.among(members),
        topology=topology,
        me=replace(job.me, rank=members.index(job.rank)),
        inventory=inventory,
        paths=Paths(job.paths.log, inventory.hosts if inventory else ()),
    )
    yield from work(part)
    yield from part.paths.close_stage(part.control)
