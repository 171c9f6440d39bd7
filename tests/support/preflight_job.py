"""A job that calls `ccbench.preflight()`, and then uses its group. Each rank writes what it got.

python preflight_job.py FAULT: a fault of rank 2 is corrupt, hang, absent, crawl or none. One of rank 0 is
slow_judge, or frozen, which stops its whole process past the budget as it begins to judge.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import ccbench
from ccbench.backends.torch_distributed import TorchCommunicator, as_tensor
from ccbench.benchmarks.doctor import inspection
from ccbench.core.communicator import complete
from ccbench.job.recorder import Recorder

fault = sys.argv[1]
dist.init_process_group("gloo")
rank, real_exchange = dist.get_rank(), TorchCommunicator.exchange


def exchange(self, sends, recvs):
    launch = real_exchange(self, sends, recvs)

    def faulty():
        time.sleep({"hang": 600, "crawl": 0.3}.get(fault, 0))
        complete(launch)
        if fault == "corrupt" and recvs and recvs[0][1].nbytes > 1024:
            as_tensor(recvs[0][1])[77] ^= 4

    return faulty


def finish_late(self, failure):
    if fault == "frozen":
        subprocess.run(["sh", "-c", "kill -STOP $PPID; sleep 7; kill -CONT $PPID"], check=True)
    else:
        time.sleep(7)


if rank == 2 and fault == "absent":
    inspection.host_rows = lambda *_: time.sleep(600)
elif rank == 2 and fault in ("corrupt", "hang", "crawl"):
    TorchCommunicator.exchange = exchange
elif rank == 0 and fault in ("slow_judge", "frozen"):
    Recorder.finish = finish_late
os.environ["CCBENCH_HOST_NAME"] = "abcd"[rank]
said = []
for _ in range(2 if fault == "none" else 1):
    budget_s = {"crawl": 3, "hang": 10, "absent": 5, "slow_judge": 5, "frozen": 5}.get(fault, 60)
    verdict = ccbench.preflight(budget_s, size="64K", scaleout_bw="1kB/s", tolerance=99.9, exclude_file="bad")
    hosts = {host.host: host.status for host in verdict.host_verdicts}
    said.append([verdict.word, verdict.text, verdict.stops_job, verdict.blamed, hosts])
dist.all_reduce(total := torch.tensor([rank + 1]))
dist.barrier(dist.new_group(list(range(dist.get_world_size()))))
Path(f"rank{rank}.json").write_text(json.dumps({"said": said, "total": total.item()}))
dist.destroy_process_group()
