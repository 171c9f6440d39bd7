"""Copies as torch makes them, back to back. Small ones show the cost of a call, large ones the link's rate."""

import math
import time

import numpy as np
import torch

from ccbench.backends.device import Device
from ccbench.benchmarks.probes.experiment import (
    ChainTimes,
    Experiment,
    ProbeFigure,
    UnsupportedError,
    expect,
    growth_of,
)
from ccbench.benchmarks.probes.gpu import ProbeContext

CHAIN_S = 0.01
POISON = 255  # which the data never holds


def _on_neighbour(device: Device, size: int) -> tuple[torch.Tensor, str]:
    """A buffer on the next device of this host, so that the ranks' copies form a ring, and a note on the path."""
    if device.visible < 2:
        raise UnsupportedError("this rank sees no second device")
    index = (device.where.index + 1) % device.visible
    try:
        buffer = torch.empty(size, dtype=torch.uint8, device=torch.device(device.where.type, index))
    except RuntimeError as error:  # as in exclusive mode, where another rank holds it
        raise UnsupportedError(f"cannot use device {index}: {str(error).splitlines()[0]}") from None
    staged = device.where.type == "cuda" and not torch.cuda.can_device_access_peer(device.where.index, index)
    return buffer, f"to device {index}, through the host" if staged else f"to device {index}"


def prepare(context: ProbeContext, route: str, size: int) -> Experiment:
    device, note = context.device, ""
    if route == "between_devices":
        target, note = _on_neighbour(device, size)
    elif route == "device_to_host":
        target = torch.empty(size, dtype=torch.uint8).pin_memory()
    else:
        target = torch.empty(size, dtype=torch.uint8, device=device.where)
    data = torch.from_numpy(np.random.default_rng(context.settings.seed).integers(POISON, size=size, dtype=np.uint8))
    source = data.pin_memory() if route == "host_to_device" else data.to(device.where, copy=True)

    def run(copies: int) -> float:
        target.fill_(POISON)
        target[-1].item()  # waits for the fill, on whichever device
        start_s = time.perf_counter()
        for _ in range(copies):
            target.copy_(source, non_blocking=True)
        device.drain()
        return time.perf_counter() - start_s

    device.drain()
    run(1)
    count = math.ceil(CHAIN_S / (run(8) / 8))
    trials: list[ChainTimes] = []

    def trial() -> float:
        trials.append(both := ChainTimes(run(count), run(2 * count)))
        # The two are averaged. The one wait at the end of so long a chain is negligible, and a difference is noisier.
        return (both.short_s + both.long_s) / (3 * count)

    def conclude(times_s: list[float]) -> ProbeFigure:
        expect("bytes", target.cpu(), data)
        return ProbeFigure([size / time_s / 1e9 for time_s in times_s], growth=growth_of(trials[1:]), note=note)

    return Experiment(trial, conclude)
