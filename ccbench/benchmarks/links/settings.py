"""Settings of `ccbench links`."""

from dataclasses import dataclass

from ccbench.core import units
from ccbench.settings.load import load_setting
from ccbench.settings.resolve import setting

SCALEUP, RAIL, CROSS = "scaleup", "rail", "cross"
PATHS = {SCALEUP: "inside a scale-up group", RAIL: "along a rail", CROSS: "across rails"}
"""The classes of pairs. Only pairs of one class are compared."""

SCOPES = {"all": (SCALEUP, RAIL, CROSS), "scaleup": (SCALEUP,), "scaleout": (RAIL, CROSS), "rail": (RAIL,)}
MARGIN_PCT = 5.0  # a pair may miss the user's limit by this much

NCCL_DEFAULTS = {
    "NCCL_PXN_DISABLE": "1",  # PXN would carry a rank's traffic over its neighbours' NICs
    "NCCL_NCHANNELS_PER_NET_PEER": "4",  # fewer do not fill a fast NIC
    "NCCL_MIN_P2P_NCHANNELS": "4",
    "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "100",  # torch would hold a broken communicator for a minute
}


def limit_key(path: str) -> str:
    """The setting that holds the limit for this class of pairs."""
    return "scaleup_bw" if path == SCALEUP else "scaleout_bw"


def _from_bytes_a_second(text: str) -> str:
    if text == "0":
        return ""
    try:
        return f"{units.plain(units.number(above=0)(text))}B/s"
    except ValueError:
        raise ValueError("is not a number of bytes a second; write 50000000000 for 50 GB/s") from None


@dataclass(frozen=True)
class LinkLimits:
    """`ccbench run` takes these too, for its test scale_validation."""

    scaleup_bw: float | None = setting(
        None,
        units.rate_GBps,
        "Each pair inside a scale-up group must reach 95% of this rate. In GB/s, or with a unit.",
        metavar="RATE",
    )
    scaleout_bw: float | None = setting(
        None,
        units.rate_GBps,
        "Each pair over the network must reach 95% of this rate. In GB/s, or with a unit, such as 400Gb/s.",
        metavar="RATE",
        hccl={"HCCL_EXPECTED_SCALEOUT_BW": _from_bytes_a_second},
    )

    def limit_GBps(self, path: str) -> float | None:
        return self.scaleup_bw if path == SCALEUP else self.scaleout_bw


@dataclass(frozen=True)
class LinkCriteria(LinkLimits):
    """`ccbench preflight` takes these too."""

    tolerance: float = setting(
        15.0,
        units.share_pct,
        "Without a limit, a pair is slow if it is this far below the best pairs of its class.",
        metavar="PERCENT",
        shown_default="15%",
    )


@dataclass(frozen=True)
class LinkSettings(LinkCriteria):
    scope: tuple[str, ...] = setting(
        ("all",), units.listed(units.choice(SCOPES)), f"Which pairs: {', '.join(SCOPES)}.", metavar="LIST"
    )
    rounds: int | None = setting(
        None,
        units.rank_count,
        "Sample K partners for each rank inside its scale-up group, and K outside.",
        metavar="K",
        shown_default="all; above 64 ranks, all inside and 8 outside",
    )
    serial: bool = setting(False, units.boolean, "Measure one pair at a time.")
    topology: str | None = setting(
        None,
        str,
        "The switches, in any format that `ccbench fabric` reads. Pairs are then compared by distance.",
        metavar="FILE",
        shown_default="Slurm's variables",
        per_rank=True,
    )
    oversubscription: float = setting(
        1.0,
        units.oversubscription,
        "The ratio that the switches were built with. No round then sends more through an uplink than it should carry.",
        metavar="RATIO",
    )
    size: int | None = setting(
        None,
        units.positive_size,
        "Bytes in a transfer.",
        metavar="SIZE",
        shown_default="256M, or 4M on CPU",
        hccl={"HCCL_DEMO_TEST_SIZE": str},
    )
    iters: int | None = setting(
        None,
        units.whole(1),
        "Timed transfers for each pair and direction.",
        short="-n",
        metavar="N",
        shown_default="adaptive",
        hccl={"HCCL_DEMO_TEST_LOOP": str},
    )
    duration: float | None = setting(
        None, units.seconds, "Repeat the scan for at least this long, to find a link that flaps.", metavar="TIME"
    )
    load: str | None = load_setting()
    check: bool = setting(True, units.boolean, "Check the data.", hccl={"HCCL_DEMO_CHECK_CORRECTNESS": str})
    exclude_file: str | None = setting(
        None,
        str,
        "Write the blamed hosts, one a line. Only a finished scan leaves it empty.",
        metavar="FILE",
        per_rank=True,
    )

    @property
    def paths(self) -> frozenset[str]:
        return frozenset(path for scope in self.scope for path in SCOPES[scope])
