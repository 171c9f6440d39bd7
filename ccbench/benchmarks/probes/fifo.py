"""The GPU-to-host queue of a proxy thread. The rank's own thread consumes, so it is bound where the rank is."""

import time

import numpy as np

from ccbench.benchmarks.probes.experiment import Experiment, ProbeFigure
from ccbench.benchmarks.probes.gpu import ProbeContext, Source, optional

KERNELS = {"push": "produce<false>", "push_wait": "produce<true>"}
SOURCE = Source("fifo.cu", tuple(KERNELS.values()))


def prepare(context: ProbeContext, mode: str, ring: int, producers: int) -> Experiment:
    gpu = context.gpu
    optional("numba")
    from ccbench.benchmarks.probes.fifo_consumer import check_counts, consume

    kernel = gpu.kernel(SOURCE, KERNELS[mode])
    slots, tail = gpu.pinned(2 * ring), gpu.pinned(32)
    slot_words, tail_words = slots.numpy(), tail.numpy()

    def trigger_s(each: int) -> float:
        slot_words[:] = tail_words[:] = 0
        counts = np.zeros(producers, np.int64)
        arguments = (slots, tail, gpu.hot_words(64, context.trial), ring, each, *gpu.timeout_arguments)
        gpu.synchronize()
        start_s = time.perf_counter()
        gpu.launch(kernel, producers, 1, *arguments)
        try:
            consume(slot_words, tail_words, counts, each * producers, context.progress)
            elapsed_s = time.perf_counter() - start_s
        finally:
            gpu.finish()  # the kernel must not outlive the ring
        check_counts(slot_words, counts, each)
        return elapsed_s / (each * producers)

    return Experiment(
        trial=lambda: trigger_s(max(1000, 10 * ring)),
        conclude=lambda times_s: ProbeFigure([1e-6 / time_s for time_s in times_s]),
        warm_up=lambda: trigger_s(max(100, 2 * ring)),
    )
