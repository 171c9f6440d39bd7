"""The setting `load`, which a benchmark declares to be run under one."""

from typing import Any

from ccbench.core import units
from ccbench.settings.resolve import setting


def load_setting() -> Any:
    return setting(
        None,
        units.choice(["gemm"]),
        "Keep every device busy with checked matrix multiplies while the data moves.",
        metavar="gemm",
    )
