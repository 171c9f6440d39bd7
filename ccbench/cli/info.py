"""`ccbench info`."""

import os
import shutil
from importlib import metadata

from ccbench.backends.nccl_library import find_nccl
from ccbench.cli.options import with_settings
from ccbench.core.errors import Exit, UsageError
from ccbench.core.text import counted, printable
from ccbench.hardware.job_nics import JobNics
from ccbench.job.launch import count_ranks, identity_of
from ccbench.results.records import HostInfo
from ccbench.settings.job import BACKENDS, JobSettings, host_name
from ccbench.settings.resolve import Settings
from ccbench.settings.tuning import tuning
from ccbench.views.terminal import listed_nics, rank_lines, show

EXAMPLES = ("ccbench info",)

_PACKAGES = {"mpi": "mpi4py"}


@with_settings([JobSettings])
def command(settings: Settings) -> int:
    """Shows what a run would use on this host, and what is missing. Exits 1 if a run could not start."""
    from ccbench.backends import device as devices
    from ccbench.backends import torch_device
    from ccbench.backends.host_memory import HostMemory
    from ccbench.backends.torch_distributed import nccl_versions

    job, identity = settings.of(JobSettings), identity_of(settings)
    host = host_name(job)
    show(f"host: {host}")
    show(f"launcher: {f'{identity.launcher}, rank {identity.rank} of {identity.size}' if identity else 'none'}")
    show(f"network: {listed_nics(HostInfo(name=host, cards=JobNics.of({}, ()).for_record('', '')))}")
    variables = " ".join(f"{name}={value}" for name, value in tuning(os.environ).items())
    show(printable(f"tuning: {variables or 'none'}"))
    show("backends:", *(f"  {name:12}{_state(name)}" for name in BACKENDS[1:]))
    try:
        accelerator, visible = devices.find(job.backend, job.device)
        nranks = identity.size if identity else count_ranks(job, visible)
    except UsageError as error:
        show(f"a run cannot start: {error}")
        return Exit.VERDICT
    # Described without being opened, since another job may hold them.
    found = [devices.open_device(accelerator, 0, 0)] if not visible else []
    for index in range(visible):
        found.append(
            devices.Device(accelerator, HostMemory(), index, visible, **torch_device.identity(accelerator, index))
        )
    versions = devices.device_versions(accelerator)
    if accelerator.device_type == "cuda":
        versions |= nccl_versions(accelerator.backend)
    show("versions: " + ", ".join(f"{name} {version}" for name, version in versions.items()))
    show("devices:", *rank_lines([devices.describe_rank(d, i, i, host) for i, d in enumerate(found)]))
    backend = accelerator.backend if job.backend == "auto" else job.backend
    if lack := _lack(backend):
        show(f"a run cannot start: {backend} is missing: {lack}")
        return Exit.VERDICT
    show(f"a run would use: {backend} on {accelerator.device_type}, {counted(nranks, 'rank')}")
    return Exit.OK


def _state(backend: str) -> str:
    if lack := _lack(backend):
        return f"missing: {lack}"
    return f"ready ({package} {metadata.version(package)})" if (package := _PACKAGES.get(backend)) else "ready"


def _lack(backend: str) -> str:
    from ccbench.backends.device import find

    try:
        find(backend, "auto")
        if backend in _PACKAGES:
            metadata.version(_PACKAGES[backend])
    except UsageError:
        return "torch can use no device of its kind here"
    except metadata.PackageNotFoundError as error:
        return f"install {error.name}"
    if backend == "nccl-direct" and not find_nccl():
        return "install nvidia-nccl-cu13 or -cu12"
    if backend == "mpi" and not (shutil.which("mpirun") or shutil.which("srun")):
        return "install an MPI with its mpirun"
    return ""
