"""Fabrics on netlab, each with what `ccbench fabric` must say of it."""

import ctypes
import os
import subprocess
from collections import defaultdict
from dataclasses import dataclass

from tests.support import harness

RATE_MBIT = 50
TWO_OF_THREE, TWO_OF_FOUR = "0,2,5/1,3,4", "0,2,5,7/1,3,4,6"
THREE_OF_TWO = "0,4/1,3/2,5"


def hosts_of(leaves):
    return [[f"node{host}" for host in leaf.split(",")] for leaf in leaves.split("/")]


def _be_rank_on(host_pid, folder, arguments, env):
    for kind in ("net", "uts", "mnt"):
        assert ctypes.CDLL(None).setns(os.open(f"/proc/{host_pid}/ns/{kind}", os.O_RDONLY), 0) == 0
    harness.be_rank(folder, arguments, env)


def run_in_lab(folder, options, nhosts, arguments):
    """The ranks are forked with torch loaded, as in `harness.job`. netlab only holds the hosts until its input ends."""
    context, ranks = harness.fork_server(), []
    for name in ("stdout", "stderr"):
        (folder / name).write_text("")
    argv = [str(word) for word in (harness.NETLAB, *options, "--", "sh", "-c", "echo $RANK $$; exec cat")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as lab:
        for rank, pid in [lab.stdout.readline().split() for _ in range(nhosts)]:
            own = {"LOCAL_RANK": 0, "MASTER_ADDR": "10.77.0.1", "GLOO_SOCKET_IFNAME": "eth0"}
            env = harness.environment(harness.rank_variables(rank, nhosts, 29500) | own)
            ranks.append(context.Process(target=_be_rank_on, args=(pid, folder, list(map(str, arguments)), env)))
            ranks[-1].start()
        for process in ranks:
            process.join(300)
    return harness.result_in(folder, [process.exitcode for process in ranks])


@dataclass(frozen=True)
class LabFabric:
    leaves: str
    ratio: float
    filed: str = ""  # the leaves that a topology.conf gives
    faults: str = ""  # netlab's options
    named: tuple = ()  # a topic, and words of its finding
    may_blame: tuple = ()
    flags: tuple = ()

    def run(self, folder, *more):
        leaves = hosts_of(self.leaves)
        lab = ["--hosts", sum(map(len, leaves)), "--rate", RATE_MBIT, "--leaves", self.leaves]
        lab += ["--uplink", RATE_MBIT * len(leaves[0]) / self.ratio, *self.faults.split()]
        arguments = ["fabric", "--sched-batch", *harness.FILES, *self.flags, *more]
        if self.filed:
            lines = (f"SwitchName=sw{n} Nodes={','.join(leaf)}\n" for n, leaf in enumerate(hosts_of(self.filed)))
            (folder / "topology.conf").write_text("".join(lines))
            arguments += ["--topology", "topology.conf"]
        return run_in_lab(folder, lab, sum(map(len, leaves)), arguments)

    def mistakes(self, result):
        rows, found = result.records("fabric"), defaultdict(list)
        for row in (row for row in rows if row["test"] == "nic_out"):
            found[row["switch"]].append(row["hosts"])
        faults = [(each["topic"], each["text"]) for each in result.records("finding") if each["exit_code"]]
        blamed = {each["host"] for each in result.records("host_verdict") if each["status"] == "blamed"}
        ratios = [row["ratio"] for row in rows if row["test"].startswith("uplink")]
        expected = self.named or ([("slow_uplink", "")] if self.ratio > 1 else [])
        holds = {
            "exit code": result.code == int(bool(expected)),
            "blame": blamed <= set(self.may_blame),
            "topics": {topic.replace("undecided", "host") for topic, _ in faults} == {topic for topic, _ in expected},
            "names": not self.named
            or (
                all(any(words in text for _, words in expected) for _, text in faults)
                and all(any(words in text for _, text in faults) for _, words in expected)
            ),
            "leaves": self.ratio == 1 or sorted(map(sorted, found.values())) == sorted(hosts_of(self.leaves)),
            "ratios": bool(self.faults) or all(abs(ratio / self.ratio - 1) <= 0.1 for ratio in ratios),
        }
        return [f"wrong {name}" for name, is_right in holds.items() if not is_right]


_THIN = ("slow_uplink", "uplinks of sw1 ")
CASES = {
    "full": LabFabric(TWO_OF_THREE, 1),
    "3+3 at 1.5": LabFabric(TWO_OF_THREE, 1.5),
    "2+2+2 at 2": LabFabric(THREE_OF_TWO, 2),
    "4+4 at 4": LabFabric(TWO_OF_FOUR, 4),
    "thin uplink": LabFabric(THREE_OF_TWO, 1, THREE_OF_TWO, "--slow-uplink 1=60", (_THIN,)),
    "2+2+2 at 1.5": LabFabric(THREE_OF_TWO, 1.5),
    "swapped": LabFabric(
        TWO_OF_THREE,
        2,
        "0,2,4/1,3,5",
        named=(("miscabled", "host node4 "), ("miscabled", "host node5 ")),
        flags=("--oversubscription", 2),
    ),
    "4+4 at 1.5": LabFabric(TWO_OF_FOUR, 1.5),
    "2+2+2 at 4": LabFabric(THREE_OF_TWO, 4),
    "thin uplink, slow host": LabFabric(
        THREE_OF_TWO, 1, THREE_OF_TWO, "--slow-uplink 1=60 --slow 4=25", (_THIN, ("slow_host", "node4")), ("node4",)
    ),
    "3+3 at 2": LabFabric(TWO_OF_THREE, 2),
    "full, three leaves": LabFabric(THREE_OF_TWO, 1),
}
