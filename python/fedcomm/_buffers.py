"""Finds the memory behind an array, without ever copying it."""

from typing import Any, NamedTuple

import numpy as np

from ._errors import InvalidError

_NAMES = [
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
_TYPES = {name: number for number, name in enumerate(_NAMES, start=1)}
_BY_DTYPE = {np.dtype(name): number for name, number in _TYPES.items() if name != "bfloat16"}
_OPERATORS = {name: number for number, name in enumerate(["sum", "min", "max", "and", "or", "xor"], start=1)}


class Memory(NamedTuple):
    address: int
    length: int  # in elements
    type: int
    owner: object  # keeps the memory alive, and a bytearray from being resized


def operator_number(name: str) -> int:
    if name not in _OPERATORS:
        raise InvalidError(f"there is no operator {name!r}; use one of {', '.join(_OPERATORS)}")
    return _OPERATORS[name]


def elements(own: np.dtype[Any], count: int, dtype: str | None) -> tuple[int, int]:
    """Return the length and the type of count elements of own, read as dtype if that is given."""
    if dtype is None and own in _BY_DTYPE:
        return count, _BY_DTYPE[own]
    name = dtype or (own.name if own.isnative else own.str)
    if name not in _TYPES or own.hasobject:
        raise InvalidError(f"elements of type {name if dtype else own} cannot be sent; use one of {', '.join(_TYPES)}")
    length, rest = divmod(count * own.itemsize, 2 if name == "bfloat16" else np.dtype(name).itemsize)
    if rest:
        raise InvalidError(f"{count * own.itemsize} bytes are not a whole number of {name}; check dtype")
    return length, _TYPES[name]


def check_layout(contiguous: bool, read_only: bool) -> None:
    if not contiguous:
        raise InvalidError("the array is not contiguous in C order, and calls work in place; pass a contiguous copy")
    if read_only:
        raise InvalidError("the buffer is read-only, and calls work in place; pass a writable copy")


def _as_array(buffer: Any) -> np.ndarray[Any, Any]:
    try:
        return np.asarray(memoryview(buffer))
    except TypeError:
        if hasattr(buffer, "__dlpack__"):  # such as a PyTorch tensor
            return np.from_dlpack(buffer)
    raise InvalidError(f"a {type(buffer).__name__} is not a buffer; pass a NumPy array, a bytearray or the like")


def host_memory(buffer: Any, dtype: str | None = None, *, written: bool = True) -> Memory:
    array = buffer if isinstance(buffer, np.ndarray) else _as_array(buffer)
    check_layout(array.flags.c_contiguous, written and not array.flags.writeable)
    return Memory(array.ctypes.data, *elements(array.dtype, array.size, dtype), array)
