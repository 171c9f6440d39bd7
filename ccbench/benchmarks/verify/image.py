"""A host copy of one rank's memory for a case. It is filled before the calls, and checked after them.

The inputs repeat with a short period, so the reference is computed for one period only, however large the case is.
"""

import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ccbench.benchmarks.verify.case import Case
from ccbench.benchmarks.verify.reference import reference
from ccbench.benchmarks.verify.result import Result
from ccbench.benchmarks.verify.slots import Slot, slots_of
from ccbench.benchmarks.verify.values import Words, inputs_of, numbers, word_of
from ccbench.collectives.definitions import Piece
from ccbench.core.dtypes import DTYPES
from ccbench.core.text import counted

Bytes = NDArray[np.uint8]
_NOISE_BYTES = 8191
_FLOAT_POISONS = (0xFF, 0x77)  # in every floating dtype, a NaN and a large number
_BLOCK_ELEMENTS = 2**21
_FEW_BYTES = 2**15
_SHOWN_INPUTS = 8


@cache
def _noise() -> Bytes:
    """The guards' bytes, twice over, so that a slice can start anywhere in the first copy."""
    return np.tile(np.random.default_rng(0).integers(1, 256, _NOISE_BYTES, np.uint8), 2)


def _rotated(period: NDArray[Any], start: int) -> NDArray[Any]:
    start %= len(period)
    return np.concatenate((period[start:], period[:start])) if start else period


def _repeat_into(target: NDArray[Any], period: NDArray[Any]) -> None:
    whole = len(target) - len(target) % len(period)
    if whole:
        target[:whole].reshape(-1, len(period))[:] = period
    target[whole:] = period[: len(target) - whole]


