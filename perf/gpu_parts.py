"""The parts of gpu_sweep.py that need the GPU in their own process: `torch,check MAX_SIZE RUNS`."""

import statistics
import sys
from functools import partial
from time import perf_counter

import torch
import torch.distributed as dist
from interleave import Rival, show

import ccbench
from ccbench.backends.device import find, open_device
from ccbench.core.buffers import Bounded, Region
from ccbench.core.dtypes import DTYPES
from ccbench.core.units import size_bytes
from ccbench.measure.check import exact_oracle


def seconds(action):
    torch.cuda.synchronize()
    start = perf_counter()
    action()
    torch.cuda.current_stream().synchronize()
    return perf_counter() - start


def bare_loop(size, iters):
    """The process group's own all_gather, its options built once, going round as many buffers as ccbench does."""
    group = dist.group.WORLD
    gather = getattr(group, "all_gather_single", None) or group._allgather_base
    options = torch._C._distributed_c10d.AllgatherOptions()
    options.asyncOp = False
    sets = torch.rand(max(1, min(33, 10**9 // size)), 2, max(size, 512) // 4, device="cuda")[:, :, : size // 4]
    pairs = ([tuple(pair) for pair in sets] * iters)[:iters]

    def loop(pairs):
        for send, recv in pairs:
            gather(recv, send, options)

    loop(pairs[:10])
    return seconds(partial(loop, pairs)) / iters * 1e6


def beside_a_bare_loop(largest, runs):
    """In one process and size by size, since the host's speed drifts by more than the difference."""
    bare, ours = (Rival(name, [], None, runs=[{} for _ in range(runs)]) for name in ("bare loop", "nccl"))
    for size in (2**power for power in range(3, largest.bit_length())):
        iters = 200 if size < 2**26 else max(4, 2**33 // size)  # one block of ours, so that both give a mean
        for run in range(runs):
            bare.runs[run][size] = bare_loop(size, iters)
            (row,) = ccbench.sweep("all_gather", size=size, iters=iters, warmup=10)
            ours.runs[run][size] = row.time_us
    show(bare, ours)


def fill_and_check(largest):
    for backend in ("nccl", "nccl-direct"):
        memory = open_device(*find(backend, "cuda"), 0, backend).memory
        region = Region(memory.allocate(largest), 0, largest)
        tile = exact_oracle(DTYPES["float"], "sum", 1, memory).input(0)
        actions = partial(memory.fill, region, tile), partial(memory.any_outside, [Bounded(region, tile, tile, 4)])
        times_s = ([seconds(lambda: (action(), memory.drain())) for _ in range(5)] for action in actions)  # noqa: B023
        fill, check = (largest / statistics.median(each) / 1e12 for each in times_s)
        print(f"{backend}: fill {fill:.2f} TB/s, check {check:.2f} TB/s")


def peak_memory(largest):
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    rows = ccbench.sweep("all_gather", max_size=largest, iters=2)
    over = (torch.cuda.max_memory_reserved() - 2 * largest) / 2**20
    right = sum(row.status == "ok" for row in rows)
    print(f"{right} of {len(rows)} rows right; the allocator's peak is twice the size plus {over:.0f} MiB")


if __name__ == "__main__":
    torch.cuda.set_stream(torch.cuda.Stream())
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    if "torch" in sys.argv[1]:
        beside_a_bare_loop(size_bytes(sys.argv[2]), 2 * int(sys.argv[3]) + 1)
    if "check" in sys.argv[1]:
        fill_and_check(size_bytes(sys.argv[2]))
        peak_memory(size_bytes(sys.argv[2]))
    dist.destroy_process_group()
