"""Points LightGBM's network at the callbacks in our library."""

import contextlib
import ctypes
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from lightgbm.basic import _LIB, LightGBMError, _safe_call  # type: ignore[attr-defined]

from .._comm import Comm
from .._errors import Error, UnsupportedError
from .._library import HANDLE, POINTER, SIZE, TEXT, function, token
from .._scores import Floats

_attach = function("lightgbm_attach", HANDLE, TEXT, POINTER, POINTER, POINTER, HANDLE)
_set_leaves = function("lightgbm_set_leaves", POINTER, SIZE)
_calls = function("lightgbm_calls", POINTER)
_detach = function("lightgbm_detach")

# std::__throw_runtime_error(const char *), in libstdc++ and in libc++.
_THROWERS = ("_ZSt21__throw_runtime_errorPKc", "_ZNSt3__121__throw_runtime_errorEPKc")


def _thrower() -> Any:
    """Find how LightGBM's own C++ library throws. A failed callback that returned would have it go on with garbage."""
    for name in _THROWERS:
        with contextlib.suppress(AttributeError):
            return _LIB[name]
    raise UnsupportedError("this build of LightGBM hides its C++ library; install the one from PyPI or conda-forge")


def _count() -> int:
    calls = ctypes.c_uint64()
    _calls(ctypes.byref(calls))
    return calls.value


def set_leaves(values: Floats) -> None:
    """Give the values of the next tree's leaves. None means zeros."""
    values = np.ascontiguousarray(values, np.float64)
    _set_leaves(values.ctypes.data, len(values))


@contextlib.contextmanager
def attached(comm: Comm, plan: dict[str, Any]) -> Iterator[Callable[[Any], None]]:
    """Attach this thread. Yields a training callback that catches LightGBM training alone, which it does silently."""
    counted, grown = _count(), 0

    def check_round(env: Any) -> None:
        nonlocal counted, grown
        # Where nothing can be split, a round adds no tree and makes no call.
        alone = counted == _count() and env.model.current_iteration() > grown
        counted, grown = _count(), env.model.current_iteration()
        if alone:
            raise Error(
                "LightGBM made a round without the other ranks; check that some feature can be split, "
                "and that no callback changes tree_learner"
            )

    thrower = _thrower()
    text = json.dumps(plan | {"ReversedTuples": thrower.__name__ == _THROWERS[0]}).encode()
    reduce_scatter, allgather = POINTER(), POINTER()
    _attach(comm._handle, text, thrower, ctypes.byref(reduce_scatter), ctypes.byref(allgather), token())
    try:
        _safe_call(_LIB.LGBM_NetworkInitWithFunctions(comm.size, comm.rank, reduce_scatter, allgather))
        yield check_round
    except LightGBMError:
        try:
            _detach()
        except Error as failure:
            raise failure from None  # LightGBM's exception has only its text
        raise
    finally:
        _LIB.LGBM_NetworkFree()
        with contextlib.suppress(Error):  # detached already, or a failure that is on its way up
            _detach()
