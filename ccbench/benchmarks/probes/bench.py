"""What every probe is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ccbench.backends.device import Device
from ccbench.benchmarks.probes.figure import UnsupportedError
from ccbench.benchmarks.probes.gpu import Gpu
from ccbench.config.probe import ProbeSettings

T = TypeVar("T")


@dataclass
class Bench:
    device: Device
    settings: ProbeSettings
    progress: Callable[[], None]  # tells the watchdog that the rank is alive
    trial: int = 0  # the one that `repeat` is at

    @cached_property
    def gpu(self) -> Gpu:
        if self.device.where.type != "cuda":
            raise UnsupportedError(f"its kernels need CUDA or ROCm, and the device is {self.device.where.type}")
        return Gpu(self.device.where)

    def repeat(self, trial: Callable[[], T], warm_up: Callable[[], object] | None = None) -> list[T]:
        """The results of the trials. Unless there is another warm-up, one more trial goes first."""
        (warm_up or trial)()
        results = []
        for number in range(self.settings.trials):
            self.trial = number
            self.progress()
            results.append(trial())
        return results
