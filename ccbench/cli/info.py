"""`ccbench info`."""

import os
import shutil
import socket
from importlib import metadata

from ccbench.cli.options import with_settings
from ccbench.config.catalog import GROUPS
from ccbench.config.job import BACKENDS, JobSettings
from ccbench.config.resolve import Settings
from ccbench.errors import Exit, UsageError
from ccbench.text import counted


@with_settings(GROUPS["info"])
def command(settings: Settings) -> int:
    """Shows what a run would use on this host, and what is missing. Exits 1 if a run could not start."""
    import torch

    from ccbench.backends import device as devices
    from ccbench.backends import nccl_library
    from ccbench.config.tuning import tuning
    from ccbench.job import counting, inventory
    from ccbench.job.launch import seat_of
    from ccbench.render.header import cards, rank_lines
    from ccbench.results.records import HostInfo

    job, seat = settings.of(JobSettings), seat_of(settings)
    host = job.host_name or socket.gethostname()
    print(f"host: {host}")
    print(f"launcher: {f'{seat.launcher}, rank {seat.rank} of {seat.size}' if seat else 'none'}")
    print(f"network: {cards(HostInfo(name=host, cards=inventory.network_cards()))}")
    print("tuning:", " ".join(f"{name}={value}" for name, value in tuning(os.environ).items()) or "none")
    print("backends:", *(f"  {name:12}{_state(name)}" for name in BACKENDS[1:]), sep="\n")
    try:
        accelerator, visible = devices.find(job.backend, job.device)
        nranks = seat.size if seat else counting.count_ranks(job, visible)
    except UsageError as error:
        print(f"a run cannot start: {error}")
        return Exit.VERDICT
    # Described without being opened, since another job may hold them.
    places = [torch.device(accelerator.device_type, index) for index in range(visible)] or [torch.device("cpu")]
    found = [devices.Device(accelerator, where, visible, lambda: None) for where in places]
    versions = inventory.versions(found[0])
    if accelerator.device_type == "cuda":
        versions |= nccl_library.versions(accelerator.backend)
    print("versions:", ", ".join(f"{name} {version}" for name, version in versions.items()))
    print("devices:", *rank_lines([inventory.describe_rank(d, i, i, host) for i, d in enumerate(found)]), sep="\n")
    backend = accelerator.backend if job.backend == "auto" else job.backend
    if (state := _state(backend)).startswith("missing"):
        print(f"a run cannot start: {backend} is {state}")
        return Exit.VERDICT
    print(f"a run would use: {backend} on {accelerator.device_type}, {counted(nranks, 'rank')}")
    return Exit.OK


def _state(backend: str) -> str:
    from ccbench.backends.device import find

    package = {"mpi": "mpi4py", "nccl-direct": "nccl4py"}.get(backend)
    try:
        find(backend, "auto")
        version = f" ({package} {metadata.version(package)})" if package else ""
    except UsageError:
        return "missing: torch can use no device of its kind here"
    except metadata.PackageNotFoundError:
        return f"missing: install {package}"
    if backend == "mpi" and not (shutil.which("mpirun") or shutil.which("srun")):
        return "missing: install an MPI with its mpirun"
    return f"ready{version}"
