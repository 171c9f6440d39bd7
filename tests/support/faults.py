"""Faults to inject into a worker. INJECT=module:function:arg:... calls that function in each, before it starts work."""

import contextlib
import importlib
import itertools
import math
import multiprocessing.util
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import psutil

from ccbench import backends
from ccbench.core.buffers import Span
from ccbench.job import launchers

OPERATIONS = ["all_reduce", "reduce", "reduce_scatter", "all_gather", "broadcast", "gather", "scatter"]
OPERATIONS += ["all_to_all", "all_to_allv", "exchange", "barrier", "begin_barrier"]
_progress = None  # this worker's, once it has opened its backend


def arm():
    """The fault goes in as a worker starts."""
    module, function, *arguments = os.environ["INJECT"].split(":")
    if function == "never_start":
        hang = lambda: is_rank(arguments[0]) and time.sleep(600)  # noqa: E731
        hang()
        os.register_at_fork(after_in_child=hang)  # for the ranks that ccbench forks itself
    fault = getattr(importlib.import_module(f"tests.support.{module}"), function)
    multiprocessing.util.register_after_fork(arm, lambda _: fault(*arguments))


def own_rank():
    return launchers.own_rank(os.environ)


def is_rank(rank):
    return rank == "all" or own_rank() == int(rank)


def phase():
    return _progress.read().phase


def wrap_backend(change):
    """Calls change(backend) on the worker's backend, which is all that stands between ccbench and the library."""
    real_open = backends.open_backend

    def open_backend(settings, device, control):
        global _progress
        _progress = control.progress
        change(backend := real_open(settings, device, control))
        return backend

    backends.open_backend = open_backend


def wrap_communicators(change=None, before=None):
    """Calls before(ranks) and change(communicator, ranks) for each communicator."""

    def wrap(backend):
        real_connect = backend.connect

        def connect(ranks, timeout_s=None):
            if before:
                before(ranks)
            comm = real_connect(ranks, timeout_s)
            if change:
                comm.direct = lambda: None  # which would pass the fault by
                change(comm, ranks)
            return comm

        backend.connect = connect

    wrap_backend(wrap)


def wrap_launches(wrap):
    """Each bound operation becomes wrap(name of the method, launch, *its arguments)."""

    def change(comm, ranks):
        for name, bind in [(name, getattr(comm, name)) for name in OPERATIONS]:
            setattr(comm, name, lambda *args, name=name, bind=bind: wrap(name, bind(*args), *args))

    wrap_communicators(change)


def before_each_block(call):
    """Calls it with the number of the row, as the rank enters the barrier before a block."""
    rows = itertools.count(1)

    def wrap(name, launch, *_):
        if name != "begin_barrier":
            return launch
        row = next(rows)  # each row binds one
        return lambda: (call(row), launch())[1]

    wrap_launches(wrap)


def tensor(buffer):
    """The buffer's own memory, whichever kind of memory it is."""
    import torch

    from ccbench.backends.torch_distributed import as_tensor

    if not isinstance(buffer, Span) or type(buffer.memory).__name__ == "HostMemory":
        return as_tensor(buffer)
    torch.cuda.set_stream(torch.cuda.ExternalStream(buffer.memory.own_stream))
    interface = {"shape": (buffer.nbytes,), "typestr": "|u1", "data": (buffer.address, False), "version": 2}
    data = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    return data.view(getattr(torch, buffer.dtype.torch_name))


def around(rank, before=None, after=None, size=None):
    """Calls these with (input, output) around each of the rank's operations that carry data, or those of one size."""
    from ccbench.core.communicator import complete

    def wrap(name, launch, *arguments):
        if name in ("barrier", "begin_barrier") or not is_rank(rank):
            return launch
        send, recv = arguments[:2]
        if name == "exchange":
            send, recv = (side[0][1] if side else None for side in (send, recv))
        if size and max(side.nbytes for side in (send, recv) if side is not None) != int(size):
            return launch

        send, recv = tensor(send), tensor(recv)

        def faulty():
            if before:
                before(send, recv)
            complete(launch)
            if after:
                after(send, recv)

        return faulty

    wrap_launches(wrap)


def _flip(data, index):
    import torch

    data.view(torch.uint8)[index * data.element_size()] ^= 1


