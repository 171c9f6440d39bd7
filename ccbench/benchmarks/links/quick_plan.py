"""Which pairs a quick scan measures, and what its rows say. Nothing here loads torch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ccbench.benchmarks.links.assess import assess
from ccbench.benchmarks.links.causes import ranks_of
from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.retest_planner import RetestPlanner
from ccbench.benchmarks.links.row import LinkRow
from ccbench.benchmarks.links.schedule import Cluster, PairRound, path_of
from ccbench.benchmarks.links.settings import NCCL_DEFAULTS, RAIL, SCALEUP, LinkCriteria, LinkSettings
from ccbench.core.errors import Topic
from ccbench.core.text import ranks_named, some
from ccbench.core.topology import Pair, Topology
from ccbench.results.records import Run
from ccbench.results.stored import StoredRun
from ccbench.settings.resolve import Settings, resolve, settings_of
from ccbench.verdict.assessment import Assessment, Criteria, Symptom

_PARTNERS = 2  # the fewest that tell a slow rank from its partner
_TIMES_IN_ROUND = 2  # that a slow pair is measured before it is tried alone
_SIZE_BYTES = {True: 2**19, False: 2**25}  # on the CPU, and on a device

NCCL_CHANNELS = {name: value for name, value in NCCL_DEFAULTS.items() if "NCHANNELS" in name}
"""They change only sends and receives, so a collective in the same workers takes the path that it would in a job."""


def quick_plan(on_cpu: bool, settings: Settings | None = None) -> LinksPlan:
    """With the size and the limits that another command's `settings` give."""
    own = resolve([LinkSettings], [])
    settings = settings or own
    given = {key: settings.values[key] for key in ("size", *settings_of(LinkCriteria)) if key in settings.given}
    # CPU ranks of one host cross no link.
    scope = (RAIL,) if on_cpu else (SCALEUP, RAIL)
    values = {**own.values, "size": _SIZE_BYTES[on_cpu], "scope": scope, "rounds": _PARTNERS, **given}
    return LinksPlan(Settings(own.table, values, {key: settings.given[key] for key in given}))


@dataclass(frozen=True)
class QuickCluster(Cluster):
    on_cpu: bool = False

    @classmethod
    def of(
        cls, topology: Topology, options: LinkSettings, on_cpu: bool, sharing: frozenset[int] = frozenset()
    ) -> "QuickCluster":
        # A lone node has no other to show which of its pairs are slower by design. All its pairs together do.
        is_lone_node = len(set(topology.nodes)) == 1
        return cls(topology, replace(options, rounds=None) if is_lone_node else options, sharing, on_cpu=on_cpu)

    @property
    def ranks_to_measure(self) -> list[int]:
        """The CPU ranks of a host share one interface, so the first stands for all. Empty where there is no link."""
        ranks = [rank for rank, rail in enumerate(self.topology.rails) if not (self.on_cpu and rail)]
        return ranks if self.pairs_in_scope() else []

    def pairs(self) -> list[Pair]:
        wanted = set(self.ranks_to_measure)
        return [pair for pair in super().pairs() if wanted.issuperset(pair)]

    def rounds(self, pairs: Iterable[Pair]) -> list[PairRound]:
        """The network first, since it fails more often."""
        return sorted(super().rounds(pairs), key=lambda pairs: path_of(self.topology, *pairs[0]) == SCALEUP)


def quick_planner(cluster: QuickCluster, ledger: Ledger) -> RetestPlanner:
    return RetestPlanner(cluster, ledger, _TIMES_IN_ROUND)


def assess_quick_scan(rows: Sequence[LinkRow], cluster: QuickCluster, lacks: str = "") -> Assessment:
    """As `links` judges these rows, and INCONCLUSIVE where they leave out a rank. `lacks` says why the scan broke."""
    found = assess(StoredRun(run=Run(run_id="", command="links"), rows=tuple(rows), lacks=lacks), rows, Criteria())
    symptoms = [symptom for symptom in found.symptoms if symptom.topic != Topic.HEALTHY]
    topology = cluster.topology
    ngroups = len(set(topology.scaleup_groups))
    for is_inside, where in ((False, "over the network"), (True, "inside its scale-up group")):
        has_such_links = (not cluster.on_cpu and ngroups < len(topology.hosts)) if is_inside else ngroups > 1
        measured = set(ranks_of(row for row in rows if (row.path == SCALEUP) == is_inside))
        left_out = [rank for rank in cluster.ranks_to_measure if rank not in measured]
        if has_such_links and left_out and not lacks:
            hosts = tuple(topology.hosts_of(left_out))
            text = f"nothing was sent {where} by {ranks_named(left_out)} on {some(hosts)}; run `ccbench links`"
            symptoms.append(Symptom("inconclusive", "inconclusive", text, suspects=hosts))
    return replace(found, symptoms=symptoms)
