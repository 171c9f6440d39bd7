"""The latency of a remainder, by whether the compiler knows the divisor."""

from functools import cache, partial

import torch

from ccbench.benchmarks.probes.experiment import Experiment, expect, time_step
from ccbench.benchmarks.probes.gpu import ProbeContext, Source

# Each dtype's C++ name, bits and divisor. The wide one is past 32 bits, below which the GPU takes a short cut.
TYPES = {"uint32": ("u32", 32, 1_000_003), "uint64": ("u64", 64, 1_000_000_000_039)}
STEPS = 20_000
FIRST = 12_345


def kernel_name(divisor: str, dtype: str) -> str:
    return f"remainders<{divisor}, {TYPES[dtype][0]}, {TYPES[dtype][2]}>"


SOURCE = Source("modulo.cu", tuple(kernel_name(k, d) for k in ("none", "compile_time", "run_time") for d in TYPES))


@cache
def _last(bits: int, divisor: int, steps: int) -> int:
    value = FIRST
    for step in range(steps):
        value = (value * value + step) % 2**bits % divisor
    return value


def prepare(context: ProbeContext, dtype: str, divisor: str) -> Experiment:
    gpu = context.gpu
    _, bits, number = TYPES[dtype]

    def run(kind: str, steps: int) -> float:
        value = gpu.zeros(1, getattr(torch, f"int{bits}")) + FIRST
        elapsed_s = gpu.time_s(gpu.kernel(SOURCE, kernel_name(kind, dtype)), 1, 1, value, number, steps)
        if kind != "none":
            expect("last remainder", value.cpu(), _last(bits, number, steps))
        return elapsed_s

    return time_step(partial(run, divisor), partial(run, "none"), STEPS)
