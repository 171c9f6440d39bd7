"""Faults for preflight's steps. See faults.py for how they get into a worker."""

import os
import signal
import time

from tests.support import faults


def _at_pairs(rank, act):
    faults.wrap_communicators(before=lambda ranks: len(ranks) == 2 and faults.is_rank(rank) and act())


def hang_in_pairs(rank):
    _at_pairs(rank, lambda: time.sleep(600))


def freeze_in_pairs(rank):
    """The whole rank, as when its host stops."""

    def freeze():
        os.kill(os.getppid(), signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)

    _at_pairs(rank, freeze)


def hang_in_doctor(rank):
    """As NVML does when the driver hangs."""
    from ccbench.benchmarks.doctor import inspection

    if faults.is_rank(rank):
        inspection.host_rows = lambda *_: time.sleep(600)


def misconfigure(rank):
    from ccbench.benchmarks.doctor import inspection
    from ccbench.benchmarks.doctor.row import DoctorRow

    real = inspection.host_rows
    down = DoctorRow(check="port_state", part="mlx5_0", value="DOWN", expected="ACTIVE", status="failed")
    if faults.is_rank(rank):
        inspection.host_rows = lambda *given: [*real(*given), down]


def hang_in_gemm(rank):
    """As a device does that takes very long to load its kernels."""
    from ccbench.benchmarks.preflight import worker

    if faults.is_rank(rank):
        worker.gemms_on = lambda device: time.sleep(600)


def connect_pairs_slowly():
    faults.wrap_communicators(before=lambda ranks: len(ranks) == 2 and time.sleep(600))
