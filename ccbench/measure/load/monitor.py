"""On rank 0: the readings of all ranks' loads, as the columns of a row."""

import time
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from ccbench.hardware.nvml import THROTTLES
from ccbench.measure.load.thread import Reading
from ccbench.results.compute_column import ComputeFault, format_faults
from ccbench.results.records import RankInfo

RATE_OVER_S = 1.0  # a batch's end is known only to some milliseconds, so a rate is taken over at least this long


class Monitor:
    def __init__(self, ranks: Sequence[RankInfo], flop: int, earliest: Sequence[Reading]) -> None:
        self._ranks, self._flop, self._earliest = ranks, flop, earliest
        self._latest, self._rate_since = list(earliest), list(earliest)
        self._tflops: dict[int, float] = {}  # by rank, once it has run for RATE_OVER_S
        self._throttle_bits = self._all_throttle_bits = 0  # since the last row, and since the start
        self._most_C = 0.0
        self._listed: dict[int, object] = {}  # by rank, the state of its fault when a row last listed it
        # Rows that were measured at once share their columns, so those are kept until the next readings.
        self._columns: dict[bool, dict[str, Any]] = {}
        self._began_s = time.monotonic()

    def hear(self, readings: Sequence[Reading]) -> None:
        self._latest, self._columns = list(readings), {}
        for sensors in (reading.sensors for reading in readings if reading.sensors):
            self._throttle_bits |= sensors.throttle_bits
            self._all_throttle_bits |= sensors.throttle_bits
            self._most_C = max(self._most_C, sensors.temperature_C)

    def columns(self, of_whole_run: bool) -> dict[str, Any]:
        """For a row that has just been measured, or for one that sums up the run."""
        if of_whole_run not in self._columns:
            self._columns[of_whole_run] = self._of_whole_run() if of_whole_run else self._since_last_row()
            return self._columns[of_whole_run] | {"wrong_compute": self._new_faults()}
        return self._columns[of_whole_run]

    def _of_whole_run(self) -> dict[str, Any]:
        return self._as_columns(self._rates_so_far(), self._all_throttle_bits, self._most_C or None)

    def _since_last_row(self) -> dict[str, Any]:
        for rank, (since, latest) in enumerate(zip(self._rate_since, self._latest, strict=True)):
            if latest.at_s - since.at_s >= RATE_OVER_S:
                self._tflops[rank], self._rate_since[rank] = self._rate(since, latest), latest
        rates = [self._tflops.get(rank, so_far) for rank, so_far in enumerate(self._rates_so_far())]
        temperatures_C = [reading.sensors.temperature_C for reading in self._latest if reading.sensors]
        throttle_bits, self._throttle_bits = self._throttle_bits, 0
        return self._as_columns(rates, throttle_bits, max(temperatures_C, default=None))

    def _rate(self, since: Reading, until: Reading) -> float:
        return (until.gemms - since.gemms) * self._flop / (until.at_s - since.at_s) / 1e12

    def _rates_so_far(self) -> list[float]:
        return list(map(self._rate, self._earliest, self._latest))

    def _as_columns(self, rates: list[float], throttle_bits: int, most_C: float | None) -> dict[str, Any]:
        powers_W = [reading.sensors.power_W for reading in self._latest if reading.sensors]
        return {
            "load_elapsed_s": time.monotonic() - self._began_s,
            "load_gemms": sum(reading.gemms for reading in self._latest),
            "load_tflops": fmean(rates),
            "load_min_tflops": min(rates),
            "load_min_rank": rates.index(min(rates)),
            "load_power_W": fmean(powers_W) if powers_W else None,
            "load_temperature_C": most_C,
            "load_throttle": "+".join(name for bit, name in THROTTLES.items() if throttle_bits & bit),
        }

    def faults(self) -> list[ComputeFault]:
        ranks = list(zip(self._ranks, self._latest, strict=True))
        devices = Counter(info.device_name for info in self._ranks)
        right = Counter(info.device_name for info, reading in ranks if not reading.changed and not reading.first.wrong)
        return [
            ComputeFault(
                host=info.host,
                rank=info.rank,
                model=info.device_name,
                gemms=reading.gemms,
                changed=reading.changed,
                first_wrong=reading.first.wrong,
                first_checksum=reading.first.checksum,
                peers=devices[info.device_name] - 1,
                right_peers=right[info.device_name],
            )
            for info, reading in ranks
            if reading.changed or reading.first.wrong
        ]

    def _new_faults(self) -> str:
        """A row lists a fault when it is first seen, and again each time that its count has doubled.

        So a long soak has few such rows, and all of them can be kept.
        """
        new = []
        for fault in self.faults():
            state = fault.changed.bit_length(), bool(fault.right_peers)
            if self._listed.get(fault.rank) != state:
                self._listed[fault.rank] = state
                new.append(fault)
        return format_faults(new)
