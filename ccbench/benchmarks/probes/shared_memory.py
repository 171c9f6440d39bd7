"""A load from shared memory by how many lanes want one bank, and a block-wide loop on a stop flag."""

from functools import partial

import numpy as np
import torch

from ccbench.benchmarks.probes.experiment import Experiment, expect, time_step
from ccbench.benchmarks.probes.gpu import Gpu, ProbeContext, Source

SOURCE = Source("shared_memory.cu", ("chase<true>", "chase<false>", "poll_stop_flag<true>", "poll_stop_flag<false>"))
STEPS = 20_000
BANKS = 32
ROW_WORDS, ROWS = BANKS * BANKS, 7  # ROWS divides no count of steps, so a chain never ends where it began


def _load(gpu: Gpu, ways: int, real: bool, steps: int) -> float:
    """Lanes stand `ways` words apart, so that many share a bank. Each link leads to its own column in the next row."""
    words = ROWS * ROW_WORDS
    links = torch.from_numpy(np.roll(np.arange(words, dtype=np.int32), -ROW_WORDS) * 4).to(gpu.device)
    first = np.arange(BANKS, dtype=np.int32) * ways
    at = torch.from_numpy(first * 4).to(gpu.device)
    elapsed_s = gpu.time_s(gpu.kernel(SOURCE, f"chase<{str(real).lower()}>"), 1, BANKS, links, words, at, steps)
    expect("ends of the chains", at.cpu(), (first + real * steps % ROWS * ROW_WORDS) * 4)
    return elapsed_s


def _stop_flag(gpu: Gpu, threads: int, real: bool, steps: int) -> float:
    turns = gpu.zeros(threads)
    elapsed_s = gpu.time_s(gpu.kernel(SOURCE, f"poll_stop_flag<{str(real).lower()}>"), 1, threads, turns, steps)
    expect("turns, by thread", turns.cpu(), steps)
    return elapsed_s


def prepare(context: ProbeContext, kind: str, ways: int = 1, threads: int = BANKS) -> Experiment:
    run = partial(_load, context.gpu, ways) if kind == "load" else partial(_stop_flag, context.gpu, threads)
    return time_step(partial(run, True), partial(run, False), STEPS)
