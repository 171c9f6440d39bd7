"""Faults for `ccbench verify` in the calls that an implementation's file does not have, and graphs for the CPU."""

from functools import partial
from pathlib import Path

from ccbench.core.communicator import complete, in_sequence
from tests.support.faults import tensor, wrap_backend, wrap_communicators, wrap_launches


def at_the_communicator():
    """A barrier that waits for nobody, and uneven splits that land one element late."""

    def wrap(name, launch, *arguments):
        if name == "barrier":
            return lambda: None

        def faulty():
            complete(launch)
            if name == "all_to_allv" and len(set(arguments[3])) > 1:
                tensor(arguments[1]).copy_(tensor(arguments[1]).roll(1))

        return faulty

    wrap_launches(wrap)


def as_nccl_2_28_9():
    """On one rank it refuses an avg of a narrow dtype, and drops the tail of others.

    A refusal within a group of calls leaves the group open, and nothing runs after that. half stands for fp8, which
    gloo lacks.
    """
    state = {"open groups": 0}
    count_workers()

    def change(comm, ranks):
        def together(launches):
            def launch():
                state["open groups"] += 1
                state["is grouping"] = True
                try:
                    in_sequence(launches)()
                finally:
                    state["is grouping"] = False
                state["open groups"] -= 1

            return launch

        def wrap(name, bind, *arguments):
            call = bind(*arguments)

            def launch():
                if state["open groups"] and not state["is grouping"]:
                    return
                is_lone_avg = len(ranks) == 1 and name != "exchange" and arguments[2] == "avg"
                output = tensor(arguments[1]) if is_lone_avg else None
                if is_lone_avg and output.numel() and str(output.dtype) == "torch.float16":
                    raise RuntimeError(f"NCCL error in {name}: invalid argument")
                tail = dropped_tail(output.numel(), output.element_size()) if is_lone_avg else 0
                kept = output[-tail:].clone() if tail else None
                complete(call)
                if tail:
                    output[-tail:] = kept

            return launch

        comm.together = together
        for name in ("all_reduce", "reduce", "reduce_scatter", "exchange"):
            setattr(comm, name, partial(wrap, name, getattr(comm, name)))

    wrap_communicators(change)


def dropped_tail(count, element_bytes):
    """NCCL 2.28.9 has a block for each 16 KiB, 32 at most, each with a share that is rounded down first."""
    blocks = min(32, -(-count * element_bytes // 2**14)) or 1
    return 0 if count // blocks % (16 // element_bytes) else count % blocks


def after_an_error(then):
    """An all_gather of half raises. Its communicator then raises in every call, or stays silently idle."""
    count_workers()

    def change(comm, ranks):
        errors = []

        def wrap(name, bind, *arguments):
            if name == "all_gather" and arguments[0].dtype.name == "half":
                errors.append(RuntimeError("invalid usage"))
                raise errors[0]
            if errors and then == "raises":
                raise RuntimeError("the communicator was aborted")
            return (lambda: None) if errors else bind(*arguments)

        for name in ("all_gather", "exchange"):
            setattr(comm, name, partial(wrap, name, getattr(comm, name)))

    wrap_communicators(change)


def count_workers():
    """A dot for each that starts."""
    with Path("workers").open("a") as file:
        file.write(".")


def graphs(stale=""):
    """A graph that replays its launches; or, if stale, only the first time."""
    from ccbench.backends.host_memory import HostMemory

    def captured(memory, launches):
        replays = [in_sequence(list(launches))]
        return lambda: complete(replays.pop() if stale else replays[0]) if replays else None

    HostMemory.captured = captured
    wrap_backend(lambda backend: vars(backend).update(has_graphs=True, versions=dict))


def as_on_a_gpu():
    """Graphs, and buffers that are torch's tensors."""
    import torch

    from ccbench.backends import host_memory
    from ccbench.backends.accelerators import CPU
    from ccbench.backends.torch_device import TorchMemory

    graphs()
    TorchMemory.captured, TorchMemory.free_bytes = host_memory.HostMemory.captured, host_memory.HostMemory.free_bytes
    host_memory.HostMemory = lambda: TorchMemory(CPU, torch.device("cpu"))
