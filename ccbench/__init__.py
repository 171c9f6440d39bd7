"""A collective-communication benchmark. What this module exports is the whole public API."""

import importlib
from typing import TYPE_CHECKING, Any

from ccbench.core import __version__

if TYPE_CHECKING:
    from ccbench.api import preflight, sweep
    from ccbench.core.errors import UsageError
    from ccbench.read import read_results

__all__ = ["UsageError", "__version__", "preflight", "read_results", "sweep"]

_HOMES = {
    "preflight": "ccbench.api",
    "sweep": "ccbench.api",
    "read_results": "ccbench.read",
    "UsageError": "ccbench.core.errors",
}


def __getattr__(name: str) -> Any:
    # On first use, so that importing the package does not import torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'ccbench' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
