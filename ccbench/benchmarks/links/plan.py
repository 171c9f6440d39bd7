"""What can be said of a scan before it starts, and without torch."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ccbench.analysis.links.schedule import Cluster, Round, path_of
from ccbench.backends import accelerators
from ccbench.config.job import JobSettings
from ccbench.config.links import NCCL_DEFAULTS, PATHS, SCALEUP, LinkSettings
from ccbench.config.resolve import Settings
from ccbench.config.units import format_size
from ccbench.errors import UsageError
from ccbench.text import counted, some


def default_env(job: JobSettings) -> dict[str, str]:
    """Empty where NCCL cannot be what runs, so that the record holds no tuning that tuned nothing."""
    on_nccl = any(found.torch_backend == "nccl" for found in accelerators.candidates(job.backend, job.device))
    chosen = (job.backend, job.device) != ("auto", "auto")
    return dict(NCCL_DEFAULTS) if on_nccl and (chosen or accelerators.any_sign()) else {}


def size_bytes(options: LinkSettings, on_cpu: bool) -> int:
    return options.size or (4 if on_cpu else 256) * 2**20


def vet(nranks: int) -> None:
    if nranks < 2:
        raise UsageError("a link needs two ranks and there is one; for two on the CPU, pass --device cpu --nranks 2")


def refuse_empty(settings: Settings, cluster: Cluster) -> None:
    vet(len(cluster.topology.hosts))
    if not cluster.pairs_in_scope():
        groups = counted(len(set(cluster.topology.scaleup_groups)), "scale-up group")
        mend = "choose another, or set --ranks-per-node or --scaleup-group-size"
        raise settings.refuse(
            "scope", f"holds no pair of these {len(cluster.topology.hosts)} ranks in {groups}; {mend}"
        )


def notes(cluster: Cluster, rounds: Sequence[Round], on_cpu: bool) -> Iterator[str]:
    topology = cluster.topology
    pairs = [(pair, path_of(topology, *pair)) for pairs in rounds for pair in pairs]
    counts = Counter(path for _, path in pairs)
    classes = ", ".join(f"{2 * counts[path]} {name}" for path, name in PATHS.items() if counts[path])
    size, in_scope = format_size(size_bytes(cluster.settings, on_cpu)), cluster.pairs_in_scope()
    turns = counted(len(rounds), "round")
    yield f"plan: {2 * len(pairs)} of {in_scope} ordered pairs ({classes}) at {size}, in {turns}"
    outside = {rank for pair, path in pairs if path != SCALEUP for rank in pair}
    if 2 * len(pairs) < in_scope:
        heard = f"{len(outside)} of {len(topology.hosts)} ranks send and receive over the network; " * bool(outside)
        yield f"a sample of {2 * len(pairs) / in_scope:.2%}: {heard}a single bad link outside it is not seen"
    if left_out := sorted(set(range(len(topology.hosts))).difference(*(pair for pair, _ in pairs))):
        yield f"no pair in this scope has {counted(len(left_out), 'rank')} of {some(topology.hosts_of(left_out))}"
    crowd = Counter(topology.nodes)
    if sharing := [rank for rank in sorted(cluster.sharing & outside) if crowd[topology.nodes[rank]] > 1]:
        yield f"ranks may share a network card on {some(topology.hosts_of(sharing))}, so they take turns"
    if on_cpu and any(topology.hosts[one] == topology.hosts[other] for (one, other), _ in pairs):
        yield "CPU ranks of one host cross no link: their figures show its cores and memory"
