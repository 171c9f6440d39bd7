"""A flag's way from one block to many that poll it, and back."""

from functools import partial

from ccbench.benchmarks.probes.experiment import Experiment, expect, time_step
from ccbench.benchmarks.probes.gpu import ProbeContext, Source

REAL, EMPTY = "flag_round_trips<true>", "flag_round_trips<false>"
SOURCE = Source("signal.cu", (REAL, EMPTY))
STEPS = 1000


def prepare(context: ProbeContext, pollers: int) -> Experiment:
    gpu, blocks = context.gpu, pollers + 1

    def run(name: str, steps: int) -> float:
        kernel, words, seen = gpu.kernel(SOURCE, name), gpu.hot_words(64, context.trial), gpu.zeros(blocks)
        gpu.require_resident(kernel, blocks, 1)
        elapsed_s = gpu.time_s(kernel, blocks, 1, words, seen, steps, *gpu.timeout_arguments)
        expect("flags seen in step, by block", seen.cpu(), steps)
        return elapsed_s

    return time_step(partial(run, REAL), partial(run, EMPTY), STEPS)
