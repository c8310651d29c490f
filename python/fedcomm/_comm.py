"""The communicator."""

import contextlib
import ctypes
import json
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from . import _allocations, _current, _nccl
from ._buffers import Memory, device_of, memory_of, operator_number
from ._errors import Error, InvalidError, UnsupportedError
from ._library import HANDLE, INT, POINTER, SIZE, TEXT, function, integer, limited, token, whole
from ._turns import Turns

_connect = function("connect", POINTER, POINTER, POINTER, HANDLE)
_group = function("group", HANDLE, TEXT, POINTER, SIZE, POINTER, HANDLE)
_close = function("close", HANDLE)
_abort = function("abort", HANDLE, TEXT)
_rank = function("rank", HANDLE, POINTER)
_info = function("info", HANDLE, POINTER)
_barrier = function("barrier", HANDLE, HANDLE)
_device_open = function("device_open", HANDLE, INT, POINTER, HANDLE)

# The arguments between the buffer and the token.
_SIGNATURES = {
    "allreduce": (SIZE, INT, INT),
    "broadcast": (SIZE, INT, INT),
    "reduce_scatter": (POINTER, INT, INT),
    "allgather": (SIZE, INT),
    "allgatherv": (POINTER, INT),
    "send": (SIZE, INT, INT, INT),
    "receive": (SIZE, INT, INT, INT, POINTER),
}
_ON_HOST = {name: function(name, HANDLE, POINTER, *types, HANDLE) for name, types in _SIGNATURES.items()}
_ON_DEVICE = {
    name: function(f"device_{name}", HANDLE, POINTER, *types, POINTER, HANDLE)
    for name, types in _SIGNATURES.items()
    if name not in ("send", "receive")
}

_EXCHANGE_LIMIT = 1 << 30


def connect(**settings: object) -> "Comm":
    """Join the job that the settings describe, and wait for all its ranks.

    Keywords beat the environment, and may drop the prefix: `rank=2` means COMMUNICATOR_RANK=2. None is left out.
    """
    if not any(key.upper().endswith("NCCL_PATH") for key in settings):
        settings["nccl_path"] = _nccl.search_path() or None
    pairs = [os.fsencode(f"{key}={value}") for key, value in settings.items() if value is not None]
    handle = HANDLE()
    _connect((TEXT * (len(pairs) + 1))(*pairs), None, ctypes.byref(handle), token())
    return Comm(handle.value, None)


@contextlib.contextmanager
def joined(comm: "Comm | None", settings: dict[str, object]) -> Iterator["Comm"]:
    """Yield the caller's communicator, or that of the block around it, or else one for this block alone.

    An exception aborts the job either way.
    """
    if comm is None and not settings:
        comm = _current.find()
    if comm is None:
        with connect(**settings) as own:
            yield own
        return
    if settings:
        raise InvalidError(f"comm is already connected, so {', '.join(settings)} cannot apply; give it to connect")
    try:
        with _current.using(comm):
            yield comm
    except BaseException as error:
        comm._abort_over(error)
        raise


def release_if_ours(pid: int, release: Callable[[int], None], what: int) -> None:
    if os.getpid() == pid:  # what a fork inherits is still its parent's
        release(what)


