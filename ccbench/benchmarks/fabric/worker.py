"""`ccbench fabric` on every rank. Rank 0 runs the survey, and tells each rank its task in every round."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from ccbench.benchmarks.fabric.assess import assess
from ccbench.benchmarks.fabric.hosts import Hosts, WrongDataError
from ccbench.benchmarks.fabric.leaves import known_trees
from ccbench.benchmarks.fabric.plan import FabricPlan
from ccbench.benchmarks.fabric.rounds import Rounds
from ccbench.benchmarks.fabric.row import DATA, FabricRow
from ccbench.benchmarks.fabric.stream import pool_bytes
from ccbench.benchmarks.fabric.survey import FEWEST_HOSTS, Survey
from ccbench.benchmarks.fabric.traffic import (
    LARGEST_RING_MESSAGES,
    congestion_rows,
    incast_rows,
    incast_senders,
    order_rows,
)
from ccbench.benchmarks.fabric.tree import Tree
from ccbench.benchmarks.links.worker import hold_to_own_ports
from ccbench.core.errors import TooFewRanksError
from ccbench.core.text import counted, some
from ccbench.core.topology import ranks_by
from ccbench.job.stage import Extended, Job, Planned, Results
from ccbench.measure.memory import FreeMemory
from ccbench.results.records import Metric
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Criteria

_LARGEST_BYTES, _LARGEST_ON_CPU_BYTES = 2**28, 2**24
_MEMORY_SHARE = 0.5  # of what is free, that a size of our own choice may take


def measure(job: Job, plan: FabricPlan) -> Results:
    _refuse_unfit_nodes(job, plan)
    largest_bytes = _largest_size(job, plan)
    rounds = Rounds(job)
    hosts = Hosts(job, plan, rounds, hold_to_own_ports(job))
    trees: Sequence[Tree | None] = known_trees(job, plan.settings, hosts.nics() if job.rank == 0 else ())
    trees = trees or [None] * hosts.rails
    rows: list[FabricRow] = []
    if job.rank == 0:
        source, leaves = plan.options.topology or "Slurm's variables", "the leaves will be inferred"
        if trees[0]:
            leaves = f"{counted(len(trees[0].leaves), 'group')} of hosts, from {source}"
        yield Planned(1, (f"plan: {counted(len(hosts.names), 'host')} on {counted(hosts.rails, 'rail')}; {leaves}",))
        rows = _survey(job, plan, hosts, trees, largest_bytes)
    # The other ranks do all their tasks in this loop. Rank 0 gets here after the survey, and sends them None.
    while rounds.run([None] * job.size if job.rank == 0 else []) is not None:
        pass
    # The error counters' totals for the whole run go in the first row.
    last = rounds.engine.finish(rows[:1], [range(job.size)] if rows else [])
    findings = list(job.paths.update(job.control))
    if job.rank == 0:
        fell_back = ",".join(job.paths.fell_back(range(job.size)))
        rows = [
            replace(row, row=rounds.engine.rows, fell_back=fell_back, cpu_wait_pct=median(rounds.cpu_waits_pct))
            for row in (*last, *rows[1:])
            if isinstance(row, FabricRow)
        ]
        yield Extended(len(rows))
        yield from rounds.metrics
        yield from (record for record in last if isinstance(record, Metric))
        yield from findings
        yield from assess(StoredRun.of_rows("fabric", rows), rows, Criteria()).rows


def _refuse_unfit_nodes(job: Job, plan: FabricPlan) -> None:
    nodes = ranks_by(job.topology.nodes)
    if len(nodes) < 2:
        raise TooFewRanksError("a fabric needs two hosts and these ranks are on one; start it with srun or mpirun")
    for ranks in nodes.values():
        if len(hosts := job.topology.hosts_of(ranks)) > 1:
            raise plan.settings.refuse(
                "ranks_per_node", f"makes one node of {some(hosts)}, and a fabric is tested host by host; leave it out"
            )


def held_bytes(size_bytes: int, backend: str, nhosts: int) -> int:
    """The most that a rank holds at once: a pool for each sender of an incast, or one beside an all_reduce's buffer."""
    pool = pool_bytes(size_bytes)
    return max(incast_senders(backend, nhosts) * pool, pool + LARGEST_RING_MESSAGES * size_bytes)


def _largest_size(job: Job, plan: FabricPlan) -> int:
    free_memory, nhosts = FreeMemory.agreed(job), len(set(job.topology.nodes))
    most_bytes = _LARGEST_ON_CPU_BYTES if job.device.is_cpu else _LARGEST_BYTES
    size_bytes = plan.options.size or most_bytes
    needed_bytes = held_bytes(size_bytes, job.backend.name, nhosts)
    if plan.options.size and needed_bytes > free_memory.free_bytes:
        raise free_memory.refusal(
            plan.settings, "size", needed_bytes, free_memory.fitting_size(needed_bytes / size_bytes)
        )
    return min(most_bytes, free_memory.fitting_count(needed_bytes / size_bytes / _MEMORY_SHARE))


def _survey(job: Job, plan: FabricPlan, hosts: Hosts, trees: Sequence[Tree | None], largest: int) -> list[FabricRow]:
    assert job.inventory
    blank = FabricRow(
        test="",
        limit=plan.options.oversubscription,
        tolerance_pct=plan.options.tolerance,
        nics_loaded_pct=hosts.nics_loaded_pct(),
        wrong=0,
        nranks=job.size,
        backend=job.inventory.backend,
        device=job.inventory.device,
        shared_device=job.shares_device,
    )
    try:
        hosts.choose_size(largest)
        blank = replace(blank, size_bytes=hosts.size_bytes)
        survey = Survey(hosts, hosts.names, trees, blank)
        rows = survey.run()
        if len(hosts.names) >= FEWEST_HOSTS:
            rows += [*incast_rows(hosts, survey.tree, rows, blank), *congestion_rows(hosts, survey.tree, blank)]
        if plan.files.hostfile:
            rows += order_rows(hosts, survey.tree, blank)
        return rows
    except WrongDataError as error:
        names, fault = job.topology.hosts_of(error.ranks), error.fault
        wrong = replace(blank, test=DATA, nhosts=len(names), hosts=",".join(names), wrong=fault.wrong)
        return [replace(wrong, status="wrong", reason=str(fault))]
