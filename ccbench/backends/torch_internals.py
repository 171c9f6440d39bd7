"""Every call that we make into torch's private parts, each with the public way for a release that lacks it.

The private ones spare a call some microseconds, and let a pair of ranks make a group without the rest of the job.
"""

import contextlib
import weakref
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from ccbench.backends import nccl_library
from ccbench.backends.device import Device
from ccbench.backends.native import Library
from ccbench.backends.nccl_library import load_nccl, mapped_nccl
from ccbench.backends.torch_device import TORCH_VERSION
from ccbench.core.communicator import NEVER, Launch, Rendezvous, Work
from ccbench.core.errors import BrokenError

_CORE: Any = torch._C._distributed_c10d


def new_group(device: Device, store: Any, name: str, ranks: Sequence[int], job: Rendezvous, timeout: timedelta) -> Any:
    """Makes a process group. Only its members call this, and not the whole job."""
    backend, rank = dist.Backend(device.accelerator.torch_backend), ranks.index(job.rank)
    common: dict[str, Any] = {"timeout": timeout}
    # Without it LOCAL_RANK picks the GPU. In older releases it changes how NCCL starts.
    if device.kind == "cuda" and TORCH_VERSION >= (2, 15):
        common["device_id"] = device.where
    helper = getattr(distributed_c10d, "_new_process_group_helper", None)
    mapping = getattr(getattr(distributed_c10d, "_world", None), "pg_group_ranks", None)
    if helper is None or mapping is None:
        if dist.is_initialized():
            if dist.get_world_size() != job.size:  # new_group would count the ranks within that other group
                raise BrokenError(
                    f"torch {torch.__version__} cannot hold two groups of part of the job; use an older one"
                )
            return dist.new_group(list(ranks), use_local_synchronization=True, **common)
        dist.init_process_group(
            backend, store=dist.PrefixStore(name, store), rank=rank, world_size=len(ranks), **common
        )
        return dist.group.WORLD
    listed = list(ranks) if device.accelerator.needs_rank_lists else []
    with _without_splitting():
        group, _ = helper(len(ranks), rank, listed, backend, dist.PrefixStore(name, store), name, **common)
    mapping[group] = {member: index for index, member in enumerate(ranks)}
    if device.is_cpu and TORCH_VERSION < (2, 8):
        # The group's destructor joins gloo's threads with the GIL held, and they may need it to free a tensor
        # (pytorch#154976). The backend's own releases the GIL, so keep the backend until the group is gone.
        weakref.finalize(group, id, group._get_backend(device.where))
    return group


@contextlib.contextmanager
def _without_splitting() -> Iterator[None]:
    """Where a job's default group is bound to a device, torch splits new groups off it, which takes all its ranks."""
    default: Any = dist.group.WORLD
    bound_to = default.bound_device_id if default else None
    if bound_to:
        default.bound_device_id = None
    try:
        yield
    finally:
        if bound_to:
            default.bound_device_id = bound_to


def two_connections(store: Any) -> tuple[Any, Any]:
    """Two connections to the store behind any prefixes. A thread that waits for a key blocks its own connection."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if hasattr(store, "clone"):  # from torch 2.8
        return store, store.clone()
    if isinstance(store, dist.TCPStore):
        return store, dist.TCPStore(store.host, store.port, timeout=NEVER)
    return store, store


def store_of(group: Any) -> Any:
    return (
        group.get_group_store()
        if hasattr(group, "get_group_store")
        else distributed_c10d._get_process_group_store(group)
    )


def bound(
    group: Any, methods: Sequence[str], arguments: Sequence[Any], kind: str, public: Launch, **options: Any
) -> Launch:
    """Binds the first of `methods` that the group has, with its options built once. With none, it returns `public`."""
    method = next((getattr(group, name) for name in methods if hasattr(group, name)), None)
    if method is None or not hasattr(_CORE, f"{kind}Options"):
        return public
    built = getattr(_CORE, f"{kind}Options")()
    if hasattr(built, "asyncOp"):
        built.asyncOp = False  # as a blocking call in torch.distributed: it runs on the current stream
    for option, value in options.items():
        setattr(built, option, value)
    return partial(method, *arguments, built)


def coalesced(group: Any, where: torch.device, posts: Sequence[Launch], public: Launch) -> Launch:
    if not hasattr(group, "_start_coalescing"):
        return public

    def launch() -> Work | None:
        group._start_coalescing(where)
        for post in posts:
            post()
        return group._end_coalescing(where)  # type: ignore[no-any-return]

    return launch


@cache
def _nccl_of_torch() -> Library | None:
    return load_nccl(path) if (path := mapped_nccl()) else None


def nccl_of(group: Any, where: torch.device) -> tuple[Library, int] | None:
    """The library and the communicator behind a group that has connected, where torch hands that out."""
    with contextlib.suppress(AttributeError, RuntimeError):
        backend = group._get_backend(where)
        if hasattr(backend, "_comm_ptr") and (nccl := _nccl_of_torch()):
            torch.cuda.set_device(where)  # this may be another thread, and torch looks the communicator up by device
            if comm := backend._comm_ptr():
                return nccl, comm
    return None


def background_error(group: Any, where: torch.device) -> str:
    """NCCL's own words where torch hands out its communicator, else that torch's watchdog has seen an error."""
    with contextlib.suppress(AttributeError, RuntimeError):
        if found := nccl_of(group, where):
            return nccl_library.background_error(*found)
        if group._get_backend(where).get_error().name == "COMM_ERROR":
            return "NCCL error in the background; NCCL_DEBUG=WARN shows it"
    return ""