class Comm:
    """A group of ranks, from `connect` or `Comm.group`.

    Every rank makes the same collective calls in the same order, one at a time. Calls work in place, on any contiguous
    buffer. `dtype` names the elements where the buffer cannot, as for "bfloat16" or the floats in a bytearray.
    Leaving a `with` block closes the communicator; leaving it by an exception also aborts the job.
    Inside the block of one from `connect`, this thread's trainers, estimators and scorers use it.
    """

    rank: int
    size: int
    communicator: str  # the type, such as "tcp"
    world_ranks: tuple[int, ...]  # of each rank of this group
    facts: dict[str, str]  # for records, such as the roster's fingerprint

    def __init__(self, handle: int, parent: "Comm | None") -> None:
        self._handle, self._parent = handle, parent  # collecting the world would close its groups
        self._close = weakref.finalize(self, release_if_ours, os.getpid(), _close, handle)
        rank, text = INT(), TEXT()
        _rank(handle, ctypes.byref(rank))
        _info(handle, ctypes.byref(text))
        info = json.loads(text.value or b"")
        self.rank, self.size = rank.value, len(info["world_ranks"])
        self.communicator, self.facts = info["communicator"], info["facts"]
        self.world_ranks = tuple(info["world_ranks"])
        self._descriptions: list[str] = info["descriptions"]
        self._in_federation: bool = info["isolated"]
        self._turns = Turns()

    def __repr__(self) -> str:
        return f"<fedcomm.Comm {self.communicator}, rank {self.rank} of {self.size}>"

    def __reduce__(self) -> str:
        raise TypeError("a Comm belongs to one process, and cannot be copied; call fedcomm.connect in each")

    def __enter__(self) -> Self:
        if self._parent is None:
            _current.enter(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self._abort_over(error)
        finally:
            if self._parent is None:
                _current.leave(self)
            self.close()

    def _abort_over(self, error: BaseException | None) -> None:
        """Tell the others of an exception that they cannot know of: only its type, since its text may quote data."""
        clean = error is None or (isinstance(error, SystemExit) and not error.code)
        if not clean and not isinstance(error, Error) and self._close.alive:
            self.abort(f"it raised {type(error).__name__}; see its own output")

    def describe(self, rank: int) -> str:
        """Name a rank of this group for people, such as "st-marys (rank 2)"."""
        if not 0 <= whole("rank", rank) < self.size:
            raise InvalidError(f"there is no rank {rank}; give one from 0 to {self.size - 1}")
        return self._descriptions[rank]

    def close(self) -> None:
        """Leave, and end the calls that other threads are making. Closing the world closes its groups."""
        self._close()

    def abort(self, reason: str) -> None:
        """Fail every group on every rank. All parties see the reason, so keep private data out of it."""
        _abort(self._handle, reason.encode(errors="replace"))

    def group(self, name: str, ranks: Sequence[int]) -> "Comm":
        """Make a communicator of some ranks, in the order given. Only they call this."""
        members, handle = (INT * len(ranks))(*(integer("a rank", rank) for rank in ranks)), HANDLE()
        _group(self._handle, name.encode(), members, len(members), ctypes.byref(handle), token())
        return Comm(handle.value, self)

    def barrier(self) -> None:
        """Wait until every rank has called this."""
        self._turns.take(self.abort, _barrier, self._handle, token())

    def allreduce(self, buffer: Any, op: str = "sum", *, dtype: str | None = None) -> None:
        """Combine all ranks' buffers by sum, min, max, and, or or xor, and leave the result in each."""
        memory = memory_of(buffer, dtype)
        self._call("allreduce", memory, memory.length, memory.type, operator_number(op), token())

    def broadcast(self, buffer: Any, root: int = 0, *, dtype: str | None = None) -> None:
        """Copy the root's buffer into every other rank's, which has the same length."""
        memory = memory_of(buffer, dtype, written=root != self.rank)
        self._call("broadcast", memory, memory.length, memory.type, integer("root", root), token())

    def reduce_scatter(self, buffer: Any, counts: Sequence[int], op: str = "sum", *, dtype: str | None = None) -> slice:
        """Combine all ranks' buffers, and give rank r the r-th block of the result, of counts[r] elements.

        Returns where this rank's block lies in the flattened buffer. The rest is left undefined.
        """
        memory = memory_of(buffer, dtype)
        self._call("reduce_scatter", memory, self._counts(counts, memory), memory.type, operator_number(op), token())
        return slice(sum(counts[: self.rank]), sum(counts[: self.rank + 1]))

    def allgather(self, buffer: Any, *, dtype: str | None = None) -> None:
        """Treat the buffer as an equal block for each rank. Each fills its own, and receives the others."""
        memory = memory_of(buffer, dtype)
        self._call("allgather", memory, memory.length, memory.type, token())

    def allgatherv(self, buffer: Any, counts: Sequence[int], *, dtype: str | None = None) -> None:
        """Like `allgather`, with counts[r] elements in rank r's block."""
        memory = memory_of(buffer, dtype)
        self._call("allgatherv", memory, self._counts(counts, memory), memory.type, token())

    def exchange(self, data: bytes) -> list[bytes]:
        """Return every rank's bytes, of any lengths up to 1 GiB in all, in rank order."""
        mine, lengths = np.frombuffer(data, np.uint8), np.zeros(self.size, np.uint64)
        lengths[self.rank] = len(mine)
        self.allgather(lengths)
        counts = lengths.tolist()
        if sum(counts) > _EXCHANGE_LIMIT:
            raise InvalidError(f"the ranks give {sum(counts)} bytes, past the limit of 1 GiB; use allgatherv")
        buffer = np.empty(sum(counts), np.uint8)
        blocks = np.split(buffer, np.cumsum(counts[:-1], dtype=np.int64))
        blocks[self.rank][:] = mine
        self.allgatherv(buffer, counts)
        return [block.tobytes() for block in blocks]

    def send(self, buffer: Any, peer: int, tag: int = 0, *, dtype: str | None = None) -> None:
        """Pass a message to another rank. Those under one tag arrive in order."""
        memory = memory_of(buffer, dtype, written=False)
        self._call("send", memory, memory.length, memory.type, integer("peer", peer), integer("tag", tag), token())

    def receive(
        self, buffer: Any, peer: int, tag: int = 0, *, timeout: float | None = None, dtype: str | None = None
    ) -> int:
        """Wait for a message, for `timeout` seconds or as long as the peer lives, and return its length in elements."""
        memory, received = memory_of(buffer, dtype), SIZE()
        route = integer("peer", peer), integer("tag", tag)
        with limited(timeout) as until:
            self._call("receive", memory, memory.length, memory.type, *route, ctypes.byref(received), until)
        return received.value

    def alloc(self, count: int, dtype: npt.DTypeLike = np.float64) -> npt.NDArray[Any]:
        """Return zeros that calls use without copying them to the plugin. Allocating is slow, so keep the array."""
        size = whole("count", count) * np.dtype(dtype).itemsize
        if not 0 <= size < 1 << 40:
            raise InvalidError(f"cannot allocate {count} elements; ask for 0 bytes to 1 TiB")
        address = _allocations.allocate(self._handle, size)
        memory = (ctypes.c_char * size).from_address(address)
        weakref.finalize(memory, release_if_ours, os.getpid(), _allocations.free, address).atexit = False
        return np.frombuffer(memoryview(memory), dtype)

    def _counts(self, counts: Sequence[int], memory: Memory) -> "ctypes.Array[ctypes.c_size_t]":
        if len(counts) != self.size or min(counts) < 0 or sum(counts) != memory.length:
            raise InvalidError(
                f"got {len(counts)} counts that add up to {sum(counts)}; "
                f"give {self.size}, none negative, that add up to the buffer's {memory.length} elements"
            )
        return (SIZE * self.size)(*counts)

    def _call(self, name: str, memory: Memory, *arguments: object) -> None:
        """Call the library with the buffer and these arguments, of which the last is the token."""
        if name in ("send", "receive"):
            self._call_library(name, memory, arguments)
        else:
            self._turns.take(self.abort, self._call_library, name, memory, arguments)

    def _call_library(self, name: str, memory: Memory, arguments: tuple[object, ...]) -> None:
        if memory.stream is None:
            _ON_HOST[name](self._handle, memory.address, *arguments)
        elif name in _ON_DEVICE:
            ordinal = device_of(memory.owner)
            if ordinal is not None:
                _device_open(self._handle, ordinal, None, arguments[-1])
            _ON_DEVICE[name](self._handle, memory.address, *arguments[:-1], memory.stream, arguments[-1])
        else:
            raise UnsupportedError(f"{name} takes host memory only; copy the array, or broadcast in a group of two")
