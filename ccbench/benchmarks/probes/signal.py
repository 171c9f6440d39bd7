"""A flag's way from one block to many that poll it, and back."""

from functools import partial

from ccbench.benchmarks.probes.bench import Bench
from ccbench.benchmarks.probes.chain import time_step
from ccbench.benchmarks.probes.figure import Figure, expect
from ccbench.benchmarks.probes.source import Source

REAL, EMPTY = "flag_round_trips<true>", "flag_round_trips<false>"
SOURCE = Source("signal.cu", (REAL, EMPTY))
STEPS = 1000


def measure(bench: Bench, pollers: int) -> Figure:
    gpu, blocks = bench.gpu, pollers + 1

    def run(name: str, steps: int) -> float:
        kernel, words, seen = gpu.kernel(SOURCE, name), gpu.hot_words(64, bench.trial), gpu.zeros(blocks)
        gpu.require_resident(kernel, blocks, 1)
        elapsed_s = gpu.time_s(kernel, blocks, 1, words, seen, steps, *gpu.patience)
        expect("flags seen in step, by block", seen.cpu(), steps)
        return elapsed_s

    return time_step(bench, partial(run, REAL), partial(run, EMPTY), STEPS)
