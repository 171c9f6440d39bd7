"""Frees gloo groups whose threads have yet to let go of the last operation, as happens on a busy host."""

import faulthandler
import os
from types import SimpleNamespace

import psutil
import torch
import torch.distributed as dist

from ccbench.backends import torch_internals
from ccbench.backends.accelerators import CPU
from ccbench.backends.device import current_device
from ccbench.core.communicator import NEVER


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def free_a_group(name):
    before, job = threads(), SimpleNamespace(rank=0, size=1)
    group = torch_internals.new_group(current_device(CPU, 0), dist.HashStore(), name, [0], job, NEVER)
    for thread in threads() - before:
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
    dist.destroy_process_group(group)
    group.allgather([[torch.ones(4)]], [torch.ones(4)]).wait()


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    at_first = threads()
    for number in range(20):
        faulthandler.dump_traceback_later(30, exit=True)
        free_a_group(f"group {number}")
    print(len(threads() - at_first))
