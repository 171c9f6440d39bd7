"""Each time of a race beside a bare loop over that implementation, which takes its turns in the same processes.

    NCCL_2_30=FOLDER python -m perf.race_bare_loops --nranks 2 4

The ranks share one GPU under MPS. The loops have their own communicators, buffers and clock.
"""

import argparse
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache, partial
from time import perf_counter

from tests.support import mps

SIZES = (8, 2**10, 2**15, 2**20, 2**24)
LOOP = b"""
typedef int (*all_reduce)(void *, void *, unsigned long, int, int, void *, void *);
enum { FLOAT = 7, SUM = 0 };
void loop(all_reduce call, void *from, void *to, unsigned long count, void *comm, void *stream, int calls) {
  while (calls--) call(from, to, count, FLOAT, SUM, comm, stream);
}
"""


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

    symmetric = symm_mem.empty(max(SIZES) // 4, device="cuda").zero_()
    symm_mem.rendezvous(symmetric, torch.distributed.group.WORLD)
    return symmetric, *(torch.zeros(max(SIZES) // 4, device="cuda") for _ in range(2))


@cache
def loop_in_c():
    """Python's own call through ctypes would take longer than NCCL's."""
    folder = tempfile.mkdtemp()
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/loop.so"], input=LOOP, check=True)
    library = ctypes.CDLL(f"{folder}/loop.so")
    shutil.rmtree(folder)
    return library.loop


def bare_loops(count):
    """Each makes so many calls."""
    import torch
    import torch.distributed as dist

    symmetric, source, target = (buffer[:count] for buffer in own_buffers())
    group, options, ops = dist.group.WORLD, dist.AllreduceOptions(), torch.ops.symm_mem
    options.asyncOp, name = False, group.group_name
    nccl, comm = own_nccl()
    words = source.data_ptr(), target.data_ptr(), count, comm.value, torch.cuda.current_stream().cuda_stream

    def through_torch(calls):
        for _ in range(calls):
            if (work := group.allreduce([source], options)) is not None:
                work.wait()

    def one_shot(calls):
        for _ in range(calls):
            ops.one_shot_all_reduce_out(symmetric, "sum", name, target)

    def two_shot(calls):
        for _ in range(calls):
            ops.two_shot_all_reduce_(symmetric, "sum", name)

    direct = partial(loop_in_c(), nccl.ncclAllReduce, *map(ctypes.c_void_p, words))
    return {"nccl": through_torch, "nccl-direct": direct, "symm-mem-one-shot": one_shot, "symm-mem-two-shot": two_shot}


def time_s(loop, calls):
    import torch

    torch.distributed.barrier()
    torch.cuda.synchronize()
    began = perf_counter()
    loop(calls)
    torch.cuda.synchronize()
    return (perf_counter() - began) / calls


def race_with_bare_loops(arguments):
    """The engine only gives the loops their turns, between the blocks of the race."""
    from ccbench.cli.main import main
    from ccbench.measure.engine import TIMING, WARMING_UP, Engine, Round, RowTask, Workload
    from ccbench.measure.policies import RACE_TURNS
    from ccbench.measure.stats import Samples

    class Bare(Workload):
        def __init__(self, loop):
            self.loop = loop

        def run(self, block, of):
            return [time_s(self.loop, block)]

    def policy(row_state):
        yield Round(WARMING_UP, [8, 64])
        block = min(512, max(4, round(0.008 / max(rank.times_s[-1] for rank in row_state.latest))))
        yield from [Round(WARMING_UP, [block])] + [Round(TIMING, [block])] * RACE_TURNS

    measure, sizes = Engine.measure_in_turns, iter(SIZES)

    def with_bare_loops(engine, tasks, verified):
        loops = bare_loops((size := next(sizes)) // 4)
        names = [task.subject.partition(":")[0] for task in tasks]
        bare = [RowTask(Bare(loops[name]), policy, [Samples(g.members) for g in tasks[0].groups]) for name in names]
        row_states = measure(engine, [*tasks, *bare], verified)
        for name, ours, theirs in zip(names, tasks, bare, strict=True) if tasks[0].groups else ():
            ours_us, bare_us = (1e6 * task.groups[0].median_s for task in (ours, theirs))
            row = f"{len(ours.groups[0].members)} ranks, {name}, {size} B"
            print(f"{row}: {ours_us:.2f} us, bare {bare_us:.2f} us, ratio {ours_us / bare_us:.3f}", flush=True)
        return row_states[: len(tasks)]

    Engine.measure_in_turns = with_bare_loops
    sys.argv = ["ccbench", *arguments]
    main()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nranks", nargs="+", default=["2", "4"])
    args = parser.parse_args()
    race = [
        "--impl",
        "nccl,nccl-direct,symm-mem",
        "--size",
        ",".join(map(str, SIZES)),
        "--same-buffers",
        "--share-device",
    ]
    with mps.own_daemon() as variables:
        for nranks in args.nranks:
            command = [sys.executable, "-m", __spec__.name, "run", *race, "--nranks", nranks]
            # A worker's own output, which has the ratios, goes to stderr.
            subprocess.run(command, env=os.environ | variables | mps.with_p2p(), stderr=subprocess.STDOUT, check=True)


if __name__ == "__main__":
    race_with_bare_loops(sys.argv[1:]) if sys.argv[1:2] == ["run"] else main()
