"""The phases that an NCCL job goes through, the lines that mark each, and what to do about a hang in it."""

import re
from enum import IntEnum


class JobPhase(IntEnum):
    BOOTSTRAP = 0
    TOPOLOGY = 1
    TRANSPORTS = 2
    FIRST_COLLECTIVE = 3
    RUNNING = 4
    ENDED = 5


# The lines are from NCCL's src/init.cc. From 2.22, transports connect at their first use, and so after the setup.
_MARKS = {
    JobPhase.ENDED: re.compile(r"- (?:Destroy|Abort) COMPLETE"),
    JobPhase.FIRST_COLLECTIVE: re.compile(r"- Init COMPLETE"),
    JobPhase.RUNNING: re.compile(r": opCount |\d Bytes -> "),
    JobPhase.TRANSPORTS: re.compile(r"^(?:Channel|Ring) \d|^Trees \[|^Connected (?:all|NVLS)| nRanks \d+ nNodes "),
    JobPhase.TOPOLOGY: re.compile(
        r"^(?:Bootstrap timings|Setting affinity|NVLS multicast support|Topology detection|=== System|Pattern \d|MNNVL)"
    ),
    JobPhase.BOOTSTRAP: re.compile(r"- Init START"),
}

PLACES = {
    JobPhase.BOOTSTRAP: "in bootstrap, where the ranks first meet over TCP",
    JobPhase.TOPOLOGY: "in topology detection and graph search",
    JobPhase.TRANSPORTS: "while connecting transports",
    JobPhase.FIRST_COLLECTIVE: "after setup, before any sign that the first collective ended",
    JobPhase.RUNNING: "mid-run",
}
# From the troubleshooting chapter of NCCL's manual.
HANG_ADVICE = {
    JobPhase.BOOTSTRAP: "check that all ranks started, then NCCL_SOCKET_IFNAME and the firewall",
    JobPhase.TOPOLOGY: "look for a dead rank or a wrong NCCL_TOPO_FILE, and set `ulimit -s 8192`",
    JobPhase.TRANSPORTS: "check NCCL_IB_HCA, NCCL_SOCKET_IFNAME and the firewall, or try NCCL_NVLS_ENABLE=0",
    JobPhase.FIRST_COLLECTIVE: "try NCCL_P2P_DISABLE=1 (for PCIe ACS), then NCCL_IB_DISABLE=1 (for RDMA)",
    JobPhase.RUNNING: "give its flight-recorder dumps to `ccbench replay --analyze`",
}


def phase_marked(message: str) -> JobPhase | None:
    return next((phase for phase, mark in _MARKS.items() if mark.search(message)), None)
