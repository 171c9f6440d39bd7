"""A matrix multiply kept up until the GPU has settled at the clock that its power and cooling allow."""

import contextlib
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median

import pynvml
import torch

from ccbench.backends.device import Device
from ccbench.benchmarks.probes.bench import Bench
from ccbench.benchmarks.probes.figure import Figure, WrongResultError
from ccbench.collectives.dtypes import DTYPES
from ccbench.job.inventory import nvml_handle

BURST_S = 0.1  # of work in the queue, between two looks at the sensors
# NVML's bits. Its other ones, for an idle GPU and a display's clock, say nothing under load.
THROTTLES = {
    0x02: "clock_setting",
    0x04: "power_cap",
    0x08: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "power_brake",
}


@dataclass(frozen=True)
class Reading:
    clock_MHz: float
    throttle_bits: int
    power_W: float
    temperature_C: float


def _read_sensors(device: Device) -> list[Reading]:
    """One reading, or none where NVML cannot tell."""
    if device.accelerator.vendor == "NVIDIA":
        with contextlib.suppress(pynvml.NVMLError):
            handle = nvml_handle(device)
            reading = Reading(
                pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
                pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
                pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
                pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
            )
            return [reading]
    return []


def _check(product: torch.Tensor, reference: torch.Tensor) -> None:
    """Against single precision, within a few roundings of an element or of a partial sum of the usual size."""
    close = (product.float() - reference).abs() <= (reference.abs() + math.sqrt(len(reference))) / 64
    if not close.all():
        wrong = (~close).nonzero()
        at = tuple(wrong[0].tolist())
        found = f"expected {reference[at].item():.4g}, found {product[at].item():.4g}"
        raise WrongResultError(f"product: {len(wrong)} of {close.numel()} wrong, first at {at}: {found}")


def measure(bench: Bench, dtype: str, n: int) -> Figure:
    device, element = bench.device, getattr(torch, DTYPES[dtype].torch_name)
    # Random inputs: zeros draw less power, and so run at a higher clock.
    torch.manual_seed(bench.settings.seed)
    a, b = (torch.randn(n, n, dtype=element, device=device.where) for _ in range(2))
    reference, product = a.float() @ b.float(), a @ b
    looks: list[Future[list[Reading]]] = []
    observer = ThreadPoolExecutor(1)  # a slow NVML must not leave the queue empty

    def burst(count: int) -> float:
        device.drain()
        start_s = time.perf_counter()
        for _ in range(count):
            torch.matmul(a, b, out=product)
            if device.accelerator.lazy_module:
                device.drain()  # its lazy mode would drop all but the last product
        looks.append(observer.submit(_read_sensors, device))
        device.drain()
        bench.progress()
        return time.perf_counter() - start_s

    count = max(2, round(BURST_S / burst(1)))

    def tflops() -> float:
        product.fill_(math.nan)
        bursts, elapsed_s = 0, 0.0
        while elapsed_s < bench.settings.duration / bench.settings.trials:
            bursts, elapsed_s = bursts + 1, elapsed_s + burst(count)
        _check(product, reference)
        return 2 * n**3 * count * bursts / elapsed_s / 1e12

    def warm_up() -> None:
        tflops()
        looks.clear()

    with observer:
        samples = bench.repeat(tflops, warm_up)
    readings = [reading for look in looks for reading in look.result()]
    if not readings:
        return Figure(samples, note="clocks and throttle reasons need NVML")
    return Figure(
        samples,
        clock_MHz=float(median(reading.clock_MHz for reading in readings)),
        throttle="+".join(name for bit, name in THROTTLES.items() if any(r.throttle_bits & bit for r in readings)),
        note=f"{median(r.power_W for r in readings):.0f} W, up to {max(r.temperature_C for r in readings):.0f} C",
    )
