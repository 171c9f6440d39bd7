"""MPI's control variables (MPI_T), which change a setting of the library while it runs. mpi4py does not bind them."""

import ctypes
from ctypes import byref, c_int, c_void_p, create_string_buffer
from functools import cache

from ccbench.backends.mpi import MPI
from ccbench.core.errors import UsageError, suggestion

_LONGEST_NAME = 256
_changed: dict["ControlVariable", str] = {}  # with the values that they had


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(MPI.__file__)
    library.MPI_T_init_thread(MPI.THREAD_SINGLE, byref(c_int()))
    return library


class ControlVariable:
    """A variable that holds either text or an int. An int's values may have names."""

    def __init__(self, name: str) -> None:
        self._name, self._handle = name, c_void_p()
        index, count, datatype, enumeration = c_int(), c_int(), c_void_p(), c_void_p()
        if _library().MPI_T_cvar_get_index(name.encode(), byref(index)):
            raise UsageError(f"this MPI has no control variable {name}; `ompi_info --all` lists them")
        unused = [byref(c_int()) for _ in range(5)]
        self._call("cvar_get_info", index, None, *unused[:2], byref(datatype), byref(enumeration), None, *unused[2:])
        self._call("cvar_handle_alloc", index, None, byref(self._handle), byref(count))
        self._text_bytes = count.value + 1 if datatype.value == MPI.CHAR.handle else 0
        self._numbers = self._named_values(enumeration) if enumeration else {}

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(_library(), f"MPI_T_{function}")(*arguments):
            raise UsageError(f"MPI_T_{function} failed for {self._name}: {MPI.Get_error_string(code)}")

    def _named_values(self, enumeration: c_void_p) -> dict[str, int]:
        count, number, name, numbers = c_int(), c_int(), create_string_buffer(_LONGEST_NAME), {}
        self._call("enum_get_info", enumeration, byref(count), name, byref(c_int(_LONGEST_NAME)))
        for place in range(count.value):
            self._call("enum_get_item", enumeration, place, byref(number), name, byref(c_int(_LONGEST_NAME)))
            numbers[name.value.decode()] = number.value
        return numbers

    @property
    def names(self) -> list[str]:
        return sorted(self._numbers, key=self._numbers.__getitem__)

    def read(self) -> str:
        if self._text_bytes:
            self._call("cvar_read", self._handle, text := create_string_buffer(self._text_bytes))
            return text.value.decode(errors="replace")
        self._call("cvar_read", self._handle, byref(number := c_int()))
        return next((name for name, own in self._numbers.items() if own == number.value), str(number.value))

    def write(self, value: str) -> None:
        """`value` is a number, or the name of one."""
        number = int(value) if value.isdecimal() else self._numbers.get(value.lower())
        if number is None or number >= 2**31 or (self._numbers and number not in self._numbers.values()):
            fix = suggestion(value, self.names) if self._numbers else "give a whole number"
            raise UsageError(f"{self._name} cannot be {value}; {fix}")
        before = self.read()
        self._call("cvar_write", self._handle, byref(c_int(number)))
        _changed.setdefault(self, before)


control_variable = cache(ControlVariable)


def restore_all() -> None:
    for variable, value in _changed.items():
        variable.write(value)
    _changed.clear()
