"""Makes gloo log as NCCL does, under NCCL's variables, so that paths which need RDMA hardware can be planted."""

import os
import signal
import time
from functools import cache
from pathlib import Path

from ccbench.hardware import job_nics
from ccbench.hardware.job_nics import JobNics
from ccbench.job import join
from ccbench.results.records import Nic
from tests.support.faults import around, is_rank, wrap_communicators, wrap_launches

MEMLOCK = "Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"


@cache
def _file():
    return open(os.environ["NCCL_DEBUG_FILE"], "w", buffering=1)  # noqa: PTH123


def log(subsystem, message, level="INFO"):
    asked = os.environ.get("NCCL_DEBUG_SUBSYS", "INIT")
    wanted = ("ALL" in asked or subsystem in asked) != asked.startswith("^")
    if level == "WARN" or (wanted and os.environ["NCCL_DEBUG"] == "INFO"):
        source = "misc/ibvwrap.cc:262 " if level == "WARN" else ""
        _file().write(
            f"{os.environ.get('CCBENCH_HOST_NAME', 'host')}:{os.getpid()}:1 [0] {source}NCCL {level} {message}\n"
        )


def take(via, odd_rank=-1, odd_via="", ports="ports"):
    """Every connection goes `via`, such as NET/IB/0/GDRDMA. Each host has a port of 400 Gb/s, or none."""

    def connected(comm, ranks):
        log("INIT", "NCCL version 2.28.9+cuda13.0")
        log("INIT", "NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0" if "IB" in via else "NET/IB : No device found.")
        log("INIT", "2 coll channels, 0 collnet channels, 0 nvls channels, 2 p2p channels")
        log("INIT", f"Channel 00/0 : 0[0] -> 1[0] [receive] via {odd_via if is_rank(odd_rank) else via}")
        first.append(is_rank(ranks[0]))

    def logging(name, launch, *arguments):
        size = arguments[0].nbytes if name == "all_reduce" else 4
        how = "TREE proto LL channel{Lo..Hi}={0..0}" if size < 2**16 else "RING proto SIMPLE channel{Lo..Hi}={0..3}"

        def logged():
            log("COLL", f"{name}: opCount 0")
            if first[-1] and name in ("all_reduce", "barrier", "begin_barrier"):
                log("TUNING", f"AllReduce: {size} Bytes -> Algo {how}")
            return launch()

        return logged

    first = []
    nic = Nic(name="mlx5_0:1", rate_Gbps=400, kind="infiniband")
    JobNics.for_record = lambda *_: (nic,) if ports == "ports" else ()
    wrap_communicators(connected)
    wrap_launches(logging)


def warn_and(fate, rank):
    """NCCL warns of the cause. Then its call fails with an error that does not name it, or the process crashes."""

    def before(send, recv):
        log("INIT", f"{MEMLOCK}\nits second line", "WARN")
        if fate == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        raise RuntimeError("NCCL error: unhandled system error")

    around(rank, before=before)


def have_nics(rate_Gbps):
    job_nics.interfaces = lambda: [Nic(name="eth0", rate_Gbps=float(rate_Gbps))]


def share_a_host():
    """Ranks that share a GPU no longer pass for separate hosts, which real NCCL refuses."""
    prepare = join.prepare_libraries

    def without_host_id(*arguments, **options):
        prepare(*arguments, **options)
        del os.environ["NCCL_HOSTID"]

    join.prepare_libraries = without_host_id


def print_secrets():
    """Each line of the file `printed` goes to NCCL's log and to both streams, in two pieces. The last is an error."""
    *lines, last = Path("printed").read_text().splitlines()

    def before(send, recv):
        for line in lines:
            log("INIT", line, "WARN")
            for descriptor in (1, 2):
                for piece in (line[:-5], f"{line[-5:]}\n"):
                    os.write(descriptor, piece.encode())
                    time.sleep(0.002)
        raise RuntimeError(last)

    around("1", before=before)
