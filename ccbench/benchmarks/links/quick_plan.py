"""Which pairs a quick scan measures, and what its rows say. Nothing here loads torch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ccbench.benchmarks.links.assess import assess
from ccbench.benchmarks.links.causes import ranks_of
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.retest_planner import RetestPlanner
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.schedule import Cluster, PairRound, pair_of, path_of
from ccbench.benchmarks.links.settings import NCCL_DEFAULTS, RAIL, SCALEUP, LinkCriteria, LinkSettings
from ccbench.core.errors import Topic
from ccbench.core.text import ranks_named, some
from ccbench.core.topology import Pair, Topology
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import Settings, resolve, settings_of
from ccbench.verdict.assessment import Assessment, Criteria, Symptom

_PARTNERS = 2  # the fewest that tell a slow rank from its partner
_TIMES_IN_ROUND = 2  # a slow pair is measured this often beside the others, before it is tried alone
_CPU_SIZE_BYTES, _DEVICE_SIZE_BYTES = 2**19, 2**25

NCCL_CHANNELS = {name: value for name, value in NCCL_DEFAULTS.items() if "NCHANNELS" in name}
"""These variables change only sends and receives, so a collective in the same workers takes a job's path."""


def quick_plan(on_cpu: bool, settings: Settings | None = None) -> LinksPlan:
    """With the size and the limits that another command's `settings` give."""
    own = resolve([LinkSettings], [])
    settings = settings or own
    given = {key: settings.values[key] for key in ("size", *settings_of(LinkCriteria)) if key in settings.given}
    # CPU ranks of one host cross no link.
    scope = (RAIL,) if on_cpu else (SCALEUP, RAIL)
    size_bytes = _CPU_SIZE_BYTES if on_cpu else _DEVICE_SIZE_BYTES
    values = {**own.values, "size": size_bytes, "scope": scope, "rounds": _PARTNERS, **given}
    return LinksPlan(Settings(own.table, values, {key: settings.given[key] for key in given}))


@dataclass(frozen=True)
class QuickCluster(Cluster):
    on_cpu: bool = False

    @classmethod
    def of(
        cls, topology: Topology, options: LinkSettings, on_cpu: bool, sharing: frozenset[int] = frozenset()
    ) -> "QuickCluster":
        # Some pairs of a node may be slower by design, such as PCIe pairs beside NVLink ones. Other nodes would show
        # which those are. On a lone node only the symmetry of all its pairs does, so all are measured.
        if _is_lone_node(topology):
            options = replace(options, rounds=None)
        return cls(topology, options, sharing, on_cpu=on_cpu)

    @property
    def ranks_to_measure(self) -> list[int]:
        """The CPU ranks of a host share one interface, so the first stands for all. Empty where there is no link."""
        if not self.pairs_in_scope():
            return []
        return [rank for rank, rail in enumerate(self.topology.rails) if rail == 0 or not self.on_cpu]

    def pairs(self) -> list[Pair]:
        wanted = set(self.ranks_to_measure)
        return [pair for pair in super().pairs() if wanted.issuperset(pair)]

    def rounds(self, pairs: Iterable[Pair]) -> list[PairRound]:
        """The network first, since it fails more often."""
        return sorted(super().rounds(pairs), key=lambda pairs: path_of(self.topology, *pairs[0]) == SCALEUP)


def _is_lone_node(topology: Topology) -> bool:
    return len(set(topology.nodes)) == 1


def quick_planner(cluster: QuickCluster, ledger: Ledger) -> RetestPlanner:
    return RetestPlanner(cluster, ledger, _TIMES_IN_ROUND)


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
    if not (_is_lone_node(cluster.topology) and is_held_to_equals):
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
