"""Faults of single ranks and pairs, for a link scan. See faults.py for how they get into a worker."""

import os
import signal
import time
from pathlib import Path

from ccbench.core.communicator import complete
from tests.support import faults

_LARGE_BYTES = 1024  # receipts and pings are smaller


def _wrap(change=None, on_connect=None):
    """Each transfer of data becomes change(launch, src, dst, buffer), at both of its ends."""

    def wrap(comm, ranks):
        real_exchange = comm.exchange

        def exchange(sends, recvs):
            launch, ((peer, buffer),) = real_exchange(sends, recvs), [*sends, *recvs]
            way = (ranks[comm.rank], ranks[peer])[:: 1 if sends else -1]
            return change(launch, *way, buffer) if buffer.nbytes >= _LARGE_BYTES else launch

        comm.exchange = exchange  # the cycle that this makes keeps the communicator's files open

    faults.wrap_communicators(wrap if change else None, on_connect)


def _is(way, src, dst):
    return all(wanted in ("any", str(rank)) for wanted, rank in zip(way.split(">"), (src, dst), strict=True))


def late(way, seconds):
    """On a way such as 2>any, data takes that much longer to arrive. A sender's own clock would see nothing of it."""

    def change(launch, src, dst, buffer):
        def delayed():
            complete(launch)
            time.sleep(float(seconds))

        return delayed if _is(way, src, dst) and faults.is_rank(dst) else launch

    _wrap(change)


def corrupt(rank):
    def change(launch, src, dst, buffer):
        def flipped():
            complete(launch)
            faults.tensor(buffer)[77] ^= 4

        return flipped if faults.is_rank(rank) and faults.is_rank(dst) else launch

    _wrap(change)


def deliver_nothing(way):
    """Both ends believe that the transfer took place."""
    _wrap(lambda launch, src, dst, buffer: (lambda: None) if _is(way, src, dst) else launch)


def swallow(way):
    """The sender's data never leaves, so both ends wait."""
    _wrap(lambda launch, src, dst, buffer: (lambda: None) if _is(way, src, dst) and faults.is_rank(src) else launch)


def unreachable(rank):
    def on_connect(ranks):
        if int(rank) in ranks:
            raise RuntimeError("connection refused")

    _wrap(on_connect=on_connect)


def block(way):
    """As a library that hangs where no timeout reaches."""
    _wrap(lambda launch, src, dst, buffer: (lambda: time.sleep(600)) if _is(way, src, dst) else launch)


def signal_in_round(rank, name, number):
    rounds = []

    def on_connect(ranks):
        rounds.append(ranks)
        if len(rounds) == int(number) and faults.is_rank(rank):
            os.kill(os.getpid() if name == "SIGKILL" else os.getppid(), signal.Signals[name])
            time.sleep(600)

    _wrap(on_connect=on_connect)


def note_resources():
    """Writes what the rank holds before each connection: files, threads and bytes of GPU memory."""
    import psutil

    def on_connect(ranks):
        import torch

        free, total = torch.cuda.mem_get_info() if torch.cuda.is_initialized() else (0, 0)
        with Path(f"held-{faults.own_rank()}").open("a") as file:
            print(psutil.Process().num_fds(), psutil.Process().num_threads(), total - free, file=file)

    _wrap(on_connect=on_connect)


def several(*calls):
    """Such as several:corrupt=2:swallow=0>1."""
    for call in calls:
        name, *arguments = call.split("=")
        globals()[name](*arguments)


def tell_of_any_overrun():
    from ccbench.benchmarks.links import worker

    worker._OVERRUN_S = 0
