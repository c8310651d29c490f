"""Keeps the worker processes that start inside a context from training, which they would do on one rank's rows."""

import contextlib
import functools
import multiprocessing
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

import xgboost

from .._current import worker_error
from ._threads import this

_RETIRE_SECONDS = 2


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    _retire_joblibs_workers()
    # Each new process gets a pickled copy of these settings, even if its task imports nothing of fedcomm.
    inherited = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    with tempfile.TemporaryDirectory(prefix="fedcomm-context-") as mark:
        inherited[mark] = _Guard(mark)
        try:
            yield
        finally:
            del inherited[mark]


def _retire_joblibs_workers() -> None:
    """joblib would use its idle workers again, which have no guard. Busy ones still finish their tasks."""
    if any(child.name.startswith("LokyProcess") for child in multiprocessing.active_children()):
        from joblib.externals.loky import get_reusable_executor

        # With wait=False, joblib could no longer replace a worker, and queued tasks would hang.
        retiring = threading.Thread(target=get_reusable_executor(reuse=True).shutdown, daemon=True)
        retiring.start()
        retiring.join(_RETIRE_SECONDS)


class _Guard:
    """Unpickling one makes XGBoost refuse to train alone while a folder exists. A worker may outlive the context."""

    def __init__(self, mark: str) -> None:
        self._mark = mark

    def __setstate__(self, state: dict[str, str]) -> None:
        vars(self).update(state)
        for name in "update", "boost":
            setattr(xgboost.Booster, name, self._refusing(getattr(xgboost.Booster, name)))

    def _refusing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def train(*arguments: Any, **keywords: Any) -> Any:
            in_own_context = this.session is not None or this.unwrapped
            if not in_own_context and os.path.exists(self._mark):
                raise worker_error("process")
            return original(*arguments, **keywords)

        return train
