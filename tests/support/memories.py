"""What every kind of memory must do. The tests of the CPU and those of the GPU both call these."""

import random

import numpy as np

from ccbench.core.buffers import Bounded, Region
from ccbench.measure.check import tile_of, wrong_elements


def assert_fills_exactly_and_sees_any_byte(memory, seed):
    rng, period = random.Random(seed), np.arange(1, 252, dtype=np.uint8)
    length, offset, start, sets = (
        rng.choice([1, 8, 4096, rng.randrange(1, 400_000)]),
        rng.choice([0, 0, 1, 4, 6]),
        rng.randrange(10_000),
        rng.randint(1, 3),
    )
    stride = 400_384
    pool = memory.allocate(sets * stride)
    region, tile = Region(pool, offset, length, sets, stride), tile_of(period, memory).after(start)
    memory.fill(Region(pool, 0, sets * stride), tile_of(np.zeros(8, np.uint8), memory))
    memory.fill(region, tile)
    matrix = memory.download(pool, 0, sets * stride).reshape(sets, stride)
    assert (matrix[:, offset : offset + length] == period[(start + np.arange(length)) % 251]).all()
    assert np.count_nonzero(matrix) == sets * length and not memory.any_outside([Bounded(region, tile, tile, 1)])
    which, index = rng.randrange(sets), rng.choice([0, length - 1, rng.randrange(length)])
    own = region.of_sets(slice(which, which + 1))
    memory.fill(own.part(index, 1), tile.after(index + 1))
    assert memory.any_outside([Bounded(region, tile, tile, 1)])
    assert np.concatenate(list(wrong_elements(memory, Bounded(own, tile, tile, 1)))).tolist() == [index]


def assert_holds_each_element_to_its_bounds(memory, width):
    low, high = (tile_of(np.array([10, 20, 30], f"i{width}") + by, memory) for by in (0, 5))
    region = Region(memory.allocate(width * 90_001), 0, width * 90_001)
    for last, outside in ((10, False), (15, False), (9, True), (16, True), (-12, True)):
        memory.fill(region, high)
        memory.fill(region.part(width * 90_000, width), tile_of(np.array([last], f"i{width}"), memory))
        assert memory.any_outside([Bounded(region, low, high, width)]) == outside
