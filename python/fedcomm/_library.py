"""Loads the C library, at the first call so that a process may still fork before that."""

import _signal  # type: ignore[import-not-found,unused-ignore]
import contextlib
import ctypes
import functools
import operator
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ._errors import BY_STATUS, Error, InvalidError

NATIVE = Path(__file__).resolve().parent / "native"

HANDLE = ctypes.c_uint64
POINTER = ctypes.c_void_p
INT = ctypes.c_int
SIZE = ctypes.c_size_t
TEXT = ctypes.c_char_p

_NO_TOKEN, _UNTIL_SIGINT = 0, 1


@functools.cache
def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(NATIVE / "libfedcomm.so"))  # a CDLL releases the GIL during every call
    except OSError as error:
        raise Error(f"cannot load fedcomm's library: {error}; install the package with `pip install .`") from None
    library.fedcomm_error_message.restype = TEXT
    return library


def last_error(status: int) -> Error:
    """Return the exception for the calling thread's last failure."""
    library = _load()
    rank = library.fedcomm_error_rank()
    message = library.fedcomm_error_message().decode(errors="replace")
    return BY_STATUS.get(status, Error)(message, rank if rank >= 0 else None)


def function(name: str, *argument_types: Any) -> Callable[..., None]:
    """Bind fedcomm_NAME, which returns a status, as a function that raises."""

    @functools.cache
    def bound() -> Any:
        found = _load()[f"fedcomm_{name}"]
        found.argtypes = argument_types
        return found

    def call(*arguments: Any) -> None:
        status = bound()(*arguments)
        if status:
            raise last_error(status)

    return call


def whole(name: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is a {type(value).__name__}; give an int") from None


def integer(name: str, value: int) -> int:
    """Check an argument for a C int, which ctypes would silently wrap."""
    value = whole(name, value)
    if not 0 <= value < 2**31:
        raise InvalidError(f"{name} is {value}; give a number from 0 to 2**31 - 1")
    return value


def token() -> int:
    """Return the token by which Ctrl-C ends a wait, wherever Python would raise KeyboardInterrupt.

    A handler of the program's own may want the job to go on, so under one the wait is left alone.
    """
    # The signal module's getsignal takes longer than a small call.
    raises = _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
    return _UNTIL_SIGINT if raises and threading.current_thread() is threading.main_thread() else _NO_TOKEN


_token_new = function("token_new", HANDLE, ctypes.c_double, POINTER)
_cancel = function("cancel", HANDLE)


@contextlib.contextmanager
def limited(seconds: float | None) -> Iterator[int]:
    """Yield a token that also ends after some seconds."""
    if seconds is None:
        yield token()
        return
    handle = HANDLE()
    _token_new(token(), max(seconds, 0), ctypes.byref(handle))
    try:
        yield handle.value
    finally:
        _cancel(handle)
