"""Settings of `ccbench fabric`."""

from dataclasses import dataclass

from ccbench.core import units
from ccbench.settings.resolve import setting


@dataclass(frozen=True)
class FabricSettings:
    topology: str | None = setting(
        None,
        str,
        "Which hosts are under which switch: Slurm's topology.conf or topology.yaml, or the output of ibnetdiscover or "
        "kubectl get nodes -o json.",
        metavar="FILE",
        shown_default="Slurm's variables, else inferred",
        per_rank=True,
    )
    oversubscription: float = setting(
        1.0,
        units.oversubscription,
        "The ratio that the switches were built with: 2 if uplinks carry half of what their hosts can send.",
        metavar="RATIO",
    )
    tolerance: float = setting(
        10.0,
        units.share_pct,
        "A switch may carry this much less than it should.",
        metavar="PERCENT",
        shown_default="10%",
    )
    size: int | None = setting(
        None, units.positive_size, "Bytes in a message.", metavar="SIZE", shown_default="adaptive, from 64K to 256M"
    )
    round_time: float = setting(1.0, units.seconds, "How long the flows of each round run.", metavar="TIME")


@dataclass(frozen=True)
class FabricOutputs:
    hostfile: str | None = setting(
        None, str, "Write the hosts leaf by leaf, and measure what all_reduce gains.", metavar="FILE", per_rank=True
    )
    export: str | None = setting(
        None, str, "Write the switches as a Slurm topology.conf.", metavar="FILE", per_rank=True
    )
    exclude_file: str | None = setting(
        None,
        str,
        "Write the blamed hosts, one a line. No host is blamed for a slow switch.",
        metavar="FILE",
        per_rank=True,
    )
