"""Numbers as the bits of each dtype, and back. numpy has no bfloat16 or fp8, so those go through a table."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbench.core.dtypes import Dtype

_EXPONENT_BITS = {"bfloat16": 8, "f8e4m3": 4, "f8e5m2": 5}


@cache
def _magnitudes(dtype: Dtype) -> NDArray[np.float64]:
    """The value of each pattern of bits without the sign, as if the largest exponent were an ordinary one."""
    exponent_bits = _EXPONENT_BITS[dtype.name]
    steps = 2 ** (8 * dtype.size_bytes - 1 - exponent_bits)
    exponent, fraction = np.divmod(np.arange(steps << exponent_bits), steps)
    bias = 2 ** (exponent_bits - 1) - 1
    return np.asarray(np.ldexp(fraction / steps + (exponent > 0), np.maximum(exponent, 1) - bias))


def _first_not_finite(dtype: Dtype) -> int:
    """f8e4m3 has no infinity, and one NaN."""
    count = len(_magnitudes(dtype))
    return count - 1 if dtype.name == "f8e4m3" else count - (count >> _EXPONENT_BITS[dtype.name])


def encoded(values: Any, dtype: Dtype) -> NDArray[Any]:
    """Numbers that are not negative, rounded to the nearest of the dtype, as signed integers of its width."""
    word = f"i{dtype.size_bytes}"
    if not dtype.floating:
        return np.asarray(values).astype(word)
    values = np.asarray(values, np.float64)
    if dtype.name not in _EXPONENT_BITS:
        with np.errstate(over="ignore"):
            return np.asarray(values.astype(f"f{dtype.size_bytes}").view(word))
    table = _magnitudes(dtype)[: _first_not_finite(dtype) + 1]
    above = np.searchsorted(table, values).clip(1, len(table) - 1)
    past_middle = 2 * values - table[above - 1] - table[above]
    rounds_down = (past_middle < 0) | ((past_middle == 0) & (above % 2 == 1))  # a tie goes to the even neighbour
    return np.asarray(np.where(rounds_down, above - 1, above)).astype(word)


def decoded(data: NDArray[Any], dtype: Dtype) -> NDArray[Any]:
    if dtype.name not in _EXPONENT_BITS:
        return data.view(dtype.torch_name)
    words, table, limit = data.view(f"i{dtype.size_bytes}"), _magnitudes(dtype), _first_not_finite(dtype)
    bits = words & (len(table) - 1)
    not_finite = np.where((bits == limit) & (dtype.name != "f8e4m3"), np.inf, np.nan)
    return np.asarray(np.where(words < 0, -1, 1) * np.where(bits < limit, table[bits], not_finite))
