"""An implementation for `ccbench verify --impl`. It is right, except for the bugs that VERIFY_BUGS lists."""

import ctypes
import os
import time
from collections import Counter

import torch
import torch.distributed as dist

BUGS = os.environ.get("VERIFY_BUGS", "").split(",")
OPS = {"sum": "SUM", "prod": "PRODUCT", "min": "MIN", "max": "MAX", "avg": "AVG"}
calls, last_count, staged = Counter(), {}, {}


def supports(test, dtype, op, size_bytes, nranks):
    return dtype in ("float", "bfloat16", "int32", "uint32")  # though gloo refuses the last, and an integer avg


def all_reduce(output, input, op, group):
    result, count, rank = input.clone(), input.numel(), group.rank()
    if "subnormals" in BUGS and result.is_floating_point():
        result[result.abs() < torch.finfo(result.dtype).tiny] = 0
    if ("own_order" in BUGS or "any_order" in BUGS) and op == "sum" and count:
        calls["sums", group] += 1
        first = rank if "own_order" in BUGS else calls["sums", group] % group.size()
        parts = [torch.empty_like(result) for _ in range(group.size())]
        dist.all_gather(parts, result, group)
        result = sum(parts[first + 1 :] + parts[:first], parts[first])
    else:
        dist.all_reduce(result, getattr(dist.ReduceOp, OPS[op]), group)
    drops_tail = "tail" in BUGS and op == "avg" and count % 8 == 4
    output[: count - drops_tail] = result[: count - drops_tail]


def reduce_scatter(output, input, op, group):
    whole = input if "scratch" in BUGS and op == "max" else input.clone()
    dist.all_reduce(whole, getattr(dist.ReduceOp, OPS[op]), group)
    output.copy_(whole.view(group.size(), output.numel())[group.rank()])
    calls[group] += 1
    if "rare" in BUGS and calls[group] % 40 == 0:
        output.neg_()


def all_gather(output, input, group):
    if "stale_graph" in BUGS:  # for one rank on a GPU. A captured call goes on reading the last eager call's copy
        if not torch.cuda.is_current_stream_capturing():
            staged[group] = input.clone()
        output.copy_(staged[group])
        return
    dist.all_gather(list(output.view(group.size(), input.numel())), input, group)
    if "overrun" in BUGS and input.numel() and output.data_ptr() % 16:
        ctypes.memset(output.data_ptr() + output.nbytes, 0, 4)
    if "bad_rank" in BUGS and dist.get_rank() == 1:
        output.view(torch.uint8)[:1] ^= 1


def all_to_all(output, input, group):
    if "crash" in BUGS and input.numel() // group.size() > 100 and dist.get_rank() == 1:
        ctypes.memset(0, 0, 1)
    calls["all_to_all"] += 1
    is_odd = input.numel() // group.size() % 2
    if is_odd and ("raises" in BUGS or ("raises_alone" in BUGS and group.rank() == 1)):
        raise ValueError("the count is odd")
    if "compiles" in BUGS and calls["all_to_all"] == 1:
        time.sleep(14)
    if "dies_later" in BUGS and calls["all_to_all"] == 3:
        os._exit(1)
    if "hang" in BUGS and input.dtype == torch.int32 and group.size() > 1 and group.rank() == 1:
        time.sleep(600)
    if "first_large" in BUGS and input.numel() > 5000 and not calls["large"]:
        calls["large"] += 1
        input = input.roll(1)
    dist.all_to_all_single(output, input, group=group)


def broadcast(output, input, root, group):
    count = input.numel()
    has_grown = count > 2 * last_count.get(group, count) > 0
    last_count[group] = count
    if "stale_plan" in BUGS and has_grown:
        return
    output.copy_(input)
    dist.broadcast(output, dist.get_global_rank(group, root), group)
