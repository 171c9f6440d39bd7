"""What can be said of a scan before it starts, and without torch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ccbench.backends import accelerators
from ccbench.benchmarks.benchmark import Plan
from ccbench.benchmarks.links.schedule import Cluster, PairRound, path_of
from ccbench.benchmarks.links.settings import NCCL_DEFAULTS, PATHS, SCALEUP, LinkSettings
from ccbench.core.errors import TooFewRanksError
from ccbench.core.text import counted, some
from ccbench.core.topology import Topology
from ccbench.core.units import format_size
from ccbench.job.launch import foresee
from ccbench.results.stored import StoredRun
from ccbench.settings.job import JobSettings


@dataclass(frozen=True)
class LinksPlan(Plan):
    @property
    def options(self) -> LinkSettings:
        return self.settings.of(LinkSettings)

    @property
    def within_nodes(self) -> bool:
        return self.options.scope == ("scaleup",)

    @property
    def inputs(self) -> Sequence[str]:
        return [*super().inputs, *filter(None, [self.options.topology])]

    def check_files(self) -> None:
        from ccbench.benchmarks.fabric.leaves import cabling_in_file  # late, since fabric builds on links

        cabling_in_file(self.settings)

    def size_bytes(self, on_cpu: bool) -> int:
        return self.options.size or (4 if on_cpu else 256) * 2**20

    def default_env(self, job: JobSettings) -> dict[str, str]:
        """Empty where NCCL cannot be what runs, so that the record holds no tuning that tuned nothing."""
        on_nccl = any(found.torch_backend == "nccl" for found in accelerators.likely(job.backend, job.device))
        return dict(NCCL_DEFAULTS) if on_nccl else {}

    def needs_fresh_workers(self, job: JobSettings) -> bool:
        """A scan holds each rank to its ports, and NCCL reads that list once a process."""
        return bool(self.default_env(job)) and job.backend != "mpi"

    def vet(self, nranks: int) -> None:
        if nranks < 2:
            raise TooFewRanksError(
                "a link needs two ranks and there is one; for two on the CPU, pass --device cpu --nranks 2"
            )

    def refuse_empty(self, cluster: Cluster) -> None:
        self.vet(len(cluster.topology.hosts))
        if not cluster.pairs_in_scope():
            groups = counted(len(set(cluster.topology.scaleup_groups)), "scale-up group")
            fix = "choose another, or set --ranks-per-node or --scaleup-group-size"
            raise self.settings.refuse(
                "scope", f"holds no pair of these {len(cluster.topology.hosts)} ranks in {groups}; {fix}"
            )

    def from_results(self, runs: Sequence[StoredRun]) -> StoredRun:
        from ccbench.benchmarks.links.stored import from_stored  # late, since a scan has no use for it

        return from_stored(self, runs)

    def preview(self) -> Iterator[str]:
        job, (nranks, on_cpu) = self.settings.of(JobSettings), foresee(self.settings)
        self.vet(nranks)
        self.check_files()
        hosts = [str(rank // (job.ranks_per_node or nranks)) for rank in range(nranks)]
        cluster = Cluster(Topology.of(hosts, None, job.scaleup_group_size), self.options)
        supposed = f"in nodes of {job.ranks_per_node}" if job.ranks_per_node else "on one host"
        yield f"as if the {nranks} ranks were {supposed}, each with its own NIC:"
        if cluster.pairs_in_scope():
            yield from self.notes(cluster, cluster.rounds(cluster.pairs()), on_cpu)
        else:
            yield "no pair"

    def notes(self, cluster: Cluster, rounds: Sequence[PairRound], on_cpu: bool) -> Iterator[str]:
        topology = cluster.topology
        pairs = [(pair, path_of(topology, *pair)) for pairs in rounds for pair in pairs]
        counts = Counter(path for _, path in pairs)
        size, in_scope = format_size(self.size_bytes(on_cpu)), cluster.pairs_in_scope()
        turns = counted(len(rounds), "round")
        yield f"plan: {2 * len(pairs)} of {in_scope} ordered pairs at {size}, in {turns}"
        if len(counts) > 1:
            yield "  " + ", ".join(f"{2 * counts[path]} {name}" for path, name in PATHS.items() if counts[path])
        if leaves := len(set(topology.switch_paths)):
            source, ratio = self.options.topology or "Slurm's variables", self.options.oversubscription
            yield f"the hosts are in {counted(leaves, 'group')} by {source}, with uplinks of {ratio:g} to 1"
        outside = {rank for pair, path in pairs if path != SCALEUP for rank in pair}
        if 2 * len(pairs) < in_scope:
            yield f"a sample of {2 * len(pairs) / in_scope:.2%}: a single bad link outside it is not seen"
            if outside:
                yield f"{len(outside)} of {len(topology.hosts)} ranks send and receive over the network"
        if left_out := sorted(set(range(len(topology.hosts))).difference(*(pair for pair, _ in pairs))):
            yield f"no pair in this scope has {counted(len(left_out), 'rank')} of {some(topology.hosts_of(left_out))}"
        crowd = Counter(topology.nodes)
        if sharing := [rank for rank in sorted(cluster.sharing & outside) if crowd[topology.nodes[rank]] > 1]:
            yield f"ranks may share a NIC on {some(topology.hosts_of(sharing))}, so they take turns"
        if on_cpu and any(topology.hosts[one] == topology.hosts[other] for (one, other), _ in pairs):
            yield "CPU ranks of one host cross no link: their figures show its cores and memory"
