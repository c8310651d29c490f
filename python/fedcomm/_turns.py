"""Keeps threads that share a communicator from mixing their collectives."""

import threading
import time
from collections.abc import Callable

from ._errors import InvalidError

_CLASH = "two threads made collective calls on one Comm at once; give each thread its own, from Comm.group"

# Ranks could pair one thread's call with another's, and return the sum before either sees a second thread.
# So a thread's first call holds the turn this long before it sends anything.
_FIRST_CALL_SECONDS = 0.05


class Turns:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread = threading.local()
        self._thread.known = True
        self._clashed = False

    def take(self, abort: Callable[[str], None], call: Callable[..., None], *arguments: object) -> None:
        """Make a collective call, unless another thread is making one. That ends the job."""
        free = self._lock.acquire(blocking=False)
        if not free:
            self._clashed = True
            abort(_CLASH)
            raise InvalidError(_CLASH)
        try:
            if not hasattr(self._thread, "known"):
                self._thread.known = True
                time.sleep(_FIRST_CALL_SECONDS)
            if not self._clashed:
                call(*arguments)
        finally:
            self._lock.release()
            if self._clashed:
                raise InvalidError(_CLASH)
