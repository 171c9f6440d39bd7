"""Calls into a C library that are bound once and then made by native code, with no Python between them.

A bound call is a row of a table: the function's address and its arguments, all of them integers or pointers. One small
function walks such a table. LLVM compiles it as the worker starts, so installing needs no compiler. A table may hold a
call of that very function, which is how a block repeats its operations.
"""

import contextlib
import ctypes
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from ccbench.core.buffers import Stamps
from ccbench.core.communicator import Launch, in_sequence

_ARGUMENTS = 9  # MPI_Alltoallv has most. In C's calling conventions, a function ignores those that it does not take
_ROW_WORDS = 1 + _ARGUMENTS
_LOADS = "".join(
    f"  %at{n} = getelementptr i64, i64* %row, i64 {n}\n  %word{n} = load i64, i64* %at{n}\n" for n in range(_ROW_WORDS)
)
_SIGNATURE = f"i32 ({', '.join(['i64'] * _ARGUMENTS)})"

# Goes through `rows` rows of `table`, `times` times. It stops at the first call that returns other than 0, leaves
# that function's address in @failed unless an inner walk has, and returns the code.
_WALK = f"""
@failed = global i64 0

define i32 @walk(i64* %table, i64 %rows, i64 %times) {{
entry:
  %all = mul i64 %rows, %times
  br label %next
next:
  %left = phi i64 [%all, %entry], [%fewer, %call]
  %index = phi i64 [0, %entry], [%following, %call]
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %done, label %call
call:
  %offset = mul i64 %index, {_ROW_WORDS}
  %row = getelementptr i64, i64* %table, i64 %offset
{_LOADS}
  %function = inttoptr i64 %word0 to {_SIGNATURE}*
  %code = call i32 %function({", ".join(f"i64 %word{n}" for n in range(1, _ROW_WORDS))})
  %fewer = sub i64 %left, 1
  %after = add i64 %index, 1
  %wraps = icmp eq i64 %after, %rows
  %following = select i1 %wraps, i64 0, i64 %after
  %fine = icmp eq i32 %code, 0
  br i1 %fine, label %next, label %stop
stop:
  %inner = load i64, i64* @failed
  %first = icmp eq i64 %inner, 0
  %culprit = select i1 %first, i64 %word0, i64 %inner
  store i64 %culprit, i64* @failed
  ret i32 %code
done:
  ret i32 0
}}
"""


class _Walker(NamedTuple):
    engine: object  # owns the code
    address: int
    walk: Callable[[int, int, int], int]
    failed: ctypes.c_uint64


_compiling = threading.Lock()


def compiled() -> _Walker:
    with _compiling:
        return _compile()


@cache
def _compile() -> _Walker:
    from llvmlite import binding

    with contextlib.suppress(RuntimeError):  # llvmlite needed this before 0.45, and refuses it since
        binding.initialize()
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(_WALK), machine)
    engine.finalize_object()
    address = engine.get_function_address("walk")
    walk = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 3)(address)
    return _Walker(engine, address, walk, ctypes.c_uint64.from_address(engine.get_global_value_address("failed")))


_explainers: dict[int, Callable[[int], str]] = {}  # by a function's address: turns its error code into text


class Native:
    """A `Launch` made of C calls. Those in `waits` are made when its work is waited for."""

    __slots__ = ("kept", "starts", "waits")

    def __init__(self, starts: Sequence[int] = (), waits: Sequence[int] = (), kept: object = None) -> None:
        """`kept` is whatever the arguments point to. Holding it keeps that memory alive."""
        self.starts, self.waits, self.kept = array("Q", starts), array("Q", waits), kept

    def __call__(self) -> "Native | None":
        if self.starts:
            _walk(self.starts)
        return self if self.waits else None

    def wait(self) -> None:
        _walk(self.waits)

    def times(self, count: int) -> "Native":
        """A launch that repeats this one. Its only call is the walker itself, so a long block needs no long table."""
        table = self.starts + self.waits
        return Native(
            _row(compiled().address, (table.buffer_info()[0], len(table) // _ROW_WORDS, count)), kept=(self, table)
        )


def _row(address: int, arguments: Sequence[int]) -> list[int]:
    return [address, *(argument % 2**64 for argument in arguments), *[0] * (_ARGUMENTS - len(arguments))]


def _walk(table: "array[int]") -> None:
    walker = compiled()
    if code := walker.walk(table.buffer_info()[0], len(table) // _ROW_WORDS, 1):
        address, walker.failed.value = walker.failed.value, 0
        raise RuntimeError(_explainers[address](code))


def one_after_another(launches: Sequence[Launch]) -> Launch:
    """Each is waited for before the next. It is native if all of them are."""
    natives = [launch for launch in launches if isinstance(launch, Native)]
    if len(natives) < len(launches):
        return in_sequence(launches)
    table = array("Q")
    for native in natives:
        table += native.starts
        table += native.waits
    return Native(table, kept=natives)


class Library:
    """A C library whose functions take integers and pointers, and return 0 or an error code."""

    def __init__(self, path: str | None, explain: Callable[[str, int], str]) -> None:
        """`explain` is given a function's name and its code."""
        self.raw, self.explain = ctypes.CDLL(path), explain
        self._addresses: dict[str, int] = {}

    def has(self, name: str) -> bool:
        return hasattr(self.raw, name)

    def call(self, name: str, *arguments: Any) -> None:
        """Calls the function now, and raises on an error code. An argument is an integer or a ctypes object."""
        if code := self.raw[name](*(ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)):
            raise RuntimeError(self.explain(name, code))

    def result(self, name: str, *arguments: Any) -> int:
        """Calls a function that returns its result through a pointer. Write `...` for that pointer.

        For example, `result("cuDeviceGet", ..., 0)` calls `cuDeviceGet(&device, 0)` and returns the device.
        """
        value = ctypes.c_uint64()
        self.call(name, *(ctypes.byref(value) if each is ... else each for each in arguments))
        return value.value

    def bound(self, name: str, *arguments: int, kept: object = None) -> Native:
        if name not in self._addresses:
            self._addresses[name] = ctypes.cast(self.raw[name], ctypes.c_void_p).value or 0
            _explainers[self._addresses[name]] = lambda code: self.explain(name, code)
        return Native(_row(self._addresses[name], arguments), kept=kept)


_LIBC = Library(None, lambda name, code: f"{name} failed")


def host_stamps(count: int) -> Stamps:
    """Native launches that each read the host's monotonic clock."""
    times = (ctypes.c_int64 * 2 * count)()  # seconds and nanoseconds
    launches = [
        _LIBC.bound("clock_gettime", time.CLOCK_MONOTONIC, ctypes.addressof(each), kept=times) for each in times
    ]
    return Stamps(
        launches, lambda first, last: times[last][0] - times[first][0] + (times[last][1] - times[first][1]) / 1e9
    )
