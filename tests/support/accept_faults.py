"""Faults that only the tests of accept inject. See faults.py."""

import os
import socket
import time

from tests.support import faults


def slow_under(variable, seconds):
    """Rank 0 is slow in the workers that have this variable."""
    faults.around("0", before=lambda *_: variable in os.environ and time.sleep(float(seconds)))


def lose_device(rank):
    from ccbench.backends import device
    from ccbench.backends.accelerators import too_many_ranks

    def find(*_):
        raise too_many_ranks(8, 7, os.environ.get("CCBENCH_HOST_NAME") or socket.gethostname())

    if faults.is_rank(rank):
        device.find = find
