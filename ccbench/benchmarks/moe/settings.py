"""Settings of `ccbench moe`. The default shape is DeepSeek-V3's."""

import re
from dataclasses import dataclass

from ccbench.core import units
from ccbench.core.dtypes import DTYPE_ALIASES
from ccbench.settings.implementations import implementation_list
from ccbench.settings.resolve import setting

ALL_TO_ALL, DEEP_EP = "all_to_all", "deep_ep"
BFLOAT16, FP8 = TOKEN_DTYPES = ("bfloat16", "f8e4m3")
UNIFORM, ZIPF = "uniform", "zipf:"
DECODE_TOKENS, PREFILL_TOKENS = 128, 4096
VALUES_PER_SCALE = 128  # so many values of an FP8 token share one float scale
CALLS_FOR_P99 = 100
_STEEPEST_ZIPF = 10
_dtype = units.choice(
    TOKEN_DTYPES, {"fp8": FP8} | {alias: name for alias, name in DTYPE_ALIASES.items() if name in TOKEN_DTYPES}
)


def _routing(text: str) -> str:
    if text.lower() == UNIFORM:
        return UNIFORM
    if not text:
        raise ValueError("is empty; write uniform, zipf:S or the path of a file of counts")
    if not re.fullmatch(r"zipf(\s*[:=].*)?", text.lower()):
        return text
    exponent = re.fullmatch(r"zipf\s*:\s*(\d{1,9}\.?\d{0,9}|\.\d{1,9})", text.lower())
    if not exponent or float(exponent[1]) > _STEEPEST_ZIPF:
        raise ValueError(f"needs an exponent from 0 to {_STEEPEST_ZIPF}; write it as in zipf:1.2")
    return f"{ZIPF}{float(exponent[1]):g}" if float(exponent[1]) else UNIFORM


def is_counts_file(routing: str) -> bool:
    return routing != UNIFORM and not routing.startswith(ZIPF)


@dataclass(frozen=True)
class MoeSettings:
    tokens: tuple[int, ...] | None = setting(
        None,
        units.listed(units.whole(1, 2**20)),
        "Tokens that each rank dispatches in one call.",
        metavar="LIST",
        shown_default=f"{DECODE_TOKENS},{PREFILL_TOKENS}, or {DECODE_TOKENS} on CPU",
    )
    hidden: int = setting(7168, units.whole(64, 2**17), "The hidden size: how many values a token has.", metavar="N")
    experts: int = setting(256, units.whole(1, 2**14), "Routed experts, spread evenly over the ranks.", metavar="N")
    top_k: int = setting(8, units.whole(1, 64), "Experts that each token goes to.", metavar="N")
    dtype: tuple[str, ...] = setting(
        (BFLOAT16,),
        units.listed(_dtype),
        f"The type of the dispatched tokens: {BFLOAT16}, or {FP8} (fp8) with scales. Combine is always in {BFLOAT16}.",
        short="-d",
        metavar="LIST",
    )
    routing: str = setting(
        UNIFORM,
        _routing,
        "How popular the experts are: uniform, zipf:S, or a file with a count for each expert.",
        metavar="HOW",
    )
    expert_groups: int = setting(
        1, units.whole(1, 2**14), "Groups of consecutive experts, such as one for each node.", metavar="N"
    )
    top_groups: int | None = setting(
        None,
        units.whole(1, 2**14),
        "The most groups that one token's experts may come from.",
        metavar="N",
        shown_default="all",
    )
    cached_layout: bool = setting(
        False, units.boolean, "Time a dispatch that reuses an earlier one's layout, as a backward pass does."
    )
    iters: int = setting(
        CALLS_FOR_P99,
        units.whole(1, 10**6),
        f"Timed calls of each phase. The p99 needs {CALLS_FOR_P99}.",
        short="-n",
        metavar="N",
    )
    warmup: int = setting(5, units.whole(0, 10**5), "Untimed calls before the timed ones.", short="-w", metavar="N")
    seed: int = setting(0, units.whole(0, 2**32 - 1), "Seed of the routing and the tokens.", metavar="N")


@dataclass(frozen=True)
class MoeImplSettings:
    """A suite's check has no such keys, so that a suite cannot run code."""

    impl: tuple[str, ...] = setting(
        (ALL_TO_ALL,),
        implementation_list(ALL_TO_ALL, DEEP_EP),
        f"Implementations to measure side by side: {ALL_TO_ALL}, {DEEP_EP}, backends, Python files or plug-ins.",
        metavar="LIST",
    )
    deep_ep_sms: int = setting(24, units.whole(2, 1024), "SMs that DeepEP's kernels use; an even number.", metavar="N")
