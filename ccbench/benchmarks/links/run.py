"""A link scan, on every rank."""

import gc
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from ccbench.analysis.links.inquiry import Inquiry
from ccbench.analysis.links.ledger import Ledger
from ccbench.analysis.links.schedule import Cluster
from ccbench.analysis.links.verdict import judge
from ccbench.benchmarks.links import plan
from ccbench.benchmarks.links.conductor import Conductor, Orders
from ccbench.benchmarks.links.end import BYTES, MOST_SETS, End, one_set_bytes
from ccbench.benchmarks.links.wiring import Wiring, wiring_of
from ccbench.config.links import LinkSettings
from ccbench.config.resolve import Settings
from ccbench.config.units import format_memory
from ccbench.job.join import Job
from ccbench.job.stage import Planned
from ccbench.measure.memory import free_bytes
from ccbench.results.records import Finding, Row

_LARGEST_POOL_BYTES = 2**30  # beyond it, one set of buffers will do


def scan(job: Job, settings: Settings) -> Iterator[Planned | Row | Finding]:
    """Every rank must run it to its end. Rank 0 yields the samples as they come, then the rows and the findings."""
    options = settings.of(LinkSettings)
    plan.refuse_empty(settings, Cluster(job.topology, options))
    size_bytes = plan.size_bytes(options, job.device.is_cpu)
    job.progress.mark("allocating", "")
    orders = Orders(job, End(job, size_bytes, _sets(job, settings, size_bytes), options.check))
    wirings = [Wiring(**fields) for fields in job.control.gather(asdict(wiring_of(job)))]
    gc.freeze()  # a collection in a timed block then has little to walk
    if job.rank == 0:
        yield from _lead(job, options, wirings, Conductor(orders, options, size_bytes))
        orders.give(None)
    else:
        while orders.obey_next() is not None:
            pass


def _sets(job: Job, settings: Settings, size_bytes: int) -> int:
    if lack := job.backend.lacks(BYTES, None, size_bytes):
        raise settings.refuse("size", f"is too large: {lack}")
    free, needed = free_bytes(job), one_set_bytes(size_bytes)
    if needed > 0.9 * free:
        fits = f"{2 ** max(0, int(0.8 * free).bit_length() - 21)}M fits"
        raise settings.refuse(
            "size", f"needs {format_memory(needed)} on each rank and {format_memory(free)} are free; {fits}"
        )
    # Both ends may take different counts: every set holds the same.
    return max(1, min(MOST_SETS, min(free // 2, _LARGEST_POOL_BYTES + 2**20) // needed))


def _lead(
    job: Job, options: LinkSettings, wirings: Sequence[Wiring], conductor: Conductor
) -> Iterator[Planned | Row | Finding]:
    sharing = frozenset(rank for rank, wiring in enumerate(wirings) if not wiring.own_card)
    cluster = Cluster(job.topology, options, sharing)
    ledger = Ledger(job.topology, job.shares_device)
    inquiry = Inquiry(cluster, ledger)
    rounds, began = inquiry.planned, time.monotonic()
    yield Planned(2 * sum(map(len, rounds)), tuple(plan.notes(cluster, rounds, job.device.is_cpu)))
    for done, step in enumerate(inquiry.steps(), 1):
        inquiry.take(samples := conductor.measure(step))
        yield from samples
        if done == 1 < len(rounds):
            expected_s = (time.monotonic() - began) * len(rounds)
            text = f"by its first round, the scan should take about {expected_s:.0f} s, and more if it finds suspects"
            yield Finding(topic="note", text=text)
    job.progress.mark("judging", "")
    rated = [
        replace(r, nominal_GBps=wirings[r.src_rank].nominal_GBps(wirings[r.dst_rank], r.path)) for r in ledger.rows
    ]
    verdict = judge(rated, options)
    yield from verdict.rows
    yield from verdict.findings
