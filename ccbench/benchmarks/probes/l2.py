"""Read-modify-write of a working set, alone and with other data pushing it out of L2."""

from dataclasses import replace
from functools import partial

import torch

from ccbench.benchmarks.probes.experiment import Experiment, ProbeFigure, expect, time_step
from ccbench.benchmarks.probes.gpu import ProbeContext, Source

SOURCE = Source("l2.cu", ("passes",))
THREADS = 512
STEPS = 100
VECTOR_BYTES = 16


def prepare(context: ProbeContext, size: int, traffic: str, window: str) -> Experiment:
    gpu = context.gpu
    kernel = gpu.kernel(SOURCE, "passes")
    vectors = size // VECTOR_BYTES
    other_vectors = 2 * gpu.l2_bytes // VECTOR_BYTES if traffic == "evicted" else 0
    random = torch.Generator(gpu.device).manual_seed(context.settings.seed)
    first = torch.randint(
        2**30, [4 * (vectors + other_vectors)], generator=random, dtype=torch.int32, device=gpu.device
    )
    words = first.clone()
    working_set, other = words[: 4 * vectors], words[4 * vectors :]
    blocks = gpu.resident_blocks(kernel, THREADS)

    def run(count: int, steps: int) -> float:
        words.copy_(first)
        arrivals, cycles = gpu.hot_words(1, context.trial), gpu.zeros(2, torch.int64)
        arguments = (working_set, count, other, other_vectors, arrivals, cycles, steps, *gpu.timeout_arguments)
        elapsed_s = gpu.time_s(kernel, blocks, THREADS, *arguments)
        if count and not torch.equal(words, expected := first + steps):
            expect("words", words.cpu(), expected.cpu())
        # The other data takes far longer than the working set, and subtracting its time would leave only its noise.
        return elapsed_s * int(cycles[0]) / int(cycles[1])

    def as_rates(times_s: list[float]) -> ProbeFigure:
        found = passes.conclude(times_s)
        return replace(found, samples=[2 * working_set.nbytes / pass_ns for pass_ns in found.samples])

    note = context.cleanup.enter_context(gpu.window(window, working_set))
    passes = time_step(partial(run, vectors), partial(run, 0), STEPS, note)
    return replace(passes, conclude=as_rates)