def _are_equal(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Bit for bit. Copying a few KiB takes less time than a call of numpy's comparison."""
    return first.tobytes() == second.tobytes() if first.nbytes <= _FEW_BYTES else np.array_equal(first, second)


def _places_to_judge(words: Words, period: int) -> NDArray[Any]:
    """The places of the first period, and of each later element that differs from the one a period before it.

    The inputs repeat, so any other element is as right as that one. This is what makes a large case cheap.
    """
    if _are_equal(words[period:], words[:-period]):
        return np.arange(min(len(words), period))
    return np.concatenate((np.arange(period), np.flatnonzero(words[period:] != words[:-period]) + period))


class _Reduced(NamedTuple):
    """The elements of a reduction's output that must be judged: their places, those in the period, and their values."""

    places: NDArray[Any]
    in_period: NDArray[Any]
    values: NDArray[Any]


class Image:
    def __init__(self, case: Case, rank: int) -> None:
        """`rank` is a place in the case's group."""
        self._case, self._rank, self._dtype = case, rank, DTYPES[case.dtype]
        self._word = word_of(self._dtype)
        self._inputs = inputs_of(case)
        self._period = self._inputs.shape[1]
        self._reference = reference(self._inputs, self._dtype, case.op) if case.op else None
        self.slots = slots_of(case, rank)
        self.nbytes = self.slots[-1].stop

    def write(self, memory: Bytes) -> None:
        """Fills in the guards, the poisoned outputs and the inputs.

        Each guard differs from the others, also from a peer's, so that a copy which runs too far changes it.
        """
        for slot in self.slots:
            for guard in _around(slot, [slot.input, *map(slot.place_of, slot.layout.pieces)]):
                start = (guard.start + 101 * self._rank + self._case.seed) % _NOISE_BYTES
                _repeat_into(memory[guard], _noise()[start : start + _NOISE_BYTES])
            for piece in slot.layout.pieces:
                _repeat_into(memory[slot.place_of(piece)].view(self._word), self._poison(slot, piece))
            _repeat_into(memory[slot.input].view(self._word), _rotated(self._inputs[self._rank], slot.call.shift))

    def _poison(self, slot: Slot, piece: Piece) -> Words:
        """What an output holds before the call. It is wrong, so an element that is never written fails."""
        if self._reference is None:
            return ~self._moved(slot, piece)
        if self._dtype.floating:
            byte = _FLOAT_POISONS[self._case.seed % 2]
            return np.full(self._period * self._dtype.size_bytes, byte, np.uint8).view(self._word)
        return _rotated(self._reference.exact.astype(self._word) ^ 0x55, slot.call.shift + piece.source_at)

    def _moved(self, slot: Slot, piece: Piece) -> Words:
        """One period of what must arrive in this piece, in a collective that only moves data."""
        assert piece.source is not None
        return _rotated(self._inputs[piece.source], slot.call.shift + piece.source_at)

    def judge(self, before: Bytes, after: Bytes) -> Result:
        case, unspecified, error, digest = self._case, set[str](), 0.0, 0
        for number, slot in enumerate(self.slots, 1):
            call = f" of call {number}" if len(self.slots) > 1 else ""
            for piece in self._blocks(slot):
                words = after[slot.place_of(piece)].view(self._word)
                if self._reference is None:
                    if not self._is_moved(words, self._moved(slot, piece)):
                        return Result("wrong_result", self._described(slot, piece, before, after, call))
                    continue
                found = self._reduced(words, _places_to_judge(words, self._period), slot, piece)
                if not self._reference.allows(found.values, found.in_period).all():
                    return Result("wrong_result", self._described(slot, piece, before, after, call))
                if case.values not in ("whole", "normal", "equal"):
                    unspecified.update(self._reference.unspecified(found.values, found.in_period, self._dtype, case.op))
                if case.values == "normal":
                    error = max(error, self._reference.relative_error(found.values, found.in_period))
                if case.test == "all_reduce" and case.nranks > 1:
                    digest = self._digest(words, found, slot, piece, digest)
            if stray := next(self._stray_writes(slot, before, after, call, unspecified), None):
                return stray
        repeatable, size_dependent = self._numerics(after) if case.mode == "repeated" else (None, None)
        return Result(
            digest=digest,
            error=error if case.values == "normal" else None,
            repeatable=repeatable,
            size_dependent=size_dependent,
            unspecified=tuple(sorted(unspecified)),
        )

    def _blocks(self, slot: Slot) -> Iterator[Piece]:
        """Its pieces, cut so that judging takes little memory even where no element repeats."""
        for piece in slot.layout.pieces:
            for at in range(0, piece.count, _BLOCK_ELEMENTS):
                count = min(_BLOCK_ELEMENTS, piece.count - at)
                yield Piece(piece.at + at, count, piece.source, piece.source_at + at)

    def _is_moved(self, words: Words, expected: Words) -> bool:
        first, period = words[: self._period], self._period
        return _are_equal(first, expected[: len(first)]) and _are_equal(words[period:], words[:-period])

    def _reduced(self, words: Words, places: NDArray[Any], slot: Slot, piece: Piece) -> _Reduced:
        in_period = (places + (slot.call.shift + piece.source_at)) % self._period
        return _Reduced(places, in_period, numbers(words[places], self._dtype))

    def _comparable(self, words: Words, found: _Reduced) -> Words:
        """The words, with all that ranks may differ in made equal: a NaN's bits, a zero's sign, unspecified results."""
        assert self._reference
        kept = np.where((found.values == 0) | self._reference.is_open[found.in_period], 0, words[found.places])
        kept[(found.values != found.values) & ~self._reference.is_open[found.in_period]] = np.iinfo(kept.dtype).max
        return np.asarray(kept)

    def _digest(self, words: Words, found: _Reduced, slot: Slot, piece: Piece, so_far: int) -> int:
        """A checksum that is the same on all ranks if they hold the same result."""
        own, places = self._comparable(words, found), found.places
        if len(later := places[self._period :]):
            earlier = self._comparable(words, self._reduced(words, later - self._period, slot, piece))
            is_new = np.concatenate((np.ones(self._period, bool), own[self._period :] != earlier))
            own, places = own[is_new], places[is_new]
        return zlib.crc32(places.tobytes(), zlib.crc32(own.tobytes(), so_far))

    def _numerics(self, after: Bytes) -> tuple[bool | None, bool | None]:
        """Whether the first two calls gave the same bits, and whether a smaller one gave others."""
        if not self.slots[0].layout.pieces or not self._case.op:
            return None, None
        first, second, *smaller = (after[slot.output] for slot in self.slots)
        if not np.array_equal(first, second):
            return False, None
        if not smaller:
            return True, None
        return True, any(not np.array_equal(first[: len(each)], each) for each in smaller)

    def _stray_writes(
        self, slot: Slot, before: Bytes, after: Bytes, call: str, unspecified: set[str]
    ) -> Iterator[Result]:
        for part in _around(slot, [slot.output] if slot.layout.pieces else []):
            if _are_equal(before[part], after[part]):
                continue
            changed = np.flatnonzero(before[part] != after[part]) + part.start
            is_input = (changed >= slot.input.start) & (changed < slot.input.stop)
            if not is_input.all():
                yield Result("out_of_bounds", _out_of_bounds(slot, changed[~is_input], call))
            elif self._case.op and self._case.placement == "in":
                unspecified.add("a reduction in place can change its buffer where no result is due")
            else:
                element = (changed[0] - slot.input_at) // self._dtype.size_bytes
                text = f"{counted(len(changed), 'byte')} of the input{call} changed, first in element {element}"
                yield Result("input_changed", text)

    def _described(self, slot: Slot, piece: Piece, before: Bytes, after: Bytes, call: str) -> str:
        words, earlier = (memory[slot.place_of(piece)].view(self._word) for memory in (after, before))
        if self._reference is None:
            wanted = np.resize(self._moved(slot, piece), len(words))
            wrong = np.flatnonzero(words != wanted)
            expected = f"{self._with_bits(wanted[wrong[:1]])} from rank {self._case.ranks[piece.source or 0]}"
        else:
            found = self._reduced(words, np.arange(len(words)), slot, piece)
            wrong = np.flatnonzero(~self._reference.allows(found.values, found.in_period))
            expected = self._expected(found.in_period[wrong[0]])
        untouched = ", as before the call" if np.array_equal(words[wrong], earlier[wrong]) else ""
        part = f" from element {piece.at} on" if piece.count < slot.layout.recv_count else ""
        return (
            f"{len(wrong)} of {counted(piece.count, 'element')}{part}{call} wrong, first at {piece.at + wrong[0]}: "
            f"expected {expected}, found {self._with_bits(words[wrong[:1]])}{untouched}"
        )

    def _expected(self, at: int) -> str:
        assert self._reference
        exact, high = self._reference.exact[at], self._reference.high[at]
        slack = f" +- {float(high - exact):.2g}" if high > exact else ""
        inputs = [self._number(value) for value in numbers(self._inputs[:_SHOWN_INPUTS, at].copy(), self._dtype)]
        more = ", ..." if self._case.nranks > _SHOWN_INPUTS else ""
        return f"{self._number(exact)}{slack} (the {self._case.op} of {', '.join(inputs)}{more})"

    def _number(self, value: Any) -> str:
        digits = {8: 17, 4: 9}.get(self._dtype.size_bytes, 6)
        return f"{float(value):.{digits}g}" if self._dtype.floating else str(value)

    def _with_bits(self, word: Words) -> str:
        bits = f" ({int(word[0]):#0{2 + 2 * word.itemsize}x})" if self._dtype.floating else ""
        return self._number(numbers(word, self._dtype)[0]) + bits


def _around(slot: Slot, parts: list[slice]) -> Iterator[slice]:
    """The stretches of the slot that lie outside these parts."""
    at = slot.start
    for part in sorted(parts, key=lambda part: part.start):
        if part.start > at:
            yield slice(at, part.start)
        at = max(at, part.stop)
    yield slice(at, slot.stop)


def _out_of_bounds(slot: Slot, changed: NDArray[Any], call: str) -> str:
    first, written = int(changed[0]), f"{counted(len(changed), 'byte')} written"
    if slot.output.start <= first < slot.output.stop:
        return f"{written} to the output{call}, though only the root has one"
    places = {}
    for name, buffer in (("input", slot.input), ("output", slot.output)):
        if first >= buffer.stop:
            places[first - buffer.stop] = f"at byte {first - buffer.stop} after the {name}"
        elif first < buffer.start:
            places[buffer.start - first] = f"{counted(buffer.start - first, 'byte')} before the {name}"
    return f"{written}, the first {places[min(places)]}{call}"
