"""The GPU-to-host queue of a proxy thread. The rank's own thread consumes, so it is bound where the rank is."""

import time

import numpy as np

from ccbench.benchmarks.probes.bench import Bench
from ccbench.benchmarks.probes.figure import Figure
from ccbench.benchmarks.probes.gpu import optional
from ccbench.benchmarks.probes.source import Source

KERNELS = {"push": "produce<false>", "push_wait": "produce<true>"}
SOURCE = Source("fifo.cu", tuple(KERNELS.values()))


def measure(bench: Bench, mode: str, ring: int, producers: int) -> Figure:
    gpu = bench.gpu
    optional("numba")
    from ccbench.benchmarks.probes.fifo_consumer import check_counts, consume

    kernel = gpu.kernel(SOURCE, KERNELS[mode])
    slots, tail = gpu.pinned(2 * ring), gpu.pinned(32)
    slot_words, tail_words = slots.numpy(), tail.numpy()

    def million_a_second(each: int) -> float:
        slot_words[:] = tail_words[:] = 0
        counts = np.zeros(producers, np.int64)
        arguments = (slots, tail, gpu.hot_words(64, bench.trial), ring, each, *gpu.patience)
        gpu.synchronize()
        start_s = time.perf_counter()
        gpu.launch(kernel, producers, 1, *arguments)
        try:
            consume(slot_words, tail_words, counts, each * producers, bench.progress)
            elapsed_s = time.perf_counter() - start_s
        finally:
            gpu.finish()  # the kernel must not outlive the ring
        check_counts(slot_words, counts, each)
        return each * producers / elapsed_s / 1e6

    return Figure(
        bench.repeat(lambda: million_a_second(max(1000, 10 * ring)), lambda: million_a_second(max(100, 2 * ring)))
    )
