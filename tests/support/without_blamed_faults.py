"""Faults for the tests of `accept --without-blamed`. See faults.py."""

import os
import signal
import time

from ccbench.benchmarks.sweep import worker
from ccbench.job import subset
from tests.support import faults


def slow(rank, when=lambda: True):
    worker.late_rank = lambda *_: None  # on a busy machine any rank may be late, and be blamed for it
    faults.around(rank, before=lambda *_: when() and time.sleep(0.45))


def slow_and_then_another(rank, other):
    """The other is slow only in the check that has fresh workers."""
    slow("all", lambda: faults.is_rank(rank) or (faults.is_rank(other) and "GLOO_FRESH_WORKERS" in os.environ))


def slow_and_then_a_death(rank, other):
    """The other dies as the first check runs again."""
    slow(rank)
    on_members = subset._on_members

    def die(*arguments):
        if faults.is_rank(other) and "GLOO_FRESH_WORKERS" not in os.environ:
            os.kill(os.getpid(), signal.SIGKILL)
        return on_members(*arguments)

    subset._on_members = die


def slow_until_killed(rank):
    """Rank 0 is killed, supervisor and all, in the first check that has fresh workers."""

    def kill(*_):
        if "GLOO_FRESH_WORKERS" in os.environ:
            os.kill(os.getppid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)

    slow(rank)
    faults.around("0", before=kill)
