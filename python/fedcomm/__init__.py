"""Collective operations over whichever communicator the settings choose, and XGBoost and LightGBM on top of them.

with fedcomm.connect() as comm:
    comm.allreduce(array, "sum")
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._comm import Comm, connect
from ._engine import Engine, Handle
from ._errors import (
    AbortedError,
    CancelledError,
    ClosedError,
    Error,
    ForkedError,
    InvalidError,
    MismatchError,
    PeerLeftError,
    PeerLostError,
    PluginDiedError,
    SumOverflowError,
    TamperedError,
    TimedOutError,
    UnsupportedError,
)
from ._submit import RefusedError, offers, submit, submit_program

__all__ = [
    "AbortedError",
    "CancelledError",
    "ClosedError",
    "Comm",
    "Engine",
    "Error",
    "ForkedError",
    "Handle",
    "InvalidError",
    "MismatchError",
    "PeerLeftError",
    "PeerLostError",
    "PluginDiedError",
    "RefusedError",
    "SumOverflowError",
    "TamperedError",
    "TimedOutError",
    "UnsupportedError",
    "connect",
    "offers",
    "submit",
    "submit_program",
]

if TYPE_CHECKING:
    from . import boost as boost
    from . import dask as dask
    from . import lightgbm as lightgbm
    from . import sklearn as sklearn
    from . import xgboost as xgboost

# These import large packages that need not be installed, so each waits for its first use.
_OPTIONAL = ("boost", "dask", "lightgbm", "sklearn", "xgboost")


def __getattr__(name: str) -> ModuleType:
    if name in _OPTIONAL:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
