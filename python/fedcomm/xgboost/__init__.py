"""Trains with unmodified XGBoost, 2.1 or later, through any communicator."""

import contextlib
import ctypes
import json
from collections.abc import Iterator
from typing import Any, Literal

import xgboost

from .. import _current
from .._comm import Comm, joined
from .._errors import InvalidError
from .._library import HANDLE, POINTER, TEXT, function, token
from . import _calibration, _workers, _wrappers
from ._bridged import bridged
from ._direct import direct
from ._session import Session

__all__ = ["CommunicatorContext"]

_choose = function("xgboost_route", HANDLE, TEXT, POINTER, HANDLE)

_ROUTES = ("direct", "federated", "rabit")


@contextlib.contextmanager
def CommunicatorContext(
    *,
    comm: Comm | None = None,
    allow_peer_visible: bool = False,
    route: Literal["direct", "federated", "rabit"] | None = None,
    **settings: object,
) -> Iterator[Comm]:
    """Use in place of xgboost.collective.CommunicatorContext. Train inside it, on this thread.

    It joins the job that the settings describe, as `fedcomm.connect` does, unless it is given a `comm`, or has no
    settings and lies in a `with fedcomm.connect()` block.
    It takes the direct route, on which only sums leave a rank. The federated and rabit routes show real feature values
    to the other ranks, so in a federation they need `allow_peer_visible` at every party.
    """
    if route is not None and route not in _ROUTES:
        raise InvalidError(f'there is no route {route!r}; give "direct", "federated" or "rabit", or leave it out')
    if xgboost.collective.is_distributed():
        raise InvalidError("XGBoost's communicator is already running on this thread; use one context at a time")
    with joined(comm, settings) as world:
        if world.size == 1:
            yield world
            return
        options = _offer(route) | {"AllowPeerVisible": allow_peer_visible is True}
        chosen = _choose_route(world, options)
        with world.group("xgboost session", range(world.size)) as group:
            opened = direct(group) if chosen == "direct" else bridged(group, options | {"Routes": [chosen]})
            with opened as taken, _current.using(group), _workers.guarded(), _wrappers.serving(Session(group, taken)):
                yield world


def _offer(asked: str | None) -> dict[str, Any]:
    """Return what this rank tells the others of its XGBoost."""
    routes = [route for route in _ROUTES if asked in (None, route)]
    if "federated" in routes and not xgboost.build_info().get("USE_FEDERATED"):
        routes.remove("federated")
    failure = _calibration.failure() if "direct" in routes else ""
    if failure:
        routes.remove("direct")
    return {"Version": xgboost.__version__, "Routes": routes or ["none"], "CalibrationFailure": failure}


def _choose_route(world: Comm, options: dict[str, Any]) -> str:
    chosen = TEXT()
    _choose(world._handle, json.dumps(options).encode(), ctypes.byref(chosen), token())
    return str(json.loads(chosen.value or b""))
