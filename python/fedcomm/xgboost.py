"""Trains with unmodified XGBoost, 2.1 or later, through any communicator."""

import contextlib
import ctypes
import gc
import json
import os
import warnings
from collections.abc import Iterator
from typing import Any, Literal

import xgboost.collective
from xgboost.core import XGBoostError

from ._comm import Comm, joined
from ._errors import InvalidError, TimedOutError
from ._library import HANDLE, INT, POINTER, TEXT, function, token

__all__ = ["CommunicatorContext"]

_start = function("xgboost_start", HANDLE, TEXT, POINTER, POINTER, HANDLE)
_fail = function("xgboost_fail", HANDLE, TEXT, INT)
_close = function("xgboost_close", HANDLE)

# XGBoost would take these from variables left over from its own federation, and wait for the bridge to speak TLS.
_NO_TLS = dict.fromkeys(("federated_server_cert_path", "federated_client_key_path", "federated_client_cert_path"), "")


@contextlib.contextmanager
def CommunicatorContext(
    *,
    comm: Comm | None = None,
    allow_peer_visible: bool = False,
    route: Literal["federated", "rabit"] | None = None,
    **settings: object,
) -> Iterator[Comm]:
    """Use in place of xgboost.collective.CommunicatorContext. Build the DMatrix and train inside it, on this thread.

    It joins the job that the settings describe, as `fedcomm.connect` does, unless it is given a `comm`.
    It takes the federated route, whose histograms can be masked, if every rank's XGBoost has that, and else the rabit
    route, on which ring neighbours see partial sums. Under secure aggregation, every party must consent to the latter.
    """
    if route not in (None, "federated", "rabit"):
        raise InvalidError(f'there is no route {route!r}; give "federated" or "rabit", or leave it out')
    if xgboost.collective.is_distributed():
        raise InvalidError("XGBoost's communicator is already running on this thread; use one context at a time")
    built = ["federated", "rabit"] if xgboost.build_info().get("USE_FEDERATED") else ["rabit"]
    options = {
        "Version": xgboost.__version__,
        "Routes": [r for r in built if route in (None, r)] or ["none"],
        "AllowPeerVisible": allow_peer_visible is True,
    }
    with joined(comm, settings) as world:
        if world.size == 1:
            yield world
            return
        if any(issubclass(type(found), xgboost.QuantileDMatrix) for found in gc.get_objects()):
            warnings.warn(
                "a QuantileDMatrix exists already; if it was built outside a CommunicatorContext, its bins are this "
                "rank's alone and training on it gives a wrong model, so build it inside",
                stacklevel=3,
            )
        bridge, arguments = HANDLE(), TEXT()
        _start(world._handle, json.dumps(options).encode(), ctypes.byref(bridge), ctypes.byref(arguments), token())
        try:
            with _worker(bridge, json.loads(arguments.value or b"")):
                yield world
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
