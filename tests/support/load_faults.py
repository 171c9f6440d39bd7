"""Faults in the GEMMs of `--load`. `where` is cpu or gpu, and `ranks` are joined by commas, or all."""

import importlib
import itertools
import os

from tests.support import faults

AT = 37, 101  # the element that goes wrong


def _after_each_gemm(where, ranks, change):
    if any(map(faults.is_rank, ranks.split(","))):
        module = importlib.import_module(f"ccbench.measure.load.{where}")
        real = module.multiply
        module.multiply = lambda a, b, product: (real(a, b, product), change(product))


def _flip_lowest_bit(product, is_due=1):
    if hasattr(product, "is_cuda"):
        import torch

        product.view(torch.int16)[AT].bitwise_xor_(is_due)
    else:
        product.view("i4")[AT] ^= int(is_due)


def flip_once(where, ranks, nth):
    """In the nth GEMM. A GPU counts them itself, since it replays a graph."""
    calls, on_gpu = itertools.count(1), []

    def change(product):
        if where == "cpu":
            return _flip_lowest_bit(product, next(calls) == int(nth))
        import torch

        if not on_gpu:  # the first GEMM is in no graph
            on_gpu.append(torch.zeros((), dtype=torch.int64, device=product.device))
        return _flip_lowest_bit(product, (on_gpu[0].add_(1) == int(nth)).to(torch.int16))

    _after_each_gemm(where, ranks, change)


def always_wrong(where, ranks):
    """In the same way from the first GEMM on, so that the device never differs from itself."""
    _after_each_gemm(where, ranks, _flip_lowest_bit)


def flip_at_the_end(rank):
    """In one GEMM after the last row was measured."""
    from ccbench.measure.load.thread import LoadThread

    due, real = [], LoadThread.stop
    LoadThread.stop = lambda self: (due.append(True), real(self))
    _after_each_gemm("cpu", rank, lambda product: _flip_lowest_bit(product, bool(due) and due.pop()))


def flip_then_die(rank):
    """The worker ends two seconds of GEMMs after its wrong one."""
    calls = itertools.count(1)
    flip_once("cpu", rank, 5)
    _after_each_gemm("cpu", rank, lambda product: next(calls) == 200 and os._exit(9))


def fail(rank, nth):
    calls = itertools.count(1)

    def change(product):
        if next(calls) == int(nth):
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")

    _after_each_gemm("cpu", rank, change)
