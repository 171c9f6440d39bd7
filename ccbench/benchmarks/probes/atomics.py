"""The latency of an atomic on global memory, alone and with hundreds of blocks on one word."""

from functools import partial

import torch

from ccbench.benchmarks.probes.experiment import Experiment, expect, time_step
from ccbench.benchmarks.probes.gpu import PLACE_WORDS, PLACES, ProbeContext, Source

KERNELS = {"add": "chain<add>", "inc": "chain<inc>", "exchange": "chain<exchange>", "max": "chain<maximum>"}
EMPTY = "chain<none>"
SOURCE = Source("atomics.cu", (*KERNELS.values(), EMPTY))
STEPS = 2048
WRAP = 1000  # inc counts from 0 to one below this


def conserved_sum(op: str, words: int, each: int) -> int:
    """Every value that a word ever held was returned once or is still there. This is their sum."""
    if op == "exchange":
        return words * each * (words * each + 1) // 2
    laps, last = divmod(each, WRAP) if op == "inc" else (0, each)
    return words * (laps * WRAP * (WRAP - 1) // 2 + last * (last + 1) // 2)


def prepare(context: ProbeContext, op: str, blocks: int, window: str) -> Experiment:
    gpu = context.gpu
    # Latency depends on which slice of L2 holds a word, so a lone thread takes the mean over many.
    count = PLACES if blocks == 1 else 1
    words = gpu.zeros(count * PLACE_WORDS)

    def run(name: str, steps: int) -> float:
        kernel, returned = gpu.kernel(SOURCE, name), gpu.zeros(blocks, torch.int64)
        gpu.require_resident(kernel, blocks, 1)
        words.zero_()
        elapsed_s = gpu.time_s(kernel, blocks, 1, words, count - 1, PLACE_WORDS, WRAP - 1, 0, steps, returned)
        left, total = words[::PLACE_WORDS].cpu().numpy(), blocks * steps
        if name == KERNELS["max"]:
            expect("maxima", left, range(total - count + 1, total + 1))
        elif name != EMPTY:
            found = int(left.sum()) + int(returned.sum())
            expect("sum of all values seen", found, conserved_sum(op, count, total // count))
        return elapsed_s

    note = context.cleanup.enter_context(gpu.window(window, words))
    return time_step(partial(run, KERNELS[op]), partial(run, EMPTY), STEPS, note)
