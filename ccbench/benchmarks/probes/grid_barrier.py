"""A barrier on one atomic counter, beside that of cooperative groups."""

from functools import partial

from ccbench.benchmarks.probes.experiment import Experiment, UnsupportedError, expect, time_step
from ccbench.benchmarks.probes.gpu import ProbeContext, Source

SOURCE = Source("grid_barrier.cu", ("barriers<none>", "barriers<atomic>", "barriers<library>"), cooperative=True)
THREADS = 128
STEPS = 1000
LAG_CYCLES = 10_000  # several barriers long


def prepare(context: ProbeContext, kind: str, blocks: int) -> Experiment:
    gpu = context.gpu
    if kind == "library" and gpu.is_rocm:
        raise UnsupportedError("CuPy cannot launch cooperative groups on ROCm")

    def run(barrier: str, steps: int, lag_cycles: int = 0) -> float:
        kernel = gpu.kernel(SOURCE, f"barriers<{barrier}>")
        gpu.require_resident(kernel, blocks, THREADS)
        arrivals, marks, passed = gpu.hot_words(1, context.trial), gpu.zeros(steps + 1), gpu.zeros(blocks)
        elapsed_s = gpu.time_s(
            kernel, blocks, THREADS, arrivals, marks, passed, steps, lag_cycles, *gpu.timeout_arguments
        )
        expect("barriers that held, by block", passed.cpu(), steps)
        return elapsed_s

    run(kind, max(STEPS, blocks), LAG_CYCLES)
    return time_step(partial(run, kind), partial(run, "none"), STEPS)
