"""Faults that follow a variable, as those of a bad setting do."""

import ctypes
import os
import time

from ccbench.core.communicator import complete
from tests.support import faults


def _act(how, send, recv):
    if how == "hang":
        time.sleep(600)
    elif how == "raise":
        raise RuntimeError("no such protocol")
    elif how.startswith("ms"):  # ms4 for all sizes; ms4below or ms4above for those on one side of 4K
        delay, side = how[2:3], how[3:]
        if side in ("", "below" if recv.nbytes < 4096 else "above"):
            time.sleep(int(delay) / 1000)


def by_variable(name):
    """Its value says what rank 1's operations do: hang, raise, wrong or a delay, or several joined by +."""

    def hows():
        return os.environ.get(name, "").split("+")

    def after(send, recv):
        if "wrong" in hows():
            faults._flip(recv, 5)

    faults.around(1, before=lambda send, recv: [_act(how, send, recv) for how in hows()], after=after)


def by_algorithm(*pairs):
    """Each pair is algorithm=fault, for Open MPI's all_reduce as the library itself reports it."""
    hows = dict(pair.split("=") for pair in pairs)

    def how():
        from ccbench.backends.mpi_tools import control_variable

        return hows.get(control_variable("coll_tuned_allreduce_algorithm").read(), "")

    def wrap(name, launch, *buffers):
        if name != "all_reduce":
            return launch
        if not faults.is_rank(1):
            return lambda: launch()  # a native block has a barrier more, so no rank's may stay native

        def faulty():  # without torch, which each fresh MPI worker would have to load
            _act(how(), *buffers[:2])
            complete(launch)
            if how() == "wrong":
                ctypes.c_uint8.from_address(buffers[1].data_ptr()).value ^= 1

        return faulty

    faults.wrap_launches(wrap)