def flip(rank, size=None):
    around(rank, after=lambda send, recv: recv is not None and _flip(recv, 5), size=size)


def flip_once_while_timing(rank):
    timed = []

    def after(send, recv):
        if phase() == "timing":
            timed.append(None)
            if len(timed) == 2:
                _flip(recv, 5)

    around(rank, after=after)


def lose(rank):
    around(rank, before=lambda send, recv: send.zero_())


def count_twice(rank):
    around(rank, before=lambda send, recv: send.mul_(2))


def swap_chunks(rank, chunks):
    def after(send, recv):
        first, second, *_ = recv.tensor_split(int(chunks))
        kept = first.clone()
        first.copy_(second)
        second.copy_(kept)

    around(rank, after=after)


def do_nothing():
    wrap_launches(lambda name, launch, *_: launch if name == "begin_barrier" else lambda: None)


def sleep_before_each(rank, seconds, only_row=None):
    rows = []

    def wrap(name, launch, *_):
        rows.extend([None] * (name == "begin_barrier"))  # each row binds one

        def late():
            if only_row in (None, str(len(rows))):
                time.sleep(float(seconds))
            return launch()

        return late if is_rank(rank) else launch

    wrap_launches(wrap)


def arrive_late_at_each_size(rank, seconds):
    late_rows = set()

    def once_a_row(row):
        if is_rank(rank) and phase() == "timing" and row not in late_rows:
            late_rows.add(row)
            time.sleep(float(seconds))

    before_each_block(once_a_row)


def complete_late(seconds):
    """The call returns at once, and the data arrives that much later."""

    class Late:
        def __init__(self, work):
            self.work, self.due = work, time.monotonic() + float(seconds)

        def wait(self):
            self.work.wait()
            time.sleep(max(0, self.due - time.monotonic()))

    wrap_launches(lambda name, launch, *_: launch if name == "begin_barrier" else lambda: Late(launch()))


def signal_at(rank, name, whom, size):
    """Signals the worker, or the whole rank, at its first operation of that size."""

    def before(send, recv):
        # Rank 0's supervisor writes the earlier row a moment after the workers have moved on.
        file, write_timeout = Path("run.jsonl"), time.monotonic() + 2
        while time.monotonic() < write_timeout and not (file.exists() and '"kind": "sweep"' in file.read_text()):
            time.sleep(0.01)
        for pid in [os.getppid()] * (whom != "worker") + [os.getpid()] * (whom != "supervisor"):
            os.kill(pid, signal.Signals[name])
        time.sleep(600)

    around(rank, before=before, size=size)


def die_slowly(rank, size, seconds):
    """Killed, the worker loses its connections at once and cannot be reaped for a while, as when a GPU's driver cleans
    up after it. Here a tracer holds it."""
    ptrace_seize = 0x4206
    hold = (
        f"import ctypes, os, time; assert not ctypes.CDLL(None).ptrace({ptrace_seize}, os.getppid(), 0, 0); "
        f"os.kill(os.getppid(), 9); time.sleep({seconds})"
    )

    def before(send, recv):
        subprocess.run([sys.executable, "-c", hold], check=True)

    around(rank, before=before, size=size)


def freeze_rank_0(size, seconds):
    def before(send, recv):
        os.kill(os.getppid(), signal.SIGSTOP)
        time.sleep(float(seconds))
        os.kill(os.getppid(), signal.SIGCONT)
        time.sleep(600)

    around(0, before=before, size=size)


def raise_at(rank, size):
    def before(send, recv):
        raise RuntimeError("uncorrectable ECC error")

    around(rank, before=before, size=size)


def hang_inside(rank, size):
    around(rank, before=lambda send, recv: time.sleep(600), size=size)


def hang_between(rank):
    """As it binds its calls, when no operation is under way."""
    wrap_launches(lambda name, launch, *_: time.sleep(600) if is_rank(rank) else launch)


def hang_at_shutdown(rank):
    if is_rank(rank):
        wrap_backend(lambda backend: setattr(backend, "close", lambda: time.sleep(600)))


def fail(text):
    def before(send, recv):
        raise RuntimeError(text)

    around("1", before=before)


