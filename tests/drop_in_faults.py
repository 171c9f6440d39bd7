"""Faults and spies for the tests of groups, affinity and the drop-ins. See faults.py."""

import time
from pathlib import Path

import faults


def slow_and_flip(slow_rank, seconds, flipped_rank):
    faults.around(slow_rank, before=lambda send, recv: time.sleep(float(seconds)))
    faults.flip(flipped_rank)


def slow_after(rank, seconds):
    """The rank's clock runs on after its data has arrived, and nobody waits for it within one operation."""
    faults.around(rank, after=lambda send, recv: time.sleep(float(seconds)))


def swap_senders(rank):
    """Each of the rank's receives lands in the buffer of another."""
    from ccbench.backends.torch_distributed import TorchCommunicator

    real = TorchCommunicator.exchange

    def exchange(self, sends, recvs):
        peers, buffers = [peer for peer, _ in recvs], [buffer for _, buffer in recvs]
        return real(self, sends, list(zip(peers, buffers[::-1], strict=True)))

    if faults.is_rank(rank):
        TorchCommunicator.exchange = exchange


def note_inputs():
    """Rank 0 lists the address of each input that it binds."""

    def wrap(name, launch, *arguments):
        if faults.is_rank(0) and name == "exchange" and arguments[0]:
            with Path("inputs").open("a") as file:
                print(arguments[0][0][1].data_ptr(), file=file)
        return launch

    faults.wrap_launches(wrap)


def flip_after_checks(count):
    """Only an exact check beyond so many sees wrong data."""
    from ccbench.measure.trial import Trial

    real, calls, inside = Trial.check_exactly, [], []

    def check_exactly(self):
        calls.append(None)
        inside[:] = [None] * (len(calls) > int(count))
        real(self)
        inside.clear()

    Trial.check_exactly = check_exactly
    faults.around(0, after=lambda send, recv: inside and recv.zero_())


def devices_in(sysfs):
    """Rank r's device is card r of this tree."""
    from ccbench.job import affinity, inventory

    real = affinity.bind_near
    inventory.pci_address = lambda device: f"0000:0{faults.worker.seat.rank}:00.0"
    affinity.bind_near = lambda pci: real(pci, Path(sysfs))
