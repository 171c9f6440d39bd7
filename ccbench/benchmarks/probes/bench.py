"""What every probe is given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ccbench.backends.device import Device
from ccbench.benchmarks.probes.gpu import Gpu
from ccbench.config.probe import ProbeSettings
from ccbench.errors import UnsupportedError

T = TypeVar("T")


@dataclass(frozen=True)
class Bench:
    device: Device
    settings: ProbeSettings
    progress: Callable[[], None]  # tells the watchdog that the rank is alive

    @cached_property
    def gpu(self) -> Gpu:
        if self.device.where.type != "cuda":
            raise UnsupportedError(f"its kernels need CUDA or ROCm, and the device is {self.device.where.type}")
        return Gpu(self.device.where)

    def repeat(self, trial: Callable[[], T], warm_up: Callable[[], object] | None = None) -> list[T]:
        """The results of the trials. Unless there is another warm-up, one more trial goes first."""
        (warm_up or trial)()
        results = []
        for _ in range(self.settings.trials):
            self.progress()
            results.append(trial())
        return results
