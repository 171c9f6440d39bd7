"""The job as rank 0 sees it: its hosts and rails, and flows between them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from ccbench.benchmarks.fabric.plan import FabricPlan
from ccbench.benchmarks.fabric.rounds import RankTask, Rounds
from ccbench.benchmarks.fabric.row import node_name
from ccbench.benchmarks.fabric.tree import Flow
from ccbench.benchmarks.links.wiring import Wiring
from ccbench.core.topology import ranks_by
from ccbench.job.stage import Job
from ccbench.results.records import Fault

_SMALLEST_BYTES = 2**16
_MESSAGES_A_ROUND = 32  # at the least, for a flow at the NIC's rate
_PAIRS_TIME = 0.6  # of a round. Less time will do, since pairs need only be told slow from fast


class WrongDataError(Exception):
    def __init__(self, fault: Fault, ranks: Sequence[int]) -> None:
        self.fault, self.ranks = fault, ranks


def loaded_pct(sending: Sequence[Wiring]) -> float | None:
    """The share of a host's RDMA rate that these ranks of it can use: 12.5 for one rank on a host with eight NICs."""
    host_GBps = sum(port.rate_Gbps or 0 for port in sending[0].ports) / 8
    ranks_GBps = 0.0
    for wiring in sending:
        ranks_GBps += sum(port.rate_Gbps or 0 for port in wiring.own_ports) / 8 or wiring.network_GBps or 0
    return min(100.0, 100 * ranks_GBps / host_GBps) if host_GBps and ranks_GBps else None


class Hosts:
    """The job as the survey's `Network`, on rank 0."""

    def __init__(self, job: Job, plan: FabricPlan, rounds: Rounds, wirings: Sequence[Wiring]) -> None:
        self.job, self._plan, self._rounds, self._wirings = job, plan, rounds, wirings
        self.ranks = list(ranks_by(job.topology.nodes).values())
        system_names = [job.topology.hosts[ranks[0]] for ranks in self.ranks]
        times = Counter(system_names)  # --ranks-per-node can make several nodes of one host
        self.names = [name if times[name] == 1 else node_name(name, n) for n, name in enumerate(system_names)]
        # Ranks that share a NIC cannot send more than one of them does.
        self.rails = min(map(len, self.ranks)) if all(wiring.own_nic for wiring in wirings) else 1
        self.round_time_s = plan.options.round_time
        self.size_bytes = plan.options.size or _SMALLEST_BYTES

    def nics(self) -> list[list[set[str]]]:
        """For each rail, the ports that each host's rank is held to."""
        ports = [{port.name for port in wiring.own_ports} for wiring in self._wirings]
        return [[ports[own[rail]] for own in self.ranks] for rail in range(self.rails)]

    def nics_loaded_pct(self) -> float | None:
        shares = (loaded_pct([self._wirings[rank] for rank in own[: self.rails]]) for own in self.ranks)
        return min(filter(None, shares), default=None)

    def choose_size(self, largest_bytes: int) -> None:
        """Large enough to fill a NIC, and small enough that many messages arrive in a round."""
        neighbours = [(host, host + 1) for host in range(0, len(self.ranks) - 1, 2)]
        while not self._plan.options.size and self.size_bytes < largest_bytes:
            in_round_bytes = 1e9 * max(map(max, self.run(neighbours))) * self.round_time_s
            fitting = 2 ** (max(1, int(in_round_bytes / _MESSAGES_A_ROUND)).bit_length() - 1)  # rounded down
            # Small messages do not fill a NIC, so the rate may rise with the size. Try again until it has stopped.
            is_settled = fitting <= 2 * self.size_bytes
            self.size_bytes = min(max(fitting, self.size_bytes), largest_bytes)
            if is_settled:
                return

    def _pairs(self, flows: Sequence[Flow], rail: int) -> list[tuple[int, int]]:
        return [(self.ranks[src][rail], self.ranks[dst][rail]) for src, dst in flows]

    def streams(self, flows: Sequence[Flow], time_s: float, both_ways: bool = False) -> list[RankTask]:
        """Each rank's task, for these flows on every rail."""
        idle = RankTask(self.size_bytes, time_s, both_ways=both_ways)
        tasks = [idle] * self.job.size
        for src, dst in (pair for rail in range(self.rails) for pair in self._pairs(flows, rail)):
            tasks[src] = replace(idle, peers=(dst,), leads=True)
            tasks[dst] = replace(idle, peers=(*tasks[dst].peers, src))
        return tasks

    def times_s(self, tasks: Sequence[RankTask]) -> list[list[float]]:
        """Runs a round, and gives each rank's times. Wrong data ends the survey."""
        state = self._rounds.run(tasks)
        assert state
        if state.verified:
            rank, fault = next(iter(state.verified.items()))
            raise WrongDataError(fault, tasks[rank].ring or (*tasks[rank].peers, rank))
        return [report.times_s for report in state.latest]

    def run(self, flows: Sequence[Flow], both_ways: bool = False) -> list[list[float]]:
        times_s = self.times_s(self.streams(flows, self.round_time_s * (_PAIRS_TIME if both_ways else 1), both_ways))

        def rate_GBps(pair: tuple[int, int]) -> float:
            return fmean(self.size_bytes / time_s / 1e9 for rank in pair for time_s in times_s[rank])

        return [list(map(rate_GBps, self._pairs(flows, rail))) for rail in range(self.rails)]
