"""Five collectives that are correct on gloo, until PLANTED_BUG=<name> switches on one of the bugs in BUGS.

Written without reading how `ccbench verify` draws its cases. Every collective gathers all ranks' bytes and then
works locally, so that a bug never unbalances the communication unless that is its point.
"""

import ctypes
import os
import random
import signal
import time
from collections import Counter

import torch
import torch.distributed as dist

BUGS = {}
BUG = os.environ.get("PLANTED_BUG", "")
FLOATS = ("float", "double", "half", "bfloat16")
INTEGERS = ("int8", "uint8", "int32", "int64")
FOLDS = {"sum": torch.add, "avg": torch.add, "prod": torch.mul, "min": torch.minimum, "max": torch.maximum}
KIB = 1024

_calls = Counter()
_previous = {}
_timing = random.Random()


class Call:
    """One call on one rank. `rows` holds each rank's input; `result` is what will be stored in `output`."""

    def __init__(self, test, output, input, group, op="", root=0):
        self.test, self.output, self.input, self.op, self.root = test, output, input, op, root
        self.rank, self.nranks = dist.get_rank(group), dist.get_world_size(group)
        self.dtype, self.itemsize = input.dtype, input.element_size()
        self.count, self.nbytes = output.numel(), output.numel() * self.itemsize
        self.rows = _gather(input, group)
        if test in ("reduce_scatter", "all_to_all"):
            share = input.numel() // self.nranks
            self.rows = self.rows[:, self.rank * share : (self.rank + 1) * share]
        if op:
            self.result = _reduce(self.rows, op)
        else:
            self.result = (self.rows[root] if test == "broadcast" else self.rows).flatten().clone()


def _gather(tensor, group):
    rows = torch.empty(dist.get_world_size(group), tensor.numel(), dtype=tensor.dtype)
    if tensor.numel():
        dist.all_gather(list(rows.view(torch.uint8)), tensor.clone().view(torch.uint8), group=group)
    return rows


def _reduce(rows, op):
    wide = torch.float32 if rows.dtype in (torch.half, torch.bfloat16) else rows.dtype
    total = rows[0].to(wide, copy=True)
    for row in rows[1:]:
        FOLDS[op](total, row.to(wide), out=total)
    if op == "avg":
        total /= len(rows)
    return total.to(rows.dtype)


def bug(*tests):
    """Register a function that spoils a Call of these collectives just before its result is stored."""

    def register(function):
        BUGS[function.__name__] = (tests, function)
        return function

    return register


@bug("all_reduce")
def vector_tail(c):
    """The vectorised kernel, used above 4 KiB, leaves what does not fill 16 bytes unreduced."""
    tail = c.nbytes % 16 // c.itemsize
    if c.nbytes > 4 * KIB and tail:
        c.result[-tail:] = c.input[-tail:]


@bug("all_gather")
def lone_last_chunk(c):
    """The pipeline drops its last 32 KiB chunk if that holds a single element."""
    count, chunk = c.input.numel(), 32 * KIB // c.itemsize
    if count > chunk and count % chunk == 1:
        c.result[count - 1 :: count] = c.output[count - 1 :: count]


