"""Which session serves the calling thread. XGBoost's communicator belongs to a thread, and so does a session."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._session import Session


class _Thread(threading.local):
    session: "Session | None" = None
    unwrapped = False  # this package itself is calling XGBoost


this = _Thread()


@contextlib.contextmanager
def unwrapped() -> Iterator[None]:
    """Let this thread call XGBoost as if no context were open."""
    before, this.unwrapped = this.unwrapped, True
    try:
        yield
    finally:
        this.unwrapped = before
