"""Proves the direct route on this build of XGBoost, with made-up rows, before any real data moves."""

import contextlib
import ctypes
import functools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xgboost
from xgboost.core import _LIB

from .._comm import Comm
from .._errors import AbortedError, Error, PeerLeftError
from .._library import HANDLE, POINTER, function
from . import _wrappers
from ._direct import direct
from ._session import Session
from ._threads import unwrapped

_learn = function("xgboost_learn", POINTER)
_pair = function("xgboost_pair", POINTER)

_BINS = 16
_PARAMS = {"objective": "binary:logistic", "max_depth": 3, "max_bin": _BINS, "nthread": 1, "verbosity": 0}
_ROWS, _FIRST_SITE_ROWS = 120, 40
_TOLERANCE = 1e-5
_LONGEST_FAILURE = 300  # it goes to the other ranks, in a message of fixed length

_one_at_a_time = threading.Lock()


def failure() -> str:
    """Return why this process cannot take the direct route, or "" if it can."""
    with _one_at_a_time:
        return _failure()


@functools.cache
def _failure() -> str:
    # XGBoost keeps its communicator, its settings and its random numbers by thread, so the caller's are left alone.
    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(_learn, _LIB._handle).result()
            _compare_with_pooled(pool)
        except Exception as error:  # noqa: BLE001 (whatever broke, the route is not proven)
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            return re.sub(r"[^\w .,:;/()='-]", "?", reason, flags=re.ASCII)[:_LONGEST_FAILURE]
    return ""


def _compare_with_pooled(pool: ThreadPoolExecutor) -> None:
    """Have two threads train on unlike sites, by the same code as real ranks."""
    random = np.random.default_rng(0)
    x = random.normal(size=(_ROWS, 3)).astype(np.float32)
    y = (x[:, 0] + x[:, 1] + random.normal(size=_ROWS) > 0.3).astype(np.float32)
    sites = np.split(np.argsort(x[:, 0]), [_FIRST_SITE_ROWS])

    def at_site(comm: Comm, rows: Any) -> tuple[xgboost.QuantileDMatrix, list[float]]:
        with comm, direct(comm) as route, _wrappers.serving(Session(comm, route)):
            matrix = xgboost.QuantileDMatrix(x[rows], y[rows], max_bin=_BINS, nthread=1)
            return matrix, _train(matrix, x)

    def pooled(bins: xgboost.QuantileDMatrix) -> list[float]:
        with unwrapped():
            return _train(xgboost.QuantileDMatrix(x, y, max_bin=_BINS, nthread=1, ref=bins), x)

    handles = (HANDLE * 2)()
    _pair(ctypes.byref(handles))
    running = [pool.submit(at_site, Comm(handle, None), rows) for handle, rows in zip(handles, sites, strict=True)]
    for site in running:
        with contextlib.suppress(AbortedError, PeerLeftError):  # then the other site has the cause
            site.result()
    results = [site.result() for site in running]
    expected = pool.submit(pooled, results[0][0]).result()
    if not all(np.allclose(got, expected, rtol=0, atol=_TOLERANCE) for _, got in results):
        raise Error("two sites did not get the model and the loss of their pooled rows")


def _train(matrix: xgboost.DMatrix, x: Any) -> list[float]:
    history: dict[str, Any] = {}
    booster = xgboost.train(_PARAMS, matrix, 2, evals=[(matrix, "train")], evals_result=history, verbose_eval=False)
    return [*booster.inplace_predict(x), *history["train"]["logloss"]]
