"""The patterns against a simulated reduction that rounds at every step, and the tiles that carry them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccbench.backends.host_memory import HostMemory
from ccbench.collectives.definitions import COLLECTIVES, Shape, uneven_counts
from ccbench.collectives.patterns import POISON, ExactReduction, Ramp, moved_bytes
from ccbench.core.buffers import Bounded, Region
from ccbench.core.dtypes import DTYPES, OPS
from ccbench.measure.check import exact_oracle, ramp_oracle, wrong_elements
from ccbench.measure.encoding import decoded, encoded

CPU = HostMemory()
COMBINE = {"sum": torch.add, "avg": torch.add, "prod": torch.mul, "min": torch.minimum, "max": torch.maximum}


def rounded(values, dtype):
    return values.to(getattr(torch, dtype.torch_name)).double() if dtype.floating else values


def simulate(inputs, dtype, op, order, nranks):
    """`inputs` has a row for each rank. A floating average multiplies first, as NCCL does."""
    rows = rounded(torch.as_tensor(inputs, dtype=torch.float64), dtype)
    if op == "avg" and dtype.floating:
        rows = rounded(rows * rounded(torch.tensor(1 / nranks, dtype=torch.float64), dtype), dtype)
    if order == "ring":
        total = rows[0]
        for row in rows[1:]:
            total = rounded(COMBINE[op](total, row), dtype)
    else:
        while (half := len(rows) // 2) > 0:
            rows = torch.cat([rounded(COMBINE[op](rows[:half], rows[half : 2 * half]), dtype), rows[2 * half :]])
        total = rows[0]
    return total // nranks if op == "avg" and not dtype.floating else total


def count_outside(data, oracle, dtype, first_slot=0):
    bounds = (tile.after(first_slot * dtype.size_bytes) for tile in oracle.bounds(None))
    check = Bounded(Region(CPU.upload(data), 0, data.nbytes), *bounds, dtype.size_bytes)
    return sum(map(len, wrong_elements(CPU, check)))


def wrong_count(values, oracle, dtype, first_slot=0):
    return count_outside(encoded(np.asarray(values), dtype), oracle, dtype, first_slot)


@pytest.mark.parametrize("name", [name for name, dtype in DTYPES.items() if dtype.floating])
def test_numbers_are_rounded_and_read_as_torch_does(name):
    dtype, kind = DTYPES[name], getattr(torch, DTYPES[name].torch_name)
    values = np.concatenate([np.arange(0, 440, 1 / 64), 2.0 ** np.arange(-20, 8)])
    assert encoded(values, dtype).tobytes() == torch.tensor(values).to(kind).view(torch.uint8).numpy().tobytes()
    data = np.random.default_rng(0).integers(0, 256, 2**16, np.uint8)
    np.testing.assert_array_equal(decoded(data, dtype), torch.from_numpy(data).view(kind).double())


def exact_inputs(pattern, slots):
    inputs = np.full((pattern.nranks, len(slots)), pattern.neutral)
    for ranks, values in pattern.contributions(slots):
        inputs[ranks, np.arange(len(slots))] = values
    assert (inputs[-1] == pattern.input(pattern.nranks - 1, slots)).all()
    return inputs


@pytest.mark.parametrize("order", ["ring", "tree"])
@pytest.mark.parametrize("nranks", [2, 3, 32, 48, 72, 513, 4096])
@pytest.mark.parametrize("name", ["float", "bfloat16", "half"])
def test_a_healthy_sum_passes_and_one_with_a_rank_lost_fails(name, nranks, order):
    dtype, lost = DTYPES[name], nranks * 2 // 3
    first = max(0, lost - 32)
    inputs = exact_inputs(ExactReduction(dtype, "sum", nranks), np.arange(first, first + 64))
    exact = exact_oracle(dtype, "sum", nranks, CPU)
    assert wrong_count(simulate(inputs, dtype, "sum", order, nranks), exact, dtype, first) == 0
    assert wrong_count(simulate(np.delete(inputs, lost, 0), dtype, "sum", order, nranks), exact, dtype, first) > 0
    if (ramp := Ramp(dtype, "sum", nranks)).can_judge:
        for start in range(min(nranks, 32)):
            inputs = np.roll([ramp.input(rank) for rank in range(nranks)], start, 0)
            total = simulate(inputs, dtype, "sum", order, nranks)
            assert wrong_count(total, ramp_oracle(dtype, "sum", nranks, CPU), dtype) == 0


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("name", DTYPES)
@pytest.mark.parametrize("nranks", [1, 2, 7, 100])
def test_every_dtype_and_op_hears_every_rank(name, op, nranks):
    dtype = DTYPES[name]
    pattern, exact = ExactReduction(dtype, op, nranks), exact_oracle(dtype, op, nranks, CPU)
    inputs = exact_inputs(pattern, np.arange(max(nranks, 64)))
    assert dtype.floating or pattern.expected(np.arange(5000)).max() * (nranks if op == "avg" else 1) <= dtype.exact_to
    assert wrong_count(simulate(inputs, dtype, op, "ring", nranks), exact, dtype) == 0
    assert wrong_count(simulate(inputs, dtype, op, "tree", nranks), exact, dtype) == 0
    assert count_outside(np.full(8000, POISON, np.uint8), exact, dtype) == 8000 // dtype.size_bytes
    for lost in {0, nranks // 2, nranks - 1} if nranks > 1 else ():
        assert wrong_count(simulate(np.delete(inputs, lost, 0), dtype, op, "tree", nranks), exact, dtype) > 0
    if (ramp := Ramp(dtype, op, nranks)).can_judge:
        total = simulate([ramp.input(rank) for rank in range(nranks)], dtype, op, "ring", nranks)
        assert wrong_count(total, ramp_oracle(dtype, op, nranks, CPU), dtype) == 0


def test_where_the_ramp_judges():
    for name, most in {"bfloat16": 32, "half": 12, "float": 1158}.items():
        assert max(n for n in range(1, 1500) if Ramp(DTYPES[name], "sum", n).can_judge) == most
    dtype = DTYPES["bfloat16"]
    expected, ramp = np.array(Ramp(dtype, "sum", 8).expected()), ramp_oracle(dtype, "sum", 8, CPU)
    assert [wrong_count(expected * scale, ramp, dtype) for scale in (0.96, 0.98, 1.02, 1.04)] == [13, 0, 0, 13]


def test_moved_data_is_never_poison_and_uses_every_bit():
    assert set(moved_bytes()) == set(range(256)) - {POISON}


@given(st.integers(1, 9), st.integers(1, 500))
def test_all_to_allv_expects_what_its_peers_send(nranks, count):
    counts = uneven_counts(Shape(count, 4, nranks))
    for rank in range(nranks):
        for piece in COLLECTIVES["all_to_allv"].layout(Shape(count, 4, nranks, rank)).pieces:
            sent = [counts[(peer - piece.source) % nranks] for peer in range(nranks)]
            assert (piece.source_at, piece.count) == (sum(sent[:rank]), sent[rank])
