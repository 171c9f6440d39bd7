"""`ccbench links --results`: a scan's rows from stored scans, or from runs on two hosts each."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from ccbench.benchmarks.fabric.leaves import with_paths_in_file
from ccbench.benchmarks.links import BENCHMARK
from ccbench.benchmarks.links.assess import assess
from ccbench.benchmarks.links.causes import ranks_of
from ccbench.benchmarks.links.pair_runs import of_pair_runs
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.row import LinkRow, pooled
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.core.errors import UsageError
from ccbench.core.text import some
from ccbench.core.topology import Topology
from ccbench.core.units import format_size
from ccbench.results.records import HostInfo, Run
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria
from ccbench.verdict.events import not_judged
from ccbench.verdict.runs import JudgedRun, in_order, judged_run_of, still_counting, with_one_spelling


def from_stored(plan: LinksPlan, runs: Sequence[StoredRun]) -> StoredRun:
    runs = in_order(runs)
    found = _of_scans(runs) if any(stored.run.command == "links" for stored in runs) else of_pair_runs(plan, runs)
    if plan.options.topology:
        found = replace(found, rows=tuple(_with_distances(plan, _links_of(found))))
    given = {key: value for key, value in plan.settings.values.items() if key in plan.settings.given}
    return replace(found, rows=tuple(assess(found, _links_of(found), Criteria(settings=given)).rows)).dated_by(runs)


def _with_distances(plan: LinksPlan, rows: Sequence[LinkRow]) -> Iterator[LinkRow]:
    hosts = list(dict.fromkeys(host for row in rows for host in (row.src_host, row.dst_host)))
    topology, numbers = with_paths_in_file(Topology.of(hosts), plan.settings), {host: n for n, host in enumerate(hosts)}
    for row in rows:
        switches = topology.switches_between(numbers[row.src_host], numbers[row.dst_host])
        yield row if row.path == SCALEUP else replace(row, switches=switches)


def _of_scans(runs: Sequence[StoredRun]) -> StoredRun:
    if other := next((stored for stored in runs if stored.run.command != "links"), None):
        raise UsageError(f"{other.source} holds a run that is no scan; give the scans alone, or pick with --run-id")
    scans = with_one_spelling(runs)
    counting = still_counting(
        [judged_run_of(own, BENCHMARK.assessed(own, _links_of(own), Criteria())) for own in scans]
    )
    if len(counting) == 1:
        (stored,) = (scan.run for scan in counting)
        lacks = stored.lacks and f"{stored.source} is incomplete: {stored.lacks}"
        run = replace(stored.run, nranks=stored.run.nranks or len(ranks_of(_links_of(stored))))
        return StoredRun(run=run, rows=tuple(_links_of(stored)), lacks=lacks, outcome=stored.outcome)
    by_pair = defaultdict(list)
    rows = _with_common_ranks(counting)
    for row in rows:
        by_pair[row.ends].append(row)
    if len(sizes := {row.size_bytes or 0 for row in rows}) > 1:
        raise UsageError(f"these scans are at {some(map(format_size, sorted(sizes)))}; pick one with --run-id")
    if len({row.load for row in rows}) > 1:
        raise UsageError("some of these scans ran under --load and some did not; pick one with --run-id")
    broken = [
        replace(
            not_judged(stored, f"is incomplete: {stored.lacks}"), hosts=stored.outcome.hosts if stored.outcome else ()
        )
        for stored in (scan.run for scan in counting if not scan.is_whole)
    ]
    hosts = tuple(HostInfo(name=name) for name in dict.fromkeys(host for scan in counting for host in scan.hosts))
    run = Run(run_id="", command="links", nranks=len(ranks_of(rows)), hosts=hosts)
    return StoredRun(run=run, rows=tuple(map(pooled, by_pair.values())), findings=tuple(broken))


def _with_common_ranks(scans: Sequence[JudgedRun[Assessment]]) -> list[LinkRow]:
    """The rows that still count. A rank is known by its host and its place there, whatever its number was."""
    ranks: dict[Hashable, int] = {}
    nodes: dict[Hashable, int] = {}
    found = []
    for scan in scans:
        rows, replaced = _links_of(scan.run), set(scan.hosts) - set(scan.counts_for)
        ends = {(r.src_rank, r.src_host, r.src_node) for r in rows} | {
            (r.dst_rank, r.dst_host, r.dst_node) for r in rows
        }
        first: dict[str, tuple[int, int]] = {}  # for each host: its ranks so far, and its first node
        new = {}
        for rank, host, node in sorted(ends):
            place, first_node = first.get(host, (0, node or 0))
            first[host] = place + 1, first_node
            node = nodes.setdefault((host, (node or 0) - first_node), len(nodes))
            new[rank] = ranks.setdefault((host, place), len(ranks)), node
        repaired = replaced.intersection(scan.blamed)
        for row in rows:
            # A later scan speaks for a pair if it has replaced both hosts, or the one that this scan blamed.
            if replaced.issuperset(row.host_names) or not repaired.isdisjoint(row.host_names):
                continue
            (src, src_node), (dst, dst_node) = new[row.src_rank], new[row.dst_rank]
            # A scan that broke has not measured its suspects again, so only its faults count.
            if scan.is_whole or row.status in ("wrong", "failed") or row.wrong_compute:
                found.append(replace(row, src_rank=src, dst_rank=dst, src_node=src_node, dst_node=dst_node))
    return found


def _links_of(stored: StoredRun) -> list[LinkRow]:
    return [row for row in stored.measurements if isinstance(row, LinkRow)]
