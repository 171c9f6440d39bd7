"""Faults to inject into a worker. INJECT=module:function:arg:... calls that function in each, before it starts work."""

import importlib
import os
import signal
import time
from pathlib import Path

OPERATIONS = ["all_reduce", "reduce", "reduce_scatter", "all_gather", "broadcast", "gather", "scatter"]
OPERATIONS += ["all_to_all", "all_to_allv", "exchange", "barrier", "line_up"]
worker = None  # the assignment of this worker, once it has begun


def arm():
    from ccbench.job import worker as module

    module_name, function, *arguments = os.environ["INJECT"].split(":")
    if function == "never_start" and _own_rank() == int(arguments[0]):
        time.sleep(600)
    real = module._run

    def run(task, *rest):
        global worker
        worker = task
        getattr(importlib.import_module(module_name), function)(*arguments)
        real(task, *rest)

    module._run = run


def _own_rank():
    return int(os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or -1)


def is_rank(rank):
    return rank == "all" or worker.seat.rank == int(rank)


def phase():
    return worker.progress.read().phase


def wrap_launches(wrap):
    """Each bound operation becomes wrap(name of the method, launch, *its arguments)."""
    from ccbench.backends import catalog

    real_open = catalog.open_backend

    def open_backend(*arguments):
        backend = real_open(*arguments)
        real_connect = backend.connect

        def connect(*arguments, **named):
            comm = real_connect(*arguments, **named)
            for name, bind in [(name, getattr(comm, name)) for name in OPERATIONS]:
                setattr(comm, name, lambda *args, name=name, bind=bind: wrap(name, bind(*args), *args))
            return comm

        backend.connect = connect
        return backend

    catalog.open_backend = open_backend


def around(rank, before=None, after=None, size=None):
    """Calls these with (input, output) around each of the rank's operations that carry data, or those of one size."""
    from ccbench.backends.interface import complete

    def wrap(name, launch, *arguments):
        if name in ("barrier", "line_up") or not is_rank(rank):
            return launch
        send, recv = arguments[:2]
        if name == "exchange":
            send, recv = (side[0][1] if side else None for side in (send, recv))
        if size and max(side.nbytes for side in (send, recv) if side is not None) != int(size):
            return launch

        def faulty():
            if before:
                before(send, recv)
            complete(launch)
            if after:
                after(send, recv)

        return faulty

    wrap_launches(wrap)


def _flip(tensor, index):
    import torch

    tensor.view(torch.uint8)[index * tensor.element_size()] ^= 1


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
    wrap_launches(lambda name, launch, *_: launch if name == "line_up" else lambda: None)


def sleep_before_each(rank, seconds, only_row=None):
    rows = []

    def wrap(name, launch, *_):
        rows.extend([None] * (name == "line_up"))  # each row binds one

        def late():
            if only_row in (None, str(len(rows))):
                time.sleep(float(seconds))
            return launch()

        return late if is_rank(rank) else launch

    wrap_launches(wrap)


def arrive_late_at_each_size(rank, seconds):
    from ccbench.measure.trial import Trial

    real = Trial.block

    def block(self, operations, phase="timing", plain=False):
        if is_rank(rank) and phase == "timing" and not hasattr(self, "was_late"):
            self.was_late = True
            time.sleep(float(seconds))
        return real(self, operations, phase, plain)

    Trial.block = block


def complete_late(seconds):
    """The call returns at once, and the data arrives that much later."""

    class Late:
        def __init__(self, work):
            self.work, self.due = work, time.monotonic() + float(seconds)

        def wait(self):
            self.work.wait()
            time.sleep(max(0, self.due - time.monotonic()))

    wrap_launches(lambda name, launch, *_: launch if name == "line_up" else lambda: Late(launch()))


def signal_at(rank, name, whom, size):
    """Signals the worker, or the whole rank, at its first operation of that size."""

    def before(send, recv):
        # Rank 0's supervisor writes the earlier row a moment after the workers have moved on.
        file, patience = Path("run.jsonl"), time.monotonic() + 2
        while time.monotonic() < patience and not (file.exists() and '"kind": "sweep"' in file.read_text()):
            time.sleep(0.01)
        for pid in [os.getppid()] * (whom != "worker") + [os.getpid()] * (whom != "supervisor"):
            os.kill(pid, signal.Signals[name])
        time.sleep(600)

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
    from ccbench.measure.trial import Trial

    if is_rank(rank):
        Trial.check_exactly = lambda self: time.sleep(600)


def hang_at_shutdown(rank):
    from ccbench.backends.torch_distributed import TorchBackend

    if is_rank(rank):
        TorchBackend.close = lambda self: time.sleep(600)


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


def slow_core_after_each_block(seconds):
    """The core is slowed, and each operation with it, until it has been gauged three times."""
    from ccbench.measure import pacing, settle
    from ccbench.measure.trial import Trial

    pacing.HOST_BOUND_S, settle.ROW_PATIENCE_S = 1.0, 60.0  # so that gloo's operations count as short, on any host
    slow_readings, real = [], Trial.block

    def block(self, *arguments, **named):
        times_s = real(self, *arguments, **named)
        slow_readings[:] = [2e-5] * 3
        return times_s

    Trial.block = block
    settle.gauge_s = lambda: slow_readings.pop() if slow_readings else 1e-5
    around("all", before=lambda send, recv: slow_readings and time.sleep(float(seconds)))


def tell_what_had_started_when_the_device_was_opened():
    import sys

    import torch.distributed as dist

    from ccbench.backends import device

    real, calls = device.open_device, []

    def open_device(*arguments):
        calls.append(["mpi4py.MPI" in sys.modules, bool(dist.distributed_c10d._world.pg_map)])
        Path(f"opened-{worker.seat.rank}").write_text(str(calls[0]))
        return real(*arguments)

    device.open_device = open_device
