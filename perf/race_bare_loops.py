"""Each time of a race beside a bare loop over that implementation, in the same processes and right after its row.

    NCCL_2_30=FOLDER python -m perf.race_bare_loops --nranks 2 4

The ranks share one GPU under MPS. The loops have their own communicators and buffers, and no code of ccbench's.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
from functools import cache, partial
from time import perf_counter

from tests.support import mps

FLOAT, SUM = 7, 0  # in nccl.h
LARGEST = 2**24


@cache
def own_nccl():
    import torch.distributed as dist

    class UniqueId(ctypes.Structure):
        _fields_ = (("bytes", ctypes.c_ubyte * 128),)

    nccl, unique_id, comm = ctypes.CDLL("libnccl.so.2"), UniqueId(), ctypes.c_void_p()
    nccl.ncclGetUniqueId(ctypes.byref(unique_id))
    dist.broadcast_object_list(shared := [bytes(unique_id)])
    nccl.ncclCommInitRank(
        ctypes.byref(comm), dist.get_world_size(), UniqueId.from_buffer_copy(shared[0]), dist.get_rank()
    )
    return nccl, comm


@cache
def own_buffers():
    import torch
    import torch.distributed._symmetric_memory as symm_mem

    symmetric = symm_mem.empty(LARGEST // 4, device="cuda").zero_()
    symm_mem.rendezvous(symmetric, torch.distributed.group.WORLD)
    return symmetric, *(torch.zeros(LARGEST // 4, device="cuda") for _ in range(2))


def bare_calls(count):
    import torch
    import torch.distributed as dist

    symmetric, source, target = (buffer[:count] for buffer in own_buffers())
    group, options, ops = dist.group.WORLD, dist.AllreduceOptions(), torch.ops.symm_mem
    options.asyncOp, name = False, group.group_name
    nccl, comm = own_nccl()
    ends = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (source, target))
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    return {
        "nccl": partial(group.allreduce, [source], options),
        "nccl-direct": partial(nccl.ncclAllReduce, *ends, ctypes.c_size_t(count), FLOAT, SUM, comm, stream),
        "symm-mem-one-shot": partial(ops.one_shot_all_reduce_out, symmetric, "sum", name, target),
        "symm-mem-two-shot": partial(ops.two_shot_all_reduce_, symmetric, "sum", name),
    }


def loop_us(call, calls):
    import torch

    torch.distributed.barrier()
    torch.cuda.synchronize()
    began = perf_counter()
    for _ in range(calls):
        call()
    torch.cuda.synchronize()
    return 1e6 * (perf_counter() - began) / calls


def race_with_bare_loops(arguments):
    from ccbench.benchmarks.race import worker
    from ccbench.cli.main import main

    measure = worker._measure

    def measure_and_loop(job, engine, running, place, verified):
        measured = yield from measure(job, engine, running, place, verified)
        ours = job.control.broadcast(
            {name: (rows[0].time_us, rows[0].count) for name, rows in measured.items() if rows}
        )
        calls = bare_calls(ours["nccl"][1])
        loops = {name: [] for name in calls}
        for _ in range(16):
            for name, call in calls.items():
                loops[name].append(loop_us(call, min(512, max(4, round(8000 / ours[name][0])))))
        for name, (time_us, count) in ours.items():
            if of_ranks := job.control.gather(loops[name][1:]):
                bare_us = statistics.median(map(max, zip(*of_ranks, strict=True)))
                row = f"{job.size} ranks, {name}, {4 * count} B"
                print(f"{row}: {time_us:.2f} us, bare {bare_us:.2f} us, ratio {time_us / bare_us:.3f}", flush=True)
        return measured

    worker._measure = measure_and_loop
    sys.argv = ["ccbench", *arguments]
    main()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nranks", nargs="+", default=["2", "4"])
    args = parser.parse_args()
    race = ["--impl", "nccl,nccl-direct,symm-mem", "--size", "8,1K,32K,1M,16M", "--same-buffers", "--share-device"]
    with mps.own_daemon() as variables:
        for nranks in args.nranks:
            command = [sys.executable, "-m", __spec__.name, "run", *race, "--nranks", nranks]
            subprocess.run(command, env=os.environ | variables | mps.with_p2p(), check=True)


if __name__ == "__main__":
    race_with_bare_loops(sys.argv[1:]) if sys.argv[1:2] == ["run"] else main()
