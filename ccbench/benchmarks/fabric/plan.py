"""What can be said of a fabric's survey before it starts, and without torch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ccbench.backends import accelerators
from ccbench.benchmarks.benchmark import Plan
from ccbench.benchmarks.fabric.leaves import cabling_in_file
from ccbench.benchmarks.fabric.outputs import HOSTFILE, TOPOLOGY_CONF
from ccbench.benchmarks.fabric.settings import FabricOutputs, FabricSettings
from ccbench.benchmarks.links.settings import NCCL_DEFAULTS
from ccbench.core.errors import TooFewRanksError
from ccbench.core.text import some
from ccbench.results.outputs import Output, outputs_of
from ccbench.settings.job import JobSettings
from ccbench.verdict.host_names import natural_order


@dataclass(frozen=True)
class FabricPlan(Plan):
    @property
    def options(self) -> FabricSettings:
        return self.settings.of(FabricSettings)

    @property
    def files(self) -> FabricOutputs:
        return self.settings.of(FabricOutputs)

    @property
    def outputs(self) -> Sequence[Output]:
        return outputs_of(self.settings, hostfile=HOSTFILE, export=TOPOLOGY_CONF)

    @property
    def inputs(self) -> Sequence[str]:
        return [self.options.topology] if self.options.topology else []

    def check_files(self) -> None:
        cabling_in_file(self.settings)

    def default_env(self, job: JobSettings) -> dict[str, str]:
        """As for a link scan; and NVLink between hosts would carry the flows past the switches."""
        on_nccl = any(found.torch_backend == "nccl" for found in accelerators.likely(job.backend, job.device))
        return {**NCCL_DEFAULTS, "NCCL_MNNVL_ENABLE": "0"} if on_nccl else {}

    def needs_fresh_workers(self, job: JobSettings) -> bool:
        return bool(self.default_env(job)) and job.backend != "mpi"

    def vet(self, nranks: int) -> None:
        if nranks < 2:
            raise TooFewRanksError("a fabric needs two hosts and there is one rank; start it with srun or mpirun")

    def preview(self) -> Iterator[str]:
        if (cabling := cabling_in_file(self.settings)) is None:
            yield "the leaves will come from Slurm's variables, or be inferred"
            return
        on_leaf: dict[str, list[str]] = {}
        for host, _, leaf in cabling.ports:
            on_leaf.setdefault(leaf, []).append(host)
        for leaf in sorted(on_leaf, key=natural_order):
            yield f"{leaf}: {some(sorted(on_leaf[leaf], key=natural_order), 8)}"
        if not any(nic for _, nic, _ in cabling.ports):  # with NICs, each rail has a tree of its own
            try:
                cabling.tree(list(dict.fromkeys(host for host, _, _ in cabling.ports)))
            except ValueError as error:
                yield f"a job on all these hosts would be refused, since the topology {error}"
