"""Memory that a rank shares with its plugin, but not with the processes that it forks."""

import ctypes
import mmap
import os

from ._library import HANDLE, INT, POINTER, SIZE, function

_alloc = function("alloc", HANDLE, SIZE, POINTER)
_free = function("free", POINTER)

_MAP_FIXED = 0x10  # on Linux and macOS; the mmap module lacks it
_PIECE = 1 << 26  # copied at a time

_sizes: dict[int, int] = {}  # by address


def allocate(comm_handle: int, size: int) -> int:
    address = POINTER()
    _alloc(comm_handle, size, ctypes.byref(address))
    _sizes[address.value or 0] = size
    return address.value or 0


def free(address: int) -> None:
    del _sizes[address]
    _free(address)


def _make_private() -> None:
    """Replace each allocation's pages by a copy, as a fork does with ordinary memory."""
    for address, size in _sizes.items():
        start = address - address % mmap.PAGESIZE
        pages = (address + size - start) // mmap.PAGESIZE + 1
        for offset in range(0, pages * mmap.PAGESIZE, _PIECE):
            length = min(_PIECE, pages * mmap.PAGESIZE - offset)
            content = ctypes.string_at(start + offset, length)
            _map_private(start + offset, length)
            ctypes.memmove(start + offset, content, length)
    _sizes.clear()


def _map_private(address: int, length: int) -> None:
    system_mmap = ctypes.CDLL(None, use_errno=True).mmap
    system_mmap.argtypes = POINTER, SIZE, INT, INT, INT, ctypes.c_int64
    system_mmap.restype = POINTER
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    mapped = system_mmap(address, length, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    if mapped != address:
        raise OSError(ctypes.get_errno(), "cannot copy an array from Comm.alloc for a forked process; fork earlier")


os.register_at_fork(after_in_child=_make_private)
