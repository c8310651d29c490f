"""Named operations that run in the background."""

import ctypes
import json
import os
import weakref
from typing import Any, Self

from ._buffers import Memory, host_memory, operator_number
from ._comm import Comm, release_if_ours
from ._errors import InvalidError
from ._library import HANDLE, INT, POINTER, SIZE, TEXT, function, integer, limited, token

_new = function("engine_new", HANDLE, POINTER, POINTER, HANDLE)
_close = function("engine_close", HANDLE)
_stats = function("engine_stats", HANDLE, POINTER)
_allreduce = function("allreduce_async", HANDLE, TEXT, POINTER, SIZE, INT, INT, POINTER)
_broadcast = function("broadcast_async", HANDLE, TEXT, POINTER, SIZE, INT, INT, POINTER)
_allgather = function("allgather_async", HANDLE, TEXT, POINTER, SIZE, INT, POINTER)
_join = function("join_async", HANDLE, POINTER)
_wait = function("wait", HANDLE, HANDLE)
_poll = function("poll", HANDLE, POINTER)
_free = function("release", HANDLE)

_OFF = -1


class _Options(ctypes.Structure):
    _fields_ = (
        ("fusion_threshold", ctypes.c_int64),
        ("cycle_time", ctypes.c_double),
        ("cache_size", ctypes.c_int64),
        ("negotiation", HANDLE),
    )


class _Operation:
    """The library's handle, and the buffer that must outlive the operation."""

    def __init__(self, owner: object) -> None:
        self.number, self.owner = HANDLE(), owner
        weakref.finalize(self, _forget, os.getpid(), self.number).atexit = False

    def done(self) -> bool:
        done = INT()
        if self.number.value:  # else another thread is still starting it
            _poll(self.number, ctypes.byref(done))
        return bool(done.value)


def _forget(pid: int, number: ctypes.c_uint64) -> None:
    if number.value:
        release_if_ours(pid, _free, number.value)


def _end(pid: int, handle: int, busy: set[_Operation]) -> None:
    release_if_ours(pid, _close, handle)
    busy.clear()


class Handle:
    """An operation that was started. Leave its buffer alone until it is done."""

    def __init__(self, engine: "Engine", operation: _Operation) -> None:
        self._engine, self._operation = engine, operation

    def done(self) -> bool:
        """Return whether the operation has completed or failed."""
        return self._operation.done()

    def wait(self, timeout: float | None = None) -> None:
        """Return once the operation has completed, or raise its error.

        After Ctrl-C, or TimedOutError from `timeout` seconds, the operation goes on and can be waited for again.
        """
        with limited(timeout) as until:
            _wait(self._operation.number, until)
        self._engine._busy.discard(self._operation)


class Engine:
    """Runs named collectives in the background, and fuses small ones. Every rank of comm makes one, with equal options.

    Any thread may start operations, in any order, and each runs once all ranks have started its name. The threshold
    is in bytes and the cycle time in seconds. None tunes them, and 0 turns off fusion, the wait or the cache.
    """

    def __init__(
        self,
        comm: Comm,
        *,
        fusion_threshold: int | None = None,
        cycle_time: float | None = None,
        cache_size: int = 1024,
        negotiation: Comm | None = None,
    ) -> None:
        if cycle_time is not None and not 0 <= cycle_time <= 60:
            raise InvalidError(f"cycle_time is {cycle_time}; give from 0 to 60 seconds, or None to tune it")
        options = _Options(
            0 if fusion_threshold is None else integer("fusion_threshold", fusion_threshold) or _OFF,
            0 if cycle_time is None else cycle_time or _OFF,
            integer("cache_size", cache_size) or _OFF,
            negotiation._handle if negotiation else 0,
        )
        handle = HANDLE()
        _new(comm._handle, ctypes.byref(options), ctypes.byref(handle), token())
        self._handle, self._comms = handle.value, (comm, negotiation)  # collecting those would close them
        self._busy: set[_Operation] = set()  # not yet known to be done, whether or not the caller kept the Handle
        self._sweep_at = 64
        self._close = weakref.finalize(self, _end, os.getpid(), self._handle, self._busy)

    def __reduce__(self) -> str:
        raise TypeError("an Engine belongs to one process, and cannot be copied; make one in each")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._comms[0]._abort_over(error)  # or the others would hear only that this rank had closed its engine
        finally:
            self.close()

    def close(self) -> None:
        """End the engine on every rank. What all ranks have started still runs, and the other handles fail."""
        self._close()

    def allreduce(self, name: str, buffer: Any, op: str = "sum", *, dtype: str | None = None) -> Handle:
        """Start `Comm.allreduce` under a name, which is free again once the operation is done."""
        return self._start(_allreduce, name, host_memory(buffer, dtype), operator_number(op))

    def broadcast(self, name: str, buffer: Any, root: int = 0, *, dtype: str | None = None) -> Handle:
        """Start `Comm.broadcast` under a name."""
        memory = host_memory(buffer, dtype, written=root != self._comms[0].rank)
        return self._start(_broadcast, name, memory, integer("root", root))

    def allgather(self, name: str, buffer: Any, *, dtype: str | None = None) -> Handle:
        """Start `Comm.allgather` under a name."""
        return self._start(_allgather, name, host_memory(buffer, dtype))

    def join(self) -> Handle:
        """Say that this rank has run out of data. It adds zeros to the others' sums until all have joined."""
        operation = _Operation(None)
        _join(self._handle, ctypes.byref(operation.number))
        return Handle(self, operation)

    def stats(self) -> dict[str, float]:
        """Return the counts of cycles, cached_cycles, operations and calls, and the tuner's values."""
        text = TEXT()
        _stats(self._handle, ctypes.byref(text))
        return dict(json.loads(text.value or b""))

    def _start(self, start: Any, name: str, memory: Memory, *arguments: int) -> Handle:
        if not isinstance(name, str) or "\0" in name:
            raise InvalidError(f"{name!r} cannot name an operation; give a str without a NUL, and then the buffer")
        if len(self._busy) >= self._sweep_at:
            self._busy.difference_update([operation for operation in self._busy.copy() if operation.done()])
            self._sweep_at = 2 * len(self._busy) + 64
        operation = _Operation(memory.owner)
        self._busy.add(operation)  # first, because Ctrl-C may come at any moment
        try:
            head = self._handle, name.encode(), memory.address, memory.length, memory.type
            start(*head, *arguments, ctypes.byref(operation.number))
        finally:
            if not operation.number.value:
                self._busy.discard(operation)
        return Handle(self, operation)
