"""Faults and spies for the tests of groups, affinity and the drop-ins. See faults.py."""

import time
from pathlib import Path

from tests.support import faults


def slow_and_flip(slow_rank, seconds, flipped_rank):
    faults.around(slow_rank, before=lambda send, recv: time.sleep(float(seconds)))
    faults.flip(flipped_rank)


def slow_after(rank, seconds):
    """The rank's clock runs on after its data has arrived, and nobody waits for it within one operation."""
    faults.around(rank, after=lambda send, recv: time.sleep(float(seconds)))


def swap_senders(rank):
    """Each of the rank's receives lands in the buffer of another."""

    def change(comm, ranks):
        real = comm.exchange

        def exchange(sends, recvs):
            peers, buffers = [peer for peer, _ in recvs], [buffer for _, buffer in recvs]
            return real(sends, list(zip(peers, buffers[::-1], strict=True)))

        comm.exchange = exchange

    if faults.is_rank(rank):
        faults.wrap_communicators(change)


def note_inputs():
    """Rank 0 lists the address of each input that it binds."""

    def wrap(name, launch, *arguments):
        if faults.is_rank(0) and name == "exchange" and arguments[0]:
            with Path("inputs").open("a") as file:
                print(arguments[0][0][1].data_ptr(), file=file)
        return launch

    faults.wrap_launches(wrap)


def flip_after_checks(count):
    """Only the untimed checks beyond so many see wrong data, and never the ramp."""
    exact = []

    def before(send, recv):
        is_ramp = send[:3].tolist() == [0, 2, 4]  # rank 0's of two
        exact.append(faults.phase() == "checking" and not is_ramp)

    faults.around(0, before, after=lambda send, recv: exact[-1] and sum(exact) > int(count) and recv.zero_())


def free_memory(nbytes):
    """Of the whole host."""
    from ccbench.measure import memory

    memory.free_memory_bytes = lambda: int(nbytes)


def devices_in(sysfs):
    """Rank r's device is device r of this tree."""
    from ccbench.hardware import affinity

    real = affinity.bind_near
    affinity.bind_near = lambda pci: real(f"0000:0{faults.own_rank()}:00.0", Path(sysfs))