def load_slowly(rank, seconds):
    """As an import does on a busy host: it computes, and makes no marks."""
    until = time.monotonic() + float(seconds) * is_rank(rank)
    while time.monotonic() < until:
        sum(range(10**4))
        time.sleep(0.01)


def never_start(rank):
    """See `arm`: the process stays, but never reaches ccbench."""


def flip_after(rank, operations):
    done = []
    around(rank, after=lambda send, recv: done.append(None) or (len(done) > int(operations) and _flip(recv, 5)))


def tell_what_had_started_when_the_device_was_opened():
    import sys

    import torch.distributed as dist

    from ccbench.backends import device

    real, calls = device.open_device, []

    def open_device(*arguments):
        calls.append(["mpi4py.MPI" in sys.modules, bool(dist.distributed_c10d._world.pg_map)])
        Path(f"opened-{own_rank()}").write_text(str(calls[0]))
        return real(*arguments)

    device.open_device = open_device


def print_as_a_library(rank, text):
    """To the descriptor, as C code does."""
    around(rank, before=lambda send, recv: os.write(1, f"{text}\n".encode()))


def share_the_cpu(rank):
    """A busy process of higher priority on the one core that the rank may use. It ends with the worker.

    The priority keeps this rank the slowest, whatever else the machine runs.
    """
    if is_rank(rank):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        subprocess.Popen(["sh", "-c", f"while kill -0 {os.getpid()} 2>&-; do :; done"])
        os.nice(7)


def open_slowly(rank):
    if is_rank(rank):
        wrap_backend(lambda backend: time.sleep(600))


def connect_slowly():
    wrap_communicators(before=lambda ranks: time.sleep(600))


def stall_once(rank, after_s, seconds):
    """As an outage does: one operation stands still."""
    due = []

    def before(send, recv):
        due[:] = due or [time.monotonic() + float(after_s)]
        if time.monotonic() > due[0] and phase() == "timing":
            due[0] = math.inf
            time.sleep(float(seconds))

    around(rank, before=before)


def stall_every(rank, operations, seconds):
    calls = itertools.count(1)
    around(rank, before=lambda send, recv: next(calls) % int(operations) or time.sleep(float(seconds)))


def enter_late_but_once(rank, seconds):
    """In all barriers but each twenty-fifth."""
    calls = itertools.count(1)

    def wrap(name, launch, *_):
        def late():
            if name != "begin_barrier" or next(calls) % 25:
                time.sleep(float(seconds))
            return launch()

        return late if is_rank(rank) else launch

    wrap_launches(wrap)


def flip_back_to_back(rank):
    """Only an operation that follows another within one block is corrupted."""
    blocks = Counter()

    def after(send, recv):
        blocks[block := _progress.read().order] += 1
        if blocks[block] > 1:
            _flip(recv, 0)

    around(rank, after=after)


def flip_in_the_first_attempt(rank):
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        flip(rank)


def note_scheduling():
    """Writes the policies of rank 0's threads, once it has connected."""

    def note(comm, ranks):
        policies = {os.sched_getscheduler(int(task.name)) for task in Path("/proc/self/task").iterdir()}
        Path("policies" if is_rank(0) else os.devnull).write_text(str(policies))

    wrap_communicators(note)


def sever_nccl(rank, size):
    """Shuts the sockets that NCCL has opened in this worker, as a link that fails would."""
    ours = set()

    def established():
        return {each.fd for each in psutil.Process().net_connections() if each.status == "ESTABLISHED"}

    def before(send, recv):
        for descriptor in established() - ours:
            with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
                connection.shutdown(socket.SHUT_RDWR)
        time.sleep(600)

    def spare_ours(ranks):
        ours.update(established())

    wrap_communicators(before=spare_ours)
    around(rank, before=before, size=size)


def drop_the_remainder(rank):
    """As a library that works in vectors of eight elements, and forgets the rest."""
    around(rank, after=lambda send, recv: recv.numel() > 8 and recv[recv.numel() // 8 * 8 :].zero_())


def flip_once_at_an_odd_count(rank):
    seen = []

    def after(send, recv):
        if recv.numel() % 2 and not seen:
            seen.append(_flip(recv, 5))

    around(rank, after=after)
