"""An all_reduce that gathers every rank's input and adds it up. Race it: ccbench --impl gloo,gather_and_add.py"""

import torch
import torch.distributed as dist


def supports(test, dtype, op, size_bytes, nranks):
    return op == "sum"


def all_reduce(output, input, op, group):
    inputs = [torch.empty_like(input) for _ in range(group.size())]
    dist.all_gather(inputs, input, group=group)
    torch.sum(torch.stack(inputs), dim=0, dtype=output.dtype, out=output)
