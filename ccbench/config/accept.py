"""Settings of `ccbench accept`, and the variables that it does not listen to."""

from collections.abc import Mapping
from dataclasses import dataclass

from ccbench.config.declare import setting, settings_of

FROM_VARIABLES = ("timeout", "deadline", "csv", "jsonl", "label", "host_name", "junit", "exclude_file")
"""The settings that cannot change what a check measures."""


@dataclass(frozen=True)
class AcceptSettings:
    junit: str | None = setting(None, str, "Write the verdicts as JUnit XML.", metavar="FILE", per_rank=True)
    exclude_file: str | None = setting(
        None,
        str,
        "Write the hosts that were singled out, one a line. A run that broke never leaves it empty.",
        metavar="FILE",
        per_rank=True,
    )


def stray_variables(groups: Mapping[str, tuple[type, ...]], environ: Mapping[str, str]) -> list[str]:
    """Those that are set and would steer another command."""
    settings = [s for classes in groups.values() for s in settings_of(*classes).values() if s.key not in FROM_VARIABLES]
    names = {"CCBENCH_CONFIG", *(name for s in settings for name in (s.variable, *s.declared.hccl))}
    return sorted(name for name in names if environ.get(name, "").strip())