@bug("broadcast")
def eager_limit(c):
    """An eager packet of 12 KiB forgets its 56-byte header, so messages that only just fit are cut short."""
    room = 12 * KIB - 56
    if room < c.nbytes <= 12 * KIB and c.rank != c.root:
        c.result[room // c.itemsize :] = 0


@bug("all_gather")
def misaligned_load(c):
    """Only the output's alignment picks the 16-byte path, whose loads round the input's address down."""
    shift = c.input.data_ptr() % 16 // c.itemsize
    if shift and c.output.data_ptr() % 16 == 0 and c.nbytes >= 256:
        c.result = c.rows.roll(shift, 1).flatten()


@bug("all_to_all")
def offset_overflow(c):
    """Offsets are 16-bit numbers of 256-byte lines, which wrap at 16 MiB."""
    limit = (256 << 16) // c.itemsize
    if c.count > limit:
        c.result[: c.count - limit] = c.result[limit:].clone()


@bug("all_reduce")
def saturating_sum(c):
    """Sums of int8 use the saturating instruction, and do not wrap."""
    if c.dtype == torch.int8 and c.op == "sum":
        c.result = c.rows.sum(0).clamp(-128, 127).to(c.dtype)


@bug("reduce_scatter")
def lost_carry(c):
    """An int64 is added as two 32-bit halves, with no carry between them."""
    if c.dtype == torch.int64 and c.op == "sum" and c.count:
        c.result = _reduce(c.rows.contiguous().view(torch.int32), "sum").view(torch.int64)


@bug("reduce_scatter")
def narrow_scale(c):
    """The average of doubles is scaled by 1/nranks as a float."""
    if c.dtype == torch.double and c.op == "avg":
        c.result = _reduce(c.rows, "sum") * torch.tensor(1 / c.nranks, dtype=torch.float32).item()


@bug("all_reduce")
def max_identity(c):
    """A float maximum starts from FLT_MIN, which is positive, and not from minus infinity."""
    if c.dtype == torch.float32 and c.op == "max":
        c.result.clamp_(min=torch.finfo(c.dtype).tiny)


@bug("all_reduce")
def flushed_subnormals(c):
    """Sums of half flush subnormal inputs to zero."""
    if c.dtype == torch.half and c.op == "sum":
        c.result = _reduce(c.rows.masked_fill(c.rows.abs() < torch.finfo(c.dtype).tiny, 0), "sum")


@bug("all_gather")
def negative_zero_sentinel(c):
    """The small-message protocol keeps -0.0 for "not yet arrived", and sends +0.0 in its place."""
    if c.dtype.is_floating_point and c.nbytes <= 64 * KIB:
        c.result[c.result == 0] = 0


@bug("reduce_scatter")
def compensated_infinity(c):
    """Compensated summation of floats subtracts infinity from itself, and gives NaN for an infinite sum."""
    if c.dtype == torch.float32 and c.op == "sum" and c.nranks > 2:
        c.result[c.result.isinf()] = float("nan")


@bug("all_reduce")
def in_place_alias(c):
    """In place, the two-shot algorithm (from 256 KiB) reads rank 0's first slice after that was overwritten."""
    if c.input is c.output and c.nbytes >= 256 * KIB:
        first = c.count // c.nranks
        c.rows[0, :first] = c.result[:first]
        c.result = _reduce(c.rows, c.op)


@bug("broadcast")
def tree_root(c):
    """The tree's rotation by the root does not wrap, so the last root of three or more never reaches rank 0."""
    if c.nranks > 2 and c.root == c.nranks - 1 and c.rank == 0:
        c.result = c.output.clone()


@bug("all_to_all")
def subgroup_rank(c):
    """The local block is placed by the rank in the world, and not by the rank in the group."""
    if c.nranks > 1 and dist.get_rank() != c.rank:
        blocks = c.result.view(c.rows.shape)
        blocks[dist.get_rank() % c.nranks] = c.rows[c.rank]


@bug("reduce_scatter")
def stale_scratch(c):
    """The accumulator is not cleared for a sum that directly follows a larger sum of the same dtype."""
    last = _previous.get(c.test)
    _previous[c.test] = c.result.clone() if c.op == "sum" else None
    if c.op == "sum" and last is not None and last.dtype == c.dtype and last.numel() > c.count:
        c.result += last[: c.count]


@bug("all_reduce")
def plan_cache(c):
    """Plans are cached by count, dtype and group size, but not by op, so the first op of a shape sticks."""
    c.result = _reduce(c.rows, _previous.setdefault((c.count, c.dtype, c.nranks), c.op))


@bug("broadcast")
def sequence_wrap(c):
    """An 8-bit sequence number wraps to the flag's idle value, so every 256th call returns before data arrives."""
    _calls[c.test] += 1
    if _calls[c.test] % 256 == 0 and c.rank != c.root:
        c.result = c.output.clone()


@bug("all_to_all")
def rare_race(c):
    """About once in 500 calls, a flag overtakes its data and one 128-byte line is read too early."""
    if c.nranks > 1 and c.count and _timing.random() < 1 / 500:
        start = _timing.randrange(c.count)
        line = slice(start, start + 128 // c.itemsize)
        c.result[line] = c.output[line]


@bug("broadcast")
def write_past_end(c):
    """The last store is a whole 4-byte word, even if the message ends inside it."""
    ctypes.memset(c.output.data_ptr() + c.nbytes, 0, -c.nbytes % 4)


@bug("all_reduce")
def ranks_disagree(c):
    """The one-shot algorithm (to 8 KiB) starts each rank's sum at its own data, so ranks round differently."""
    if c.op == "sum" and c.nbytes <= 8 * KIB:
        c.result = _reduce(c.rows.roll(-c.rank, 0), "sum")


@bug("reduce_scatter")
def input_as_scratch(c):
    """A product too large for the 128 KiB of scratch is accumulated in the caller's input."""
    if c.op == "prod" and c.nbytes > 128 * KIB:
        c.input[c.rank * c.count : (c.rank + 1) * c.count] = c.result


@bug("reduce_scatter")
def signed_compare(c):
    """The minimum of uint8 compares the bytes as signed."""
    if c.dtype == torch.uint8 and c.op == "min":
        c.result = _reduce(c.rows.view(torch.int8), "min").view(torch.uint8)


@bug("all_gather")
def empty_crash(c):
    """An empty message divides by its number of chunks, and the process is killed."""
    if c.count == 0:
        os.kill(os.getpid(), signal.SIGKILL)  # SIGFPE would leave a core file


@bug("all_reduce")
def idle_rank_hang(c):
    """With fewer elements than ranks, the last rank waits for a slice that nobody sends."""
    while 0 < c.count < c.nranks and c.rank == c.nranks - 1:
        time.sleep(1)


if BUG and BUG not in BUGS:
    raise ValueError(f"PLANTED_BUG={BUG} is not one of {', '.join(BUGS)}")


def _finish(call):
    if BUG:
        tests, spoil = BUGS[BUG]
        if call.test in tests:
            spoil(call)
    call.output.copy_(call.result)


def supports(test, dtype, op, size_bytes, nranks):
    return dtype in FLOATS or (dtype in INTEGERS and op != "avg")


def all_reduce(output, input, op, group):
    _finish(Call("all_reduce", output, input, group, op=op))


def reduce_scatter(output, input, op, group):
    _finish(Call("reduce_scatter", output, input, group, op=op))


def all_gather(output, input, group):
    _finish(Call("all_gather", output, input, group))


def all_to_all(output, input, group):
    _finish(Call("all_to_all", output, input, group))


def broadcast(output, input, root, group):
    _finish(Call("broadcast", output, input, group, root=root))
