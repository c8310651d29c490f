"""The direct route: the library takes XGBoost's collective calls inside this process, and sends only sums."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import TypeVar

import xgboost

from .._comm import Comm
from .._errors import CancelledError, Error
from .._library import HANDLE, INT, POINTER, SIZE, TEXT, function, token
from ._route import Layout, Phase, Route
from ._threads import unwrapped

T = TypeVar("T")

_rules_new = function("xgboost_rules_new", HANDLE, TEXT, POINTER)
_rules_close = function("xgboost_rules_close", HANDLE)
_train = function("xgboost_train", HANDLE, SIZE, SIZE)
_enter = function("xgboost_enter", HANDLE, INT, HANDLE)
_leave = function("xgboost_leave", HANDLE)


class Direct(Route):
    """XGBoost is hooked only during `together`, so one rank may build, predict or save without the others."""

    sums_only = True

    def __init__(self, rules: HANDLE) -> None:
        self._rules = rules
        self._layout: Layout | None = None

    def train_on(self, layout: Layout) -> None:
        if layout is not self._layout:  # each run has its own
            _train(self._rules, layout.bins, layout.first_bins)
            self._layout = layout

    def alone(self, work: Callable[[], T]) -> T:
        with unwrapped():
            return work()

    def together(self, phase: Phase, work: Callable[[], T]) -> T:
        try:
            _enter(self._rules, phase, token())
            return work()
        finally:
            # This raises the failure of which XGBoost kept only the text. Ctrl-C is on its way up already.
            with contextlib.suppress(CancelledError):
                _leave(self._rules)


@contextlib.contextmanager
def direct(comm: Comm) -> Iterator[Direct]:
    rules = HANDLE()
    _rules_new(comm._handle, xgboost.__version__.encode(), ctypes.byref(rules))
    try:
        yield Direct(rules)
    finally:
        with contextlib.suppress(Error):  # in case Ctrl-C came between the last call and its _leave
            _leave(rules)
        _rules_close(rules)
