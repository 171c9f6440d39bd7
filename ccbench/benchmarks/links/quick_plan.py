"""Which pairs a quick scan measures. Nothing here loads torch."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ccbench.benchmarks.links.ledger import Ledger
from ccbench.benchmarks.links.plan import LinksPlan
from ccbench.benchmarks.links.retest_planner import RetestPlanner
from ccbench.benchmarks.links.schedule import Cluster, PairRound, path_of
from ccbench.benchmarks.links.settings import NCCL_DEFAULTS, RAIL, SCALEUP, LinkCriteria, LinkSettings
from ccbench.core.topology import Pair, Topology
from ccbench.settings.resolve import Settings, resolve, settings_of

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
        if is_lone_node(topology):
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


def is_lone_node(topology: Topology) -> bool:
    return len(set(topology.nodes)) == 1


def quick_planner(cluster: QuickCluster, ledger: Ledger) -> RetestPlanner:
    return RetestPlanner(cluster, ledger, _TIMES_IN_ROUND)
