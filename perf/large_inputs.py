"""Time and peak memory of reading a 200 MB log and a 2.5 GiB gzip, and of `links --results` on 256 hosts, 200 slow.

python -m perf.large_inputs FOLDER [SHARE]

SHARE, such as 0.01, makes the inputs that much smaller.
"""

import gzip
import os
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path

from tests.support import nccl_logs

EDGE = "node{0}:10{0}:101 [0] NCCL INFO Channel {1:02}/0 : 0[0] -> {2}[0] [send] via NET/IB/0/GDRDMA\n"
CALL = (
    "node{0}:10{0}:101 [0] NCCL INFO AllReduce: opCount {2:x} sendbuff 0x7f00 recvbuff 0x7f00 count 1024 datatype 7 "
    "op 0 root 0 comm 0x55 [nranks=2] stream 0x66\n"
)


def measure(what, *arguments):
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    took = f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1000:.0f} MB"
    print(f"{what}: {took}, exit {os.waitstatus_to_exitcode(status)}", flush=True)


def main(folder, share=1.0):
    nhosts = max(4, round(256 * share))
    (pairs := folder / "pairs").mkdir(parents=True, exist_ok=True)
    with (log := folder / "large.log").open("w") as file:
        file.write("\n".join(nccl_logs.preamble()) + "\n")
        for number in range(10**9):
            file.write((CALL if number % 4 > 1 else EDGE).format(number % 2, number % 32, number))
            if number % 1000 == 0 and file.tell() > 200e6 * share:
                break
        file.write("\n".join([*nccl_logs.table(), *nccl_logs.FOOTER]) + "\n")
    with gzip.open(packed := folder / "huge.log.gz", "wb", compresslevel=1) as file, log.open("rb") as source:
        block = source.read(2**24)
        for _ in range(round(160 * share)):
            file.write(block)
    for one, other in combinations(range(nhosts), 2):
        nccl_logs.pair_log(pairs, f"n{one}", f"n{other}", 5 if one < nhosts * 200 / 256 else 20)
    for path in (log, packed):
        measure(f"report {path.name}", "-m", "ccbench", "report", path)
        measure(f"replay --analyze {path.name}", "-m", "ccbench", "replay", "--analyze", path)
    measure("reading a log for each pair", "-c", f"import ccbench; ccbench.read_results({str(pairs)!r})")
    measure("links --results", "-m", "ccbench", "links", "--results", pairs, "--scaleout-bw", "18")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(float, sys.argv[2:]))
