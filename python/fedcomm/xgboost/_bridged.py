"""The federated and rabit routes, on which XGBoost's own communicator talks to a bridge in this process."""

import contextlib
import ctypes
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import xgboost.collective
from xgboost.core import XGBoostError

from .._comm import Comm
from .._errors import Error, TimedOutError
from .._library import HANDLE, INT, POINTER, TEXT, function, token
from ._route import Phase, Route

T = TypeVar("T")

_start = function("xgboost_start", HANDLE, TEXT, POINTER, POINTER, HANDLE)
_fail = function("xgboost_fail", HANDLE, TEXT, INT)
_close = function("xgboost_close", HANDLE)

# XGBoost would take these from variables left over from its own federation, and wait for the bridge to speak TLS.
_NO_TLS = dict.fromkeys(("federated_server_cert_path", "federated_client_key_path", "federated_client_cert_path"), "")


class Bridged(Route):
    """XGBoost makes and merges its own sketches, and takes part in the job throughout the context."""

    sums_only = False

    def __init__(self, comm: Comm, helper: ThreadPoolExecutor) -> None:
        self._comm, self._helper = comm, helper

    def alone(self, work: Callable[[], T]) -> T:
        return self._helper.submit(work).result()  # XGBoost's communicator belongs to one thread

    def together(self, phase: Phase, work: Callable[[], T]) -> T:
        if phase is Phase.TRAINING:
            # A rank that has stopped early is comparing models, and would never hear XGBoost's call.
            self._comm.barrier()
        return work()


@contextlib.contextmanager
def bridged(comm: Comm, options: dict[str, Any]) -> Iterator[Bridged]:
    bridge, arguments = HANDLE(), TEXT()
    _start(comm._handle, json.dumps(options).encode(), ctypes.byref(bridge), ctypes.byref(arguments), token())
    try:
        with _worker(bridge, json.loads(arguments.value or b"")), ThreadPoolExecutor(1) as helper:
            yield Bridged(comm, helper)
    except BaseException:
        with contextlib.suppress(Exception):  # it would repeat the failure
            _close(bridge)
        raise
    _close(bridge)


@contextlib.contextmanager
def _worker(bridge: HANDLE, arguments: dict[str, Any]) -> Iterator[None]:
    try:
        with _no_proxy():
            # The constructor adds the path of the NCCL that pip installed.
            xgboost.collective.init(**xgboost.collective.CommunicatorContext(**arguments | _NO_TLS).args)
        yield
    except BaseException as error:
        try:
            _explain(bridge, error)
        finally:
            with contextlib.suppress(XGBoostError):
                xgboost.collective.finalize()
        raise
    try:
        xgboost.collective.finalize()
    except XGBoostError as error:
        _explain(bridge, error)
        raise


def _explain(bridge: HANDLE, error: BaseException) -> None:
    """Abort the job, and raise the real cause if XGBoost only knows that a connection broke."""
    if isinstance(error, SystemExit) and not error.code:
        return
    if isinstance(error, Error):  # the others raise it too, and an abort could overtake it
        return
    # XGBoost's messages name the source file that they come from.
    in_call = isinstance(error, XGBoostError) and any(word in str(error) for word in ("collective", "federated"))
    try:
        _fail(bridge, f"it raised {type(error).__name__}; see its own output".encode(), in_call)
    except Exception as cause:
        if in_call:
            raise cause from None
    if in_call and "Poll timeout" in str(error):
        raise TimedOutError(
            "XGBoost timed out waiting for the other ranks, and the rabit route cannot tell for which; "
            "see their logs, or raise COMMUNICATOR_TIMEOUT if one is only slow"
        ) from None


@contextlib.contextmanager
def _no_proxy() -> Iterator[None]:
    """Keep XGBoost's gRPC from sending its calls to this machine, unmasked, through the site's proxy."""
    before = os.environ.get("no_grpc_proxy")
    os.environ["no_grpc_proxy"] = "127.0.0.1," + (os.environ.get("no_proxy", "") if before is None else before)
    try:
        yield
    finally:
        if before is None:
            del os.environ["no_grpc_proxy"]
        else:
            os.environ["no_grpc_proxy"] = before
