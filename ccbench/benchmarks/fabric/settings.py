"""Settings of `ccbench fabric`."""

from dataclasses import dataclass

from ccbench.core import units
from ccbench.settings.resolve import setting


@dataclass(frozen=True)
class FabricSettings:
    topology: str | None = setting(
        None,
        str,
        "Slurm's topology.conf or topology.yaml, the output of ibnetdiscover, or of kubectl get nodes -o json.",
        metavar="FILE",
        shown_default="Slurm's variables, else inferred",
        per_rank=True,
    )
    oversubscription: float = setting(
        1.0, units.oversubscription, "What each switch is held to: its NICs' rate over its uplinks'.", metavar="RATIO"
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
    round_time: float = setting(1.0, units.seconds, "For how long the flows of a round run.", metavar="TIME")


@dataclass(frozen=True)
class FabricOutputs:
    hostfile: str | None = setting(
        None, str, "Write the hosts leaf by leaf, and measure what all_reduce gains.", metavar="FILE", per_rank=True
    )
    export: str | None = setting(
        None, str, "Write the switches as a Slurm topology.conf.", metavar="FILE", per_rank=True
    )
    exclude_file: str | None = setting(
        None, str, "Write the blamed hosts, one a line. A switch excludes none.", metavar="FILE", per_rank=True
    )
