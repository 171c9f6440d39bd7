"""The variables that tune the communication libraries: all of the environment that is ever recorded."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from ccbench.core.masking import masked_variable
from ccbench.core.text import as_utf8

_TUNING = re.compile(
    r"(NCCL|RCCL|TORCH_NCCL|GLOO|HCCL|HCL|CCL|FI|UCX|MPIR_CVAR|I_MPI|OMPI_MCA_(btl|pml|mtl|coll))(_|$)"
)
TUNING_OF_DEVICES = re.compile(r"CUDA_DEVICE_MAX_CONNECTIONS$|OMP_NUM_THREADS$|(HSA|PT_HPU|TORCH_XCCL)_")
"""Version 0.1.0 did not record these."""
# What a launcher sets to say who a rank is rather than to tune it.
_NOT_TUNING = re.compile(r"^NCCL_HOSTID$|^HCCL_(RANK|NRANKS|COMM_ID)$|^I_MPI_INFO|ASYNC_ERROR_HANDLING")
_INCIDENTAL = re.compile(r"[NR]CCL_(HOME$|ROOT|VERSION$|DEBUG)")
HCCL_DEMO_VARIABLE = re.compile(
    r"HCCL_(DEMO_(TEST|CHECK|MEASURE|SAME|CUSTOM|DATA|RESULT)\w*|TEST|DATA_TYPE|REDUCTION_OP|SIZE_RANGE_(MIN|MAX|INC)"
    r"|RANKS_LIST|NRANKS|RANKS_PER_NODE|SCALEUP_GROUP_SIZE|EXPECTED_SCALEOUT_BW)$"
)
"""These share the library's prefix, but are other names of our settings."""


def is_tuning(name: str) -> bool:
    known = _TUNING.match(name) or TUNING_OF_DEVICES.match(name)
    return bool(known) and not _NOT_TUNING.search(name) and not HCCL_DEMO_VARIABLE.match(name)


def affects_figures(name: str) -> bool:
    """False for a variable in which two runs may differ and still be alike."""
    return not _INCIDENTAL.match(name)


def tuning(environ: Mapping[str, str]) -> dict[str, str]:
    """The communication libraries' variables, with those that NCCL reads from its files."""
    found: dict[str, str] = {}
    for file in ("/etc/nccl.conf", environ.get("NCCL_CONF_FILE") or f"{environ.get('HOME')}/.nccl.conf"):
        with contextlib.suppress(OSError):
            found |= re.findall(r"^(\w+)=(.*?)\s*$", Path(file).read_text(errors="replace"), re.MULTILINE)
    found |= environ
    return {name: masked_variable(name, as_utf8(found[name])) for name in sorted(found) if is_tuning(name)}


def _entries(wanted: str) -> list[tuple[str, str]]:
    """The names and ports in a list of `name:port:rail:plane`."""
    entries = (f"{entry}:".split(":") for entry in wanted.removeprefix("^").removeprefix("=").split(","))
    return [(name, port) for name, port, *_ in entries if name]


def nccl_names(wanted: str) -> list[str]:
    return [name for name, _ in _entries(wanted)]


def nccl_allows(name: str, wanted: str) -> bool:
    """Whether a list such as NCCL_IB_HCA's lets NCCL use this device, whose name may end in `:port`.

    `mlx5` allows all names that begin so, `=mlx5_1` only that name, and `^mlx5_1` all that do not begin so.
    """
    device, _, port = name.partition(":")
    matches = str.__eq__ if wanted.removeprefix("^").startswith("=") else str.startswith
    entries = _entries(wanted)
    listed = any(matches(device, entry) and (own_port in ("", port) or not port) for entry, own_port in entries)
    is_matched = listed or not entries  # an empty list matches every device
    return not is_matched if wanted.startswith("^") else is_matched


def turns_off(variables: Mapping[str, str], transport: str) -> bool:
    """Whether these tell NCCL not to use `verbs`, `efa` or any other transport but TCP."""
    return (
        variables.get("NCCL_NET", "").lower() == "socket"
        or (transport == "verbs" and variables.get("NCCL_IB_DISABLE", "0") not in ("", "0"))
        or (transport == "efa" and variables.get("FI_PROVIDER") in ("tcp", "sockets"))
    )


def asks_for_tcp(variables: Mapping[str, str]) -> bool:
    return turns_off(variables, "verbs") or turns_off(variables, "efa")
