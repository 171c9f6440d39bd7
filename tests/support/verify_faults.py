"""Faults for `ccbench verify` in the calls that an implementation's file does not have, and graphs for the CPU."""

from ccbench.core.communicator import complete, in_sequence
from tests.support.faults import tensor, wrap_backend, wrap_launches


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
