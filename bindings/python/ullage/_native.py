"""Loads the library, calls it, and owns what it returns."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_size_t, c_void_p, string_at
from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

from . import _abi
from ._errors import BufferFullError, UllageError, failure
from ._system import LIBRARY_NAME

T = TypeVar("T")

_KEPT_BUFFER_MAX_BYTES = 1 << 20
_spare_buffers: list[ctypes.Array[ctypes.c_char]] = []


def _load() -> SimpleNamespace:
    packaged = os.path.join(os.path.dirname(__file__), LIBRARY_NAME)
    path = os.environ.get("ULLAGE_LIBRARY") or packaged
    functions = SimpleNamespace()
    try:
        for loader, table in (ctypes.CDLL, _abi.BLOCKING), (ctypes.PyDLL, _abi.QUICK):
            library = loader(path)
            for name, (result, *arguments) in table.items():
                function = library[f"ullage_{name}"]
                function.restype, function.argtypes = result, arguments
                setattr(functions, name, function)
    except (OSError, AttributeError) as cause:
        raise ImportError(
            f"cannot load ullage's native library: {cause}. Install the package with pip, "
            f"or set ULLAGE_LIBRARY to the path of a {LIBRARY_NAME} of the same release."
        ) from None
    return functions


lib = _load()


class Owned:
    """A native object that is freed with its last reference.

    A call holds a reference to each argument, so no thread can free what another is using.
    """

    __slots__ = ("_as_parameter_", "_free")

    def __init__(self, free: Callable[[c_void_p], None], address: int | None = None) -> None:
        self._as_parameter_ = c_void_p(address)
        self._free = free

    def __bool__(self) -> bool:
        return bool(self._as_parameter_)

    def free(self) -> None:
        """Only for an object that no other thread is using."""
        pointer, self._as_parameter_ = self._as_parameter_, c_void_p()
        self._free(pointer)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At the very end a daemon thread may still be inside a call.
        if self._as_parameter_ and not is_finalizing():
            self.free()

    def __reduce__(self) -> NoReturn:
        raise TypeError("ullage's clients and messages cannot be pickled or copied")


def decode(text: bytes) -> str:
    return text.decode("utf-8", "replace")


def read_error(error: c_void_p | int) -> UllageError:
    return failure(
        lib.error_code(error),
        decode(lib.error_message(error)),
        lib.error_is_retriable(error),
        lib.error_possibly_stored(error),
    )


def call(function: Any, *arguments: object) -> None:
    """Calls a function whose last argument is `error`, and raises that."""
    error = c_void_p()
    if function(*arguments, byref(error)):
        try:
            raise read_error(error)
        finally:
            lib.error_free(error)


def create(function: Any, free: Any, *arguments: object) -> Owned:
    """Calls a function that ends with an output for an object."""
    made = Owned(free)
    call(function, *arguments, byref(made._as_parameter_))
    return made


def fetch(read: Callable[[c_void_p], T], function: Any, free: Any, *arguments: object) -> T:
    """Like `create`, for an object that is read once and may be NULL.

    It is freed here, since Python would swallow a Ctrl-C that came during `__del__`.
    """
    made = c_void_p()
    try:
        call(function, *arguments, byref(made))
        return read(made)
    finally:
        free(made)


def fetch_text(function: Any, *arguments: object) -> str:
    return decode(fetch(string_at, function, lib.string_free, *arguments))


def pack(function: Any, *arguments: object) -> bytes:
    """The table that `batch_pack` or `results_pack` makes."""
    try:
        buffer = _spare_buffers.pop()
    except IndexError:
        buffer = ctypes.create_string_buffer(1 << 14)
    size = c_size_t()
    try:
        call(function, *arguments, buffer, len(buffer), byref(size))
    except BufferFullError:
        buffer = ctypes.create_string_buffer(1 << size.value.bit_length())
        call(function, *arguments, buffer, len(buffer), byref(size))
    table = string_at(buffer, size.value)
    if len(buffer) <= _KEPT_BUFFER_MAX_BYTES and len(_spare_buffers) < 4:
        _spare_buffers.append(buffer)
    return table
