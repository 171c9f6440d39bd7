"""How many devices this host has, and so how many ranks to start, without importing torch here."""

import json
import socket
import subprocess
import sys

from ccbench.backends import accelerators
from ccbench.config.job import JobSettings
from ccbench.errors import BrokenError, DeviceError, UsageError
from ccbench.job.spawn import own_environment

CPU_RANKS = 2
_ASK_TORCH = """
import json, sys
from ccbench.backends.device import find
from ccbench.errors import DeviceError, UsageError
try:
    print(json.dumps(find(*sys.argv[1:])[1]))
except UsageError as error:
    print(json.dumps([isinstance(error, DeviceError), str(error)]))
"""


def count_devices(settings: JobSettings) -> int:
    """The accelerators that the settings select here; 0 means the CPU. Another process asks torch, if need be."""
    backend, device = settings.backend, settings.device
    on_cpu = backend in ("auto", "gloo", "mpi") and device in ("auto", "cpu")
    if on_cpu and not (backend == device == "auto" and accelerators.any_sign()):
        return 0
    patience_s = min(settings.timeout, settings.deadline or settings.timeout)
    ask = [sys.executable, "-c", _ASK_TORCH, backend, device]
    process = subprocess.Popen(ask, env=own_environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        printed, errors = process.communicate(timeout=max(patience_s, 30) if not settings.deadline else patience_s)
    except subprocess.TimeoutExpired as error:
        process.kill()  # and no wait: inside a hung driver it cannot die
        raise BrokenError(f"torch did not count the devices in {error.timeout:g} s; the driver may be hung") from None
    if process.returncode:
        raise BrokenError(f"torch could not count the devices: {(errors.strip().splitlines() or ['it crashed'])[-1]}")
    if isinstance(answer := json.loads(printed.splitlines()[-1]), list):
        raise (DeviceError if answer[0] else UsageError)(answer[1])
    return int(answer)


def count_ranks(settings: JobSettings, devices: int) -> int:
    nranks = settings.nranks or devices or CPU_RANKS
    if 0 < devices < nranks and not settings.share_device:
        raise accelerators.too_many_ranks(nranks, devices, settings.host_name or socket.gethostname())
    return nranks
