"""Which communicator serves the calling thread, so that estimators need not hold one and can be cloned."""

import contextlib
import multiprocessing
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._errors import UnsupportedError

if TYPE_CHECKING:
    from ._comm import Comm

# Set while a block is open, for the worker processes that start meanwhile.
_MARK = "FEDCOMM_CONNECTED"

_blocks: list[tuple[threading.Thread, "Comm"]] = []  # the innermost is last
_lock = threading.Lock()


def enter(comm: "Comm") -> None:
    with _lock:
        _blocks.append((threading.current_thread(), comm))
        os.environ.setdefault(_MARK, "1")


def leave(comm: "Comm") -> None:
    with _lock:
        places = [place for place, (_, held) in enumerate(_blocks) if held is comm]
        if places:
            del _blocks[places[-1]]
        if not _blocks:
            os.environ.pop(_MARK, None)


@contextlib.contextmanager
def using(comm: "Comm") -> Iterator[None]:
    enter(comm)
    try:
        yield
    finally:
        leave(comm)


def find() -> "Comm | None":
    """Return the communicator of this thread's innermost block, or None if the caller may join a job itself."""
    blocks = list(_blocks)
    for thread, comm in reversed(blocks):
        if thread is threading.current_thread():
            return comm
    if blocks:
        raise worker_error("thread")
    if _is_worker_process():
        raise worker_error("process")
    return None


def _is_worker_process() -> bool:
    # joblib keeps its workers, so they may be older than the mark.
    if multiprocessing.current_process().name.startswith("LokyProcess"):
        return True
    return multiprocessing.parent_process() is not None and _MARK in os.environ


def worker_error(kind: str) -> UnsupportedError:
    return UnsupportedError(
        f"a worker {kind} cannot use this rank's connection, and would see only this rank's rows; "
        "set n_jobs=1 in the search or cross-validation, and fit on the thread that connected"
    )
