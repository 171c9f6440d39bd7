"""What a reduction may give, worked out with numpy and none of the library's code.

Integers wrap, and have one right answer. A floating result may lie anywhere that some order of the operations could put
it, each rounded to the nearest of the dtype. With u as half the gap above 1, k roundings of a sum cost at most
((1 + u)^k - 1) * (|x1| + ... + |xn|). In bfloat16 u is 2^-8, so 1.5 - 0.25 + 3 may be off by 0.0078 * 4.75 = 0.037.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbench.benchmarks.verify.values import Words, format_of, numbers, word_of
from ccbench.core.dtypes import Dtype

Array = NDArray[Any]
_TWICE_ROUNDED = 1 + 2**-6  # fp8 is added in half and rounded again. This also covers the reference's own rounding


@dataclass(frozen=True)
class Reference:
    """Each array has an entry for each element of a period."""

    exact: Array
    low: Array
    high: Array
    is_open: Array  # no standard fixes the result, so any is right
    scale: Array | None = None  # what an error is relative to; None where there can be none
    # What else a result may be, since a partial result can overflow.
    may_be_inf: Array | None = None
    may_be_minus_inf: Array | None = None
    may_be_nan: Array | None = None

    def allows(self, found: Array, at: Array) -> Array:
        """Whether each of the results `found` is right. `at` has their places in the period."""
        allowed = ((found >= self.low[at]) & (found <= self.high[at])) | self.is_open[at]
        if allowed.all():
            return np.asarray(allowed)
        for may_be, is_found in (
            (self.may_be_inf, found == np.inf),
            (self.may_be_minus_inf, found == -np.inf),
            (self.may_be_nan, found != found),
        ):
            if may_be is not None:
                allowed |= may_be[at] & is_found
        return np.asarray(allowed)

    def relative_error(self, found: Array, at: Array) -> float:
        """The largest error among the finite results."""
        if self.scale is None:
            return 0.0
        with np.errstate(all="ignore"):
            errors = abs(found - self.exact[at]) / self.scale[at]
        return float(errors.max(initial=0, where=np.isfinite(errors) & ~self.is_open[at]))

    def unspecified(self, found: Array, at: Array, dtype: Dtype, op: str) -> Iterator[str]:
        """What the library did where no standard says what is right."""
        exact, is_open = self.exact[at], self.is_open[at]
        if not dtype.floating:
            if is_open.any():
                yield "an integer avg whose sum overflows is not judged"
            return
        if op in ("min", "max"):
            kept = np.isnan(found[np.isnan(exact)])
            if not kept.all():
                yield "min and max can drop a NaN"
        elif (~np.isfinite(found) & (abs(exact) <= _limits(dtype)[2])).any():
            yield "a partial result can overflow where the whole would not"
        if dtype.size_bytes == 1 and (is_open & np.isfinite(found) & (abs(exact) > _limits(dtype)[2])).any():
            yield "fp8 saturates at its largest finite value"
        if op in ("sum", "avg") and ((exact == 0) & np.signbit(exact) & (found == 0) & ~np.signbit(found)).any():
            yield "a sum of -0.0 can be +0.0"


def reference(inputs: Words, dtype: Dtype, op: str) -> Reference:
    """`inputs` has a row for each rank."""
    values = numbers(inputs, dtype)
    if not dtype.floating:
        return _of_integers(values, op)
    with np.errstate(all="ignore"):
        if op in ("min", "max"):
            exact = values.min(0) if op == "min" else values.max(0)
            found = Reference(exact, exact, exact, np.isnan(exact))
        else:
            found = _of_product(values, dtype) if op == "prod" else _of_sum(values, dtype, op == "avg")
    if dtype.size_bytes > 1:
        return found
    # Conversions to fp8 may saturate, or give infinity or NaN. After that, anything can follow.
    beyond = np.isinf(values).any(0)
    for may_overflow in (found.may_be_inf, found.may_be_minus_inf):
        if may_overflow is not None:
            beyond = beyond | may_overflow
    return replace(found, is_open=found.is_open | (beyond & ~np.isnan(values).any(0)))


def _of_integers(values: Array, op: str) -> Reference:
    nranks, nothing_open = len(values), np.zeros(values.shape[1], bool)
    reduce: Any = {"prod": np.multiply, "min": np.minimum, "max": np.maximum}.get(op, np.add)
    exact = reduce.reduce(values, 0, values.dtype)
    if op != "avg":
        return Reference(exact, exact, exact, nothing_open)
    # Nothing says which way an integer avg rounds, or whether its sum wraps first.
    wrapped = abs(values.sum(0, np.float64) - exact) > 2.0 ** (8 * values.itemsize - 1)
    wide = exact.astype(f"{values.dtype.kind}8")
    low, rest = np.divmod(wide, wide.dtype.type(nranks))
    return Reference(low, low, low + (rest != 0), wrapped)


@cache
def _limits(dtype: Dtype) -> tuple[Any, Any, Any]:
    """The smallest subnormal, the smallest normal and the largest finite number."""
    form = format_of(dtype)
    least, least_normal, largest = numbers(np.array([1, form.binade, form.largest], word_of(dtype)), dtype)
    return least, least_normal, largest


def _growth(roundings: Any, dtype: Dtype) -> Any:
    """The most relative error that k roundings can add up to: (1 + u)^k - 1."""
    return np.expm1(roundings * np.log1p(_TWICE_ROUNDED / dtype.exact_to))


def _of_sum(values: Array, dtype: Dtype, averages: bool) -> Reference:
    (least, least_normal, largest), nranks = _limits(dtype), len(values)
    finite = np.where(np.isfinite(values), values, 0)
    upward, downward = np.maximum(finite, 0).sum(0), np.maximum(-finite, 0).sum(0)
    scale, additions = upward + downward, np.maximum((finite != 0).sum(0) - 1, 0)
    exact = values.sum(0, initial=-0.0)
    # Partial sums of small whole numbers, or of subnormals, need no rounding in any order.
    is_whole = (finite == np.rint(finite)).all(0) & (np.maximum(upward, downward) <= dtype.exact_to)
    is_exact = is_whole | (np.maximum(upward, downward) <= 2 * least_normal)
    bound = np.where(is_exact, 0, _growth(additions, dtype) * scale)
    may_be_inf, may_be_minus_inf = upward + bound > largest, downward + bound > largest
    if averages and nranks > 1:
        # A library may divide the sum, or first multiply each input by 1/n as the dtype holds it. Either can underflow.
        scalings = 2 if nranks & (nranks - 1) else 0
        growth = _growth(additions + scalings, dtype)
        coarse_factor = least * scale if 1 / nranks < least_normal else 0
        exact, scale = exact / nranks, scale / nranks
        bound = growth * scale + (1 + growth) * (nranks * least / 2 * _TWICE_ROUNDED + coarse_factor)
        may_be_inf, may_be_minus_inf = (side * (1 + growth) > largest for side in (upward, downward))
    reaches_inf = may_be_inf | (values == np.inf).any(0)
    reaches_minus_inf = may_be_minus_inf | (values == -np.inf).any(0)
    may_be_nan = np.isnan(exact) | (reaches_inf & reaches_minus_inf)
    is_finite, nothing_open = np.isfinite(exact), np.zeros(len(exact), bool)
    overflows = may_be_inf & is_finite, may_be_minus_inf & is_finite
    return Reference(exact, exact - bound, exact + bound, nothing_open, scale, *overflows, may_be_nan)


def _of_product(values: Array, dtype: Dtype) -> Reference:
    (least, least_normal, largest), products = _limits(dtype), len(values) - 1
    sizes, growth = abs(values), _growth(products, dtype)
    # No partial product is above that of the factors over 1, or below that of the others.
    most = np.where(np.isfinite(sizes) & (sizes > 1), sizes, 1).prod(0) * (1 + growth)
    fewest = np.where(sizes < 1, sizes, 1).prod(0) / (1 + growth) ** 2
    exact, may_underflow, may_overflow = values.prod(0), fewest < least_normal, most > largest
    bound = growth * abs(exact) + np.where(may_underflow, products * least / 2 * _TWICE_ROUNDED * most, 0)
    is_exact = (values == np.rint(values)).all(0) & (most <= dtype.exact_to)
    bound = np.where(is_exact | ~np.isfinite(exact), 0, bound)
    is_negative, overflows = np.signbit(values).sum(0) % 2 == 1, may_overflow & np.isfinite(exact)
    may_be_nan = np.isnan(exact) | (may_underflow & (may_overflow | np.isinf(values).any(0)))
    is_open = np.isinf(most)  # beyond the reference's own range
    infinities = overflows & ~is_negative, overflows & is_negative
    scale = np.where(may_underflow, np.nan, abs(exact))
    return Reference(exact, exact - bound, exact + bound, is_open, scale, *infinities, may_be_nan)
