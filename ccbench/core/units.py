"""Text to values and back. A parser raises ValueError with the fix; its caller adds where the text came from."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import TypeVar

from ccbench.core.errors import nearest, suggestion

T = TypeVar("T")
_NUMBER = r"(\d{1,30}\.?\d{0,30}|\.\d{1,30})"
_BINARY = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_DECIMAL = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_SECONDS = {"": 1.0, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
MOST_RANKS = 2**20
ON = ("1", "true", "yes", "on")


def size_bytes(text: str) -> int:
    if re.fullmatch(r"0x[0-9a-f]{1,16}", text, re.IGNORECASE):
        return int(text, 16)
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?)?b?", text.lower())
    if not match:
        raise ValueError("is not a size; write bytes, or a number with K, M or G, such as 1.5G")
    return int(Fraction(match[1]) * _BINARY[match[2] or ""])


def positive_size(text: str) -> int:
    if (size := size_bytes(text)) < 1:
        raise ValueError("is less than a byte; give 1 or more")
    return size


def format_size(size: int) -> str:
    """The shortest spelling that `size_bytes` reads back exactly."""
    unit = next(unit for unit in reversed(_BINARY) if not unit or (size and size % _BINARY[unit] == 0))
    return f"{size // _BINARY[unit]}{unit.upper()}"


def format_memory(size: int) -> str:
    unit = next(unit for unit in reversed(_BINARY) if not unit or size >= _BINARY[unit])
    return f"{size / _BINARY[unit]:.4g} {unit.upper() + 'i' if unit else ''}B"


def seconds(text: str) -> float:
    match = re.fullmatch(rf"{_NUMBER}\s*(ms|min|[smhd]?)", text.lower())
    if not match or not float(match[1]):
        raise ValueError("is not a time above zero; write seconds, or a number with s, m, h or d, such as 8h")
    return float(match[1]) * _SECONDS[match[2]]


def rate_GBps(text: str) -> float:
    """A bare number is GB/s. Only the case of the B tells bytes from bits."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgtKMGT]?)(B|b|bit|Bit)(?:/s|ps))?", text)
    if not match or not float(match[1]):
        raise ValueError("is not a rate above zero; write GB/s as a number, or give the unit, such as 400Gb/s")
    if match[3] is None:
        return float(match[1])
    return float(match[1]) * _DECIMAL[match[2].lower()] / 1e9 / (1 if match[3] == "B" else 8)


def plain(value: float) -> str:
    """A number as the parsers here take it: with no exponent, and no zeros after its last decimal."""
    return f"{Decimal(str(value)).normalize():f}"


def unit_of_rate(text: str) -> str:
    """As it was written: `Gb/s` for `400 Gb/s`, and GB/s for a bare number."""
    return re.sub(rf"^{_NUMBER}\s*", "", text) or "GB/s"


def percent(text: str) -> float:
    """`15` and `15%` both give 15.0."""
    match = re.fullmatch(rf"{_NUMBER}\s*%?", text)
    if not match:
        raise ValueError("is not a percentage; write a number such as 15%")
    return float(match[1])


def share_pct(text: str) -> float:
    if not 0 < (share := percent(text)) < 100:
        raise ValueError("is not between 0% and 100%")
    if share < 1 and "%" not in text:
        raise ValueError(f"may mean {100 * share:g}% or {share:g}%; write it with the % sign")
    return share


def number(above: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not re.fullmatch(rf"-?{_NUMBER}([eE][-+]?\d+)?", text) or not above < float(text) < math.inf:
            raise ValueError(f"is not a number above {above:g}")
        return float(text)

    return parse


def whole(least: int, most: int = 10**9) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[-+]?\d{1,30}", text) or not least <= int(text) <= most:
            raise ValueError(f"is not a whole number from {least} to {most}")
        return int(text)

    return parse


def boolean(text: str) -> bool:
    if text.lower() in ON:
        return True
    if text.lower() in ("0", "false", "no", "off"):
        return False
    raise ValueError("is neither on nor off; write 1 or 0, true or false")


def choice(names: Iterable[str], aliases: Mapping[str, str] | None = None) -> Callable[[str], str]:
    """One of the names, in any letter case and with - or _."""
    known = list(names)
    spellings = {key.replace("-", "_"): name for key, name in ({n: n for n in known} | dict(aliases or {})).items()}

    def parse(text: str) -> str:
        if (name := spellings.get(text.lower().replace("-", "_"))) is None:
            every = f" All: {', '.join(known)}" if nearest(text.lower(), known) else ""
            raise ValueError(f"is unknown; {suggestion(text.lower(), known)}{every}")
        return name

    return parse


def listed(item: Callable[[str], T], unique: bool = True) -> Callable[[str], tuple[T, ...]]:
    def parse(text: str) -> tuple[T, ...]:
        parts = [part.strip() for part in text.split(",") if part.strip()]
        if not parts:
            raise ValueError("is an empty list; give at least one value")
        values = []
        for part in parts:
            try:
                values.append(item(part))
            except ValueError as error:
                raise ValueError(f"holds {part[:40]}, which {error}" if len(parts) > 1 else str(error)) from None
        return tuple(dict.fromkeys(values) if unique else values)

    return parse


rank = whole(0, MOST_RANKS)
rank_count = whole(1, MOST_RANKS)


def oversubscription(text: str) -> float:
    down, colon, up = text.partition(":")
    try:
        ratio = number(above=0)(down.strip()) / (number(above=0)(up.strip()) if colon else 1)
    except ValueError:
        ratio = 0
    if ratio < 1:
        raise ValueError("is not a ratio of 1 or more; write 2 or 2:1 where the uplinks carry half of the NICs' rate")
    return ratio
