"""A matrix multiply kept up until the GPU has settled at the clock that its power and cooling allow."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from statistics import median

import torch

from ccbench.backends.device import Device
from ccbench.benchmarks.probes.experiment import Experiment, ProbeFigure, WrongResultError
from ccbench.benchmarks.probes.gpu import ProbeContext
from ccbench.core.dtypes import DTYPES
from ccbench.hardware import nvml
from ccbench.hardware.nvml import THROTTLES, SensorReading

BURST_S = 0.1  # of work in the queue, between two looks at the sensors


def _read_sensors(device: Device) -> SensorReading | None:
    return nvml.read_sensors(device.uuid) if device.has_nvml else None


def _check(product: torch.Tensor, reference: torch.Tensor) -> None:
    """Against single precision, within a few roundings of an element or of a partial sum of the usual size."""
    close = (product.float() - reference).abs() <= (reference.abs() + math.sqrt(len(reference))) / 64
    if not close.all():
        wrong = (~close).nonzero()
        at = tuple(wrong[0].tolist())
        found = f"expected {reference[at].item():.4g}, found {product[at].item():.4g}"
        raise WrongResultError(f"product: {len(wrong)} of {close.numel()} wrong, first at {at}: {found}")


def prepare(context: ProbeContext, dtype: str, n: int) -> Experiment:
    device, element = context.device, getattr(torch, DTYPES[dtype].torch_name)
    # Random inputs: zeros draw less power, and so run at a higher clock.
    torch.manual_seed(context.settings.seed)
    a, b = (torch.randn(n, n, dtype=element, device=device.where) for _ in range(2))
    reference, product = a.float() @ b.float(), a @ b
    looks: list[Future[SensorReading | None]] = []
    observer = context.cleanup.enter_context(ThreadPoolExecutor(1))  # a slow NVML must not leave the queue empty

    def burst(count: int) -> float:
        device.drain()
        start_s = time.perf_counter()
        for _ in range(count):
            torch.matmul(a, b, out=product)
            if device.accelerator.lazy_module:
                device.drain()  # its lazy mode would drop all but the last product
        looks.append(observer.submit(_read_sensors, device))
        device.drain()
        context.progress()
        return time.perf_counter() - start_s

    count = max(2, round(BURST_S / burst(1)))

    def product_s() -> float:
        product.fill_(math.nan)
        bursts, elapsed_s = 0, 0.0
        while elapsed_s < context.settings.duration / context.settings.trials:
            bursts, elapsed_s = bursts + 1, elapsed_s + burst(count)
        _check(product, reference)
        return elapsed_s / (count * bursts)

    def warm_up() -> None:
        product_s()
        looks.clear()

    def conclude(times_s: list[float]) -> ProbeFigure:
        samples = [2 * n**3 / time_s / 1e12 for time_s in times_s]
        readings = [reading for look in looks if (reading := look.result())]
        if not readings:
            return ProbeFigure(samples, note="clocks and throttle reasons need NVML")
        return ProbeFigure(
            samples,
            clock_MHz=float(median(reading.clock_MHz for reading in readings)),
            throttle="+".join(name for bit, name in THROTTLES.items() if any(r.throttle_bits & bit for r in readings)),
            note=f"{median(r.power_W for r in readings):.0f} W, up to {max(r.temperature_C for r in readings):.0f} C",
        )

    return Experiment(product_s, conclude, warm_up)
