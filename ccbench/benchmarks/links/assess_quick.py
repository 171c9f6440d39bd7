"""Judges a quick scan, which measures only a few pairs and may run out of time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ccbench.benchmarks.links.assess import assess
from ccbench.benchmarks.links.causes import ranks_of
from ccbench.benchmarks.links.quick_plan import QuickCluster, is_lone_node
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.schedule import pair_of
from ccbench.benchmarks.links.settings import SCALEUP
from ccbench.core.errors import Topic
from ccbench.core.text import ranks_named, some
from ccbench.results.stored import StoredRun
from ccbench.verdict.assessment import Assessment, Criteria, Symptom


def assess_quick_scan(
    rows: Sequence[LinkRow], cluster: QuickCluster, lacks: str = "", written: Mapping[str, str] | None = None
) -> Assessment:
    """Judges the rows as `links` does, and is INCONCLUSIVE where they cover too little.

    `lacks` says why the scan broke. `written` has the user's settings as typed, so that limits appear in their unit.
    """
    found = assess(StoredRun.of_rows("links", rows, lacks), rows, Criteria(written=written or {}))
    symptoms = [symptom for symptom in found.symptoms if symptom.topic != Topic.HEALTHY]
    if lacks:
        return replace(found, symptoms=symptoms)
    if doubt := _incomplete_lone_node(rows, cluster):
        symptoms = [symptom for symptom in symptoms if symptom.status not in ("slow", "inconclusive")]
        return replace(found, symptoms=[*symptoms, doubt])
    return replace(found, symptoms=[*symptoms, *_ranks_left_out(rows, cluster)])


def _incomplete_lone_node(rows: Sequence[LinkRow], cluster: QuickCluster) -> Symptom | None:
    """Without all its pairs, a slow link cannot be told from one that is slower by design. A limit needs no others."""
    is_held_to_equals = any(not (row.limit_GBps or row.shared_device) for row in rows if row.path == SCALEUP)
    if not (is_lone_node(cluster.topology) and is_held_to_equals):
        return None
    measured, planned = {pair_of(*row.ends) for row in rows}, set(cluster.pairs())
    if planned <= measured:
        return None
    return Symptom(
        "inconclusive",
        "inconclusive",
        f"the speed of the links inside {rows[0].src_host} was not judged",
        evidence=f"time ran out after {len(measured)} of {len(planned)} pairs, and a lone node needs all",
        advice="give it more time, or run `ccbench links`",
    )


def _ranks_left_out(rows: Sequence[LinkRow], cluster: QuickCluster) -> Iterator[Symptom]:
    topology = cluster.topology
    ngroups, nranks = len(set(topology.scaleup_groups)), len(topology.hosts)
    rows_by_place = {}
    if ngroups > 1:
        rows_by_place["over the network"] = [row for row in rows if row.path != SCALEUP]
    if ngroups < nranks and not cluster.on_cpu:
        rows_by_place["inside the scale-up group"] = [row for row in rows if row.path == SCALEUP]
    for place, own_rows in rows_by_place.items():
        measured = set(ranks_of(own_rows))
        if left_out := [rank for rank in cluster.ranks_to_measure if rank not in measured]:
            hosts = tuple(topology.hosts_of(left_out))
            yield Symptom(
                "inconclusive",
                "inconclusive",
                f"links of {some(hosts)} were not tested",
                suspects=hosts,
                evidence=f"{ranks_named(left_out)} sent nothing {place}",
                advice="give it more time, or run `ccbench links`",
            )
