"""What one thread needs to hand a task from a ready queue to its doorbell."""

from functools import partial

import numpy as np
import torch

from ccbench.benchmarks.probes.experiment import Experiment, expect, time_step
from ccbench.benchmarks.probes.gpu import ProbeContext, Source

SOURCE = Source("scheduler.cu", ("dispatch<none>", "dispatch<relaxed>", "dispatch<release>"))


def prepare(context: ProbeContext, doorbell: str, tasks: int) -> Experiment:
    gpu = context.gpu
    order = np.random.default_rng(context.settings.seed).permutation(tasks).astype(np.int32)
    ready, places = torch.from_numpy(order).to(gpu.device), np.argsort(order) + 1

    def run(store: str, count: int) -> float:
        doorbells = gpu.zeros(tasks)
        elapsed_s = gpu.time_s(gpu.kernel(SOURCE, f"dispatch<{store}>"), 1, 1, ready, doorbells, count)
        if store != "none":
            expect("doorbells", doorbells.cpu(), np.where(places <= count, places, 0))
        return elapsed_s

    return time_step(partial(run, doorbell), partial(run, "none"), tasks // 2)
