"""The ranks' inputs, as bits. Every rank can make every other's from the case alone."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ccbench.benchmarks.verify.case import Case
from ccbench.core.dtypes import DTYPES, Dtype
from ccbench.measure.encoding import decoded, encoded

Words = NDArray[Any]
"""Elements as unsigned integers of their own width."""


def word_of(dtype: Dtype) -> str:
    return f"u{dtype.size_bytes}"


@dataclass(frozen=True)
class FloatFormat:
    """Where a floating dtype's landmarks lie among its patterns of bits."""

    sign: int
    binade: int  # the patterns that share an exponent; also the smallest normal number's
    one: int
    largest: int  # the largest finite number. Infinity follows it, or NaN in f8e4m3


@cache
def format_of(dtype: Dtype) -> FloatFormat:
    sign, binade = 1 << (8 * dtype.size_bytes - 1), dtype.exact_to // 2
    largest = sign - 2 if dtype.name == "f8e4m3" else sign - binade - 1
    return FloatFormat(sign, binade, int(encoded(1.0, dtype)), largest)


def numbers(words: Words, dtype: Dtype) -> NDArray[Any]:
    """Integers as they are; floats in float64, or for double in the wider long double."""
    if not dtype.floating:
        return decoded(words, dtype)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return decoded(words, dtype).astype(np.longdouble if dtype.name == "double" else np.float64)


def inputs_of(case: Case) -> Words:
    """A row for each rank of the group: one period of its input, or as much of one as the calls reach.

    A smaller count gives the start of the same rows, so that shrinking keeps the values that matter.
    """
    dtype, length = DTYPES[case.dtype], min(case.period, case.count * case.shares + case.calls)
    raw = np.random.PCG64(case.seed).random_raw((length, case.nranks, 2))
    noise, dice = np.ascontiguousarray(raw.T)  # numpy is many times slower along a short innermost axis
    dice = (dice >> np.uint64(8)).view(np.int64)
    make = _floats if dtype.floating else _integers
    if case.values == "equal":
        words = make("normal", noise[:1], dice[:1], dtype, case.op).repeat(case.nranks, 0)
    elif case.values == "constant":
        words = make("special", noise[:, :1], dice[:, :1], dtype, case.op).repeat(length, 1)
    elif case.values == "sparse":
        # In runs, and on some ranks throughout, for a library that skips empty blocks.
        is_kept = (dice[:, np.arange(length) // 64 * 64] % 3 == 0) & (dice[:, :1] % 5 > 0) & (dice % 7 < 3)
        words = make("normal", noise, dice >> 8, dtype, case.op) * is_kept
    else:
        words = make(case.values, noise, dice, dtype, case.op)
    return np.ascontiguousarray(words.astype(word_of(dtype)))


def _picked(choices: NDArray[Any], dice: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(choices[(dice >> 8) % len(choices)])


@cache
def _whole_floats(dtype: Dtype, most: int) -> NDArray[np.uint64]:
    return encoded(np.arange(1, most + 1), dtype).astype(np.uint64)


@cache
def _special_floats(dtype: Dtype) -> NDArray[np.uint64]:
    """Without their signs. The last are infinity, and a signalling, a quiet and the highest NaN."""
    form = format_of(dtype)
    finite = [0, 0, 1, form.binade - 1, form.binade, form.one, form.largest - form.binade, form.largest]
    beyond = [form.largest + step for step in (1, 1, 2, 1 + form.binade // 2, form.binade)]
    return np.array(finite + [min(bits, form.sign - 1) for bits in beyond], np.uint64)


def _floats(kind: str, noise: NDArray[Any], dice: NDArray[Any], dtype: Dtype, op: str) -> NDArray[Any]:
    form, u64 = format_of(dtype), np.uint64
    # At a quarter of the elements all ranks share a sign, which shows a min or max that starts from zero.
    is_negative = np.where(dice[:1] & 6, dice & 1, dice[:1] & 1)
    if kind == "whole":
        sizes = _picked(_whole_floats(dtype, 3 if op == "prod" or dtype.size_bytes == 1 else 30), dice)
    elif kind == "wide":
        sizes = noise % u64(form.largest + 1)
    elif kind == "tiny":
        sizes = np.where(dice & 24, noise % u64(2 * form.binade) >> ((dice >> 8) % 3 * 4).astype(u64), u64(0))
    else:
        below, above = (1, 1) if op == "prod" else (4, 3)  # binades about 1; a product must stay in range
        sizes = noise % u64((below + above) * form.binade) + u64(form.one - below * form.binade)
        if kind == "special":
            sizes = np.where(dice & 8, _picked(_special_floats(dtype), dice), sizes)
    return np.asarray(sizes | is_negative.astype(u64) * u64(form.sign))


@cache
def _special_integers(dtype: Dtype) -> NDArray[np.uint64]:
    """The ends of the range, and the first integers that a narrower integer or a float cannot hold."""
    bits = 8 * dtype.size_bytes
    edges = [2**power + step for power in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53) if power < bits for step in (-1, 0, 1)]
    edges += [2 ** (bits - 1) + step for step in (-1, 0, 1)] * 3
    return np.array([sign * edge % 2**bits for edge in edges for sign in (1, -1)], np.uint64)


def _integers(kind: str, noise: NDArray[Any], dice: NDArray[Any], dtype: Dtype, op: str) -> NDArray[Any]:
    """As 64-bit words. The caller keeps as many low bits as the dtype has."""
    if kind == "wide":
        return noise | np.uint64(1) if op == "prod" else noise  # a product of many even numbers wraps to zero
    if kind == "special":
        return np.where(dice & 24, _picked(_special_integers(dtype), dice), noise)
    most = {"whole": 12, "tiny": 2}.get(kind, dtype.exact_to // 8)
    least = 1 if kind == "whole" else 0
    sizes = (noise % np.uint64(most)).astype(np.int64) + least
    is_signed = not dtype.name.startswith("u")
    return np.asarray(np.where(dice & is_signed, -sizes, sizes).astype(np.uint64))
