"""Finds the memory behind an array, without ever copying it."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from ._errors import InvalidError, UnsupportedError

_INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
_NAMES = [*_INTEGERS, "float16", "bfloat16", "float32", "float64"]  # in the order of fedcomm_type
_TYPES = {name: number for number, name in enumerate(_NAMES, start=1)}
_BY_DTYPE = {np.dtype(name): number for name, number in _TYPES.items() if name != "bfloat16"}
_OPERATORS = {name: number for number, name in enumerate(["sum", "min", "max", "and", "or", "xor"], start=1)}
_MASKED = "the array has a mask, which calls would ignore; fill its gaps first"


class Memory(NamedTuple):
    address: int
    length: int  # in elements
    type: int
    owner: object  # keeps the memory alive, and a bytearray from being resized
    stream: int | None = None  # whose work must be done first, if the memory is a GPU's


def operator_number(name: str) -> int:
    if name not in _OPERATORS:
        raise InvalidError(f"there is no operator {name!r}; use one of {', '.join(_OPERATORS)}")
    return _OPERATORS[name]


def _elements(own: np.dtype[Any], count: int, dtype: str | None) -> tuple[int, int]:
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


def _check_layout(contiguous: bool, read_only: bool) -> None:
    if not contiguous:
        raise InvalidError("the array is not contiguous in C order, and calls work in place; pass a contiguous copy")
    if read_only:
        raise InvalidError("the buffer is read-only, and calls work in place; pass a writable copy")


def _as_array(buffer: Any) -> np.ndarray[Any, Any]:
    try:
        return np.asarray(memoryview(buffer))
    except TypeError:
        if hasattr(buffer, "__cuda_array_interface__"):
            raise UnsupportedError(
                "the engine takes host memory only; copy the array, or use a blocking call"
            ) from None
        if hasattr(buffer, "__dlpack__"):
            return np.from_dlpack(buffer)
    raise InvalidError(f"a {type(buffer).__name__} is not a buffer; pass a NumPy array, a bytearray or the like")


def _is_tensor(buffer: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(buffer, torch.Tensor)


def _detached(buffer: Any) -> Any:
    """PyTorch shows the memory of a model's parameter only through a tensor that needs no gradient."""
    return buffer.detach() if _is_tensor(buffer) else buffer


def host_memory(buffer: Any, dtype: str | None = None, *, written: bool = True) -> Memory:
    buffer = _detached(buffer)
    if _is_tensor(buffer) and buffer.is_cpu:
        torch = sys.modules["torch"]
        if buffer.dtype == torch.bfloat16:  # which NumPy lacks
            buffer, dtype = buffer.view(torch.int16), dtype or "bfloat16"
        buffer = buffer.numpy()
    array = buffer if isinstance(buffer, np.ndarray) else _as_array(buffer)
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise InvalidError(_MASKED)
    _check_layout(array.flags.c_contiguous, written and not array.flags.writeable)
    return Memory(array.ctypes.data, *_elements(array.dtype, array.size, dtype), array)


def memory_of(buffer: Any, dtype: str | None = None, *, written: bool = True) -> Memory:
    """Find the memory of an array on the host or on a GPU."""
    buffer = _detached(buffer)
    interface = None if isinstance(buffer, np.ndarray) else getattr(buffer, "__cuda_array_interface__", None)
    if interface is None:
        return host_memory(buffer, dtype, written=written)
    own, shape, (address, read_only) = np.dtype(interface["typestr"]), interface["shape"], interface["data"]
    packed = [own.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides = zip(shape, interface.get("strides") or packed, packed, strict=True)
    _check_layout(0 in shape or all(n == 1 or given == want for n, given, want in strides), written and read_only)
    if interface.get("mask") is not None:
        raise InvalidError(_MASKED)
    stream = interface.get("stream") or 0
    # The interface has no name for bfloat16, and PyTorch leaves out its stream.
    if dtype is None and str(getattr(buffer, "dtype", "")).endswith("bfloat16"):
        dtype = "bfloat16"
    if _is_tensor(buffer):
        stream = sys.modules["torch"].cuda.current_stream(buffer.device).cuda_stream
    return Memory(address, *_elements(own, math.prod(shape), dtype), buffer, stream)


def device_of(buffer: Any) -> int | None:
    """Return the ordinal of an array's GPU, if it says. An empty one has no address for the driver to tell it from."""
    return int(buffer.__dlpack_device__()[1]) if hasattr(buffer, "__dlpack_device__") else None
