"""The reference allows whatever a sound library can give, and little more. torch's arithmetic stands in for one."""

import random
from functools import reduce

import numpy as np
import pytest
import torch

from ccbench.benchmarks.verify.case import VALUES, Case
from ccbench.benchmarks.verify.reference import reference
from ccbench.benchmarks.verify.values import inputs_of, numbers
from ccbench.core.dtypes import DTYPES, OPS

FLOATS = [name for name, dtype in DTYPES.items() if dtype.floating]
STEPS = {"sum": torch.add, "avg": torch.add, "prod": torch.mul, "min": torch.fmin, "max": torch.maximum}


def inputs(dtype, op, nranks, values):
    return inputs_of(Case("all_reduce", dtype, op, 600, tuple(range(nranks)), values=values, seed=nranks))


def results_of_sound_libraries(words, dtype, op, draw):
    """In a ring, in a tree and in a wider type; avg by dividing the sum, and by scaling each input as NCCL does."""
    kind, nranks = getattr(torch, dtype.torch_name), len(words)
    wide = {1: torch.half, 8: torch.double}.get(dtype.size_bytes, torch.float)

    def rounded(values, saturates):
        return (values.clamp(-torch.finfo(kind).max, torch.finfo(kind).max) if saturates else values).to(kind).to(wide)

    def tree(parts, step):
        middle = len(parts) // 2
        return step(tree(parts[:middle], step), tree(parts[middle:], step)) if middle else parts[0]

    parts = list(torch.from_numpy(words.view("u1")).view(kind).to(wide))
    for saturates in {False, dtype.size_bytes == 1}:
        step = lambda a, b, saturates=saturates: rounded(STEPS[op](a, b), saturates)  # noqa: E731
        draw.shuffle(parts)
        for whole in (reduce(step, parts), tree(parts, step), reduce(STEPS[op], [part.double() for part in parts])):
            yield rounded(whole / nranks if op == "avg" else whole, saturates)
        if op == "avg":
            factor = rounded(torch.tensor(1 / nranks, dtype=torch.double), saturates)
            yield reduce(step, [rounded(part * factor, saturates) for part in parts])


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("op", OPS)
def test_any_order_of_rounded_operations_is_right(name, op):
    dtype, draw = DTYPES[name], random.Random(0)
    for nranks in (1, 2, 3, 4, 7, 24, 100):
        for values in VALUES:
            words = inputs(name, op, nranks, values)
            expected, at = reference(words, dtype, op), np.arange(words.shape[1])
            for result in results_of_sound_libraries(words, dtype, op, draw):
                with np.errstate(invalid="ignore"):  # a signalling NaN
                    allowed = expected.allows(result.double().numpy(), at)
                first = allowed.argmin()
                assert allowed.all(), (nranks, values, numbers(words, dtype)[:, first], result[first])


def share_caught(name, op, nranks, values, result_of):
    words, dtype = inputs(name, op, nranks, values), DTYPES[name]
    with np.errstate(all="ignore"):
        found = result_of(numbers(words, dtype))
    return 1 - reference(words, dtype, op).allows(found, np.arange(len(found))).mean()


@pytest.mark.parametrize("name", FLOATS)
def test_a_lost_rank_and_a_flushed_subnormal_are_wrong(name):
    assert share_caught(name, "sum", 4, "whole", lambda values: values[1:].sum(0)) > 0.8
    least_normal = torch.finfo(getattr(torch, DTYPES[name].torch_name)).tiny
    assert share_caught(name, "sum", 4, "tiny", lambda values: (values * (abs(values) >= least_normal)).sum(0)) > 0.3
    assert share_caught(name, "sum", 2, "special", lambda values: np.nan_to_num(values).sum(0)) > 0.1
    assert share_caught(name, "max", 8, "normal", lambda values: values.max(0, initial=0)) > 0.05


def test_a_narrower_type_and_rounding_towards_zero_are_wrong():
    assert share_caught("double", "sum", 8, "normal", lambda values: values.astype("f4").sum(0)) > 0.99
    assert share_caught("float", "prod", 8, "normal", lambda values: values.astype("f2").prod(0)) > 0.99
    truncated = lambda values: (values.sum(0).astype("f4").view("u4") & 0xFFFF0000).view("f4")  # noqa: E731
    assert share_caught("bfloat16", "sum", 2, "normal", truncated) > 0.02


@pytest.mark.parametrize("name", [name for name in DTYPES if name not in FLOATS])
def test_integers_wrap_as_pythons_own_do(name):
    dtype, limits = DTYPES[name], np.iinfo(name)
    for op, step in {"sum": int.__add__, "prod": int.__mul__, "min": min, "max": max}.items():
        words = inputs(name, op, 3, "wide")
        exact = [reduce(step, column) for column in numbers(words, dtype).T.tolist()]
        wrapped = np.array([(value - limits.min) % 2**limits.bits + limits.min for value in exact], name)
        expected, at = reference(words, dtype, op), np.arange(len(exact))
        assert expected.allows(wrapped, at).all() and not expected.allows(wrapped ^ 1, at).any()
    words = inputs(name, "avg", 3, "special")
    sums = [sum(column) for column in numbers(words, dtype).T.tolist()]
    expected = reference(words, dtype, "avg")
    assert expected.is_open.tolist() == [not limits.min <= total <= limits.max for total in sums]
    for rounded in (lambda total: total // 3, lambda total: -(-total // 3)):
        assert expected.allows(np.array([rounded(total) for total in sums], name), np.arange(len(sums))).all()
