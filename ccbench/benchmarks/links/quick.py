"""The quick scan of `preflight` and `replay`: every NIC sends and receives with two partners, within a given time.

It pairs ranks along their rails and inside their scale-up groups, and spends what time is left on the suspects. Unlike
a full scan it runs after other collectives, when NCCL has read its variables. So each rank uses the NIC that NCCL
chooses for it, which is the one that the job would use.
"""

import os
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.quick_plan import QuickCluster, quick_planner
from ccbench.benchmarks.links.retest_planner import ScanStep
from ccbench.benchmarks.links.row import LinkRow, LinkSample
from ccbench.benchmarks.links.wiring import Wiring, wiring_of
from ccbench.benchmarks.links.worker import Endpoint, Scanner, buffer_sets, end_scan
from ccbench.job.stage import Job

# The buffers are kept small, since each set is filled before it is used, and that takes from the budget.
_MOST_CPU_POOL_BYTES, _MOST_DEVICE_POOL_BYTES = 2**24, 2**29


def quick_scan(job: Job, plan: LinksPlan, until_s: float) -> Generator[Any, None, list[LinkRow]]:
    """Every rank runs it to its end. Rank 0 yields the records, and returns the rows among them.

    `until_s` is on rank 0's monotonic clock.
    """
    size_bytes, on_cpu = plan.size_bytes(job.device.is_cpu), job.device.is_cpu
    if not QuickCluster.of(job.topology, plan.options, on_cpu).pairs_in_scope():
        return []
    job.progress.mark("allocating", "")
    most_bytes = _MOST_CPU_POOL_BYTES if on_cpu else _MOST_DEVICE_POOL_BYTES
    sets = min(buffer_sets(job, plan, size_bytes), max(1, most_bytes // size_bytes))
    scanner = Scanner(plan.options, Endpoint(job, size_bytes, sets, checking=True), brief=True)
    wirings = job.control.gather(_own_wiring(job), Wiring)
    if job.rank:
        scanner.finish([])
        return []
    sharing = frozenset(rank for rank, wiring in enumerate(wirings) if not wiring.own_nic)
    ledger = Ledger(job.topology, plan.options, job.shares_device, job.backend.name)
    planner = quick_planner(QuickCluster.of(job.topology, plan.options, on_cpu, sharing), ledger)
    timer = _StepTimer(until_s)
    for step in timer.while_there_is_time(planner.steps()):
        records = scanner.measure(step) or []
        planner.take(record for record in records if isinstance(record, LinkSample))
        yield from records
    rows = [replace(row, cut_short=timer.ran_out) for row in ledger.final_rows()]
    last = list(end_scan(job, scanner, rows, wirings))
    yield from last
    return [row for row in last if isinstance(row, LinkRow)]


def _own_wiring(job: Job) -> Wiring:
    wiring = wiring_of(job.nics, job.device, job.backend.name, job.local_size, job.settings.share_device)
    # With NCCL's default channels a healthy pair need not fill a fast NIC, so its nominal rate is no standard.
    fills_nic = "NCCL_NCHANNELS_PER_NET_PEER" in os.environ
    return replace(wiring, has_rdma=wiring.has_rdma and fills_nic)


class _StepTimer:
    def __init__(self, until_s: float) -> None:
        self._until_s = until_s
        self.ran_out = False

    def while_there_is_time(self, steps: Iterable[ScanStep]) -> Iterator[ScanStep]:
        """Each step is expected to take as long as the last, and is begun only if it would then end in time."""
        last_s = 0.0
        for step in steps:
            began_s = time.monotonic()
            if began_s + last_s > self._until_s:
                self.ran_out = True
                return
            yield step
            last_s = time.monotonic() - began_s
