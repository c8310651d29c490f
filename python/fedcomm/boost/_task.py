"""Runs a request in the library. It waits in short steps, between which Python shows progress and handles Ctrl-C."""

import contextlib
import ctypes
import inspect
import json
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _agreement, _callers, _current, _pipelines
from .._comm import Comm, connect, joined
from .._errors import Error, InvalidError
from .._library import HANDLE, POINTER, SIZE, TEXT, function
from . import _privacy
from ._advice import advised
from ._columns import Column, word
from ._model import Model

_new = function("boost_new", TEXT, HANDLE, POINTER)
_add = function("boost_add", HANDLE, TEXT, POINTER, SIZE)
_start = function("boost_start", HANDLE, HANDLE, POINTER, SIZE)
_wait = function("boost_wait", HANDLE, POINTER)
_close = function("boost_close", HANDLE)

# A column's name, whether it is of the validation rows, and its values.
Columns = Iterable[tuple[str, bool, Column]]


class DataWarning(UserWarning):
    """Something may be wrong with this party's rows."""


@contextlib.contextmanager
def party() -> Iterator[Comm]:
    """Yield the open connection, or else join the job that the environment describes. With neither, work alone."""
    with contextlib.ExitStack() as stack:
        comm = _current.find() or stack.enter_context(_connect())
        yield stack.enter_context(joined(comm, {}))


def _connect() -> Comm:
    try:
        return connect()
    except InvalidError as error:
        if not str(error).startswith("no communicator is set"):
            raise
    return connect(communicator="local")


@contextlib.contextmanager
def preparing(comm: Comm, private: bool) -> Iterator[None]:
    """Wrap the checks before a job, so that the others learn of a refusal. Its text must quote no cell."""
    if private:
        with _privacy.discreet(comm):
            _privacy.check_callers()
            yield
        return
    try:
        yield
        if comm.size > 1:
            _compare_callers(comm)
    except Error as error:
        comm.abort(str(error))
        raise


def _compare_callers(comm: Comm) -> None:
    """Compare the encoders and searches around a fit. Without any, it sends nothing, so the command can take part."""
    terms = _pipelines.terms()
    candidates, _ = _callers.search_progress()
    if terms or candidates:
        _agreement.agree(comm, "train with fedcomm.boost", terms, advice=_pipelines.ADVICE)


def together(
    comm: Comm, request: dict[str, Any], model: Model | None, columns: Columns, verbose: bool | None, private: bool
) -> Any:
    """Run a job with the other parties, and return its result."""
    results = []

    def discretion() -> contextlib.AbstractContextManager[None]:
        return _privacy.discreet(comm) if private else contextlib.nullcontext()

    def run() -> None:
        with discretion(), _loaded(request, model, columns) as task, contextlib.closing(_Progress(verbose)) as progress:
            if comm.size == 1:
                progress.show(["There is no other party, so this uses only this party's rows."], "")
            try:
                with discretion():
                    _start(task, comm._handle, None, 0)
                    results.append(_follow(task, progress))
            except BaseException as error:
                comm._abort_over(error)  # before closing cancels the job, so that the others learn why
                raise

    try:
        comm._turns.take(comm.abort, run)
    except InvalidError as error:
        raise advised(error) from None
    return results[0]


def alone(request: dict[str, Any], model: Model, columns: Columns, out: npt.NDArray[np.float64]) -> Any:
    """Apply a model, with no other party."""
    with _loaded(request, model, columns) as task:
        _start(task, 0, out.ctypes.data, out.size)
        return _follow(task, _Progress(False))


@contextlib.contextmanager
def _loaded(request: dict[str, Any], model: Model | None, columns: Columns) -> Iterator[int]:
    task = HANDLE()
    _new(json.dumps(request).encode(), model.handle if model else 0, ctypes.byref(task))
    try:
        for name, valid, column in columns:
            words = None if column.distinct is None else [word(value) for value in column.distinct]
            kind = {"words": words, "categorical": column.categorical, "unusable": column.unusable}
            text = json.dumps({"name": name, "valid": valid} | kind).encode()
            _add(task, text, column.values.ctypes.data, len(column.values))
        yield task.value
    finally:
        _close(task)


def _follow(task: int, progress: "_Progress") -> Any:
    text = TEXT()
    while True:
        _wait(task, ctypes.byref(text))
        news = json.loads(text.value or b"")
        progress.show(news.get("notes", []), news.get("progress", ""))
        for warning in news.get("warnings", []):
            progress.close()
            warnings.warn(warning, DataWarning, stacklevel=_users_level())
        if "result" in news:
            return news["result"]


def _users_level() -> int:
    """Return the stacklevel, for this function's caller, of the first frame outside the package."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("fedcomm."):
        frame, level = frame.f_back, level + 1
    return level


class _Progress:
    """Prints notes, and rewrites one line of progress."""

    def __init__(self, verbose: bool | None) -> None:
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self._out = sys.stdout if in_notebook else sys.stderr  # a notebook shows stderr as if it were an error
        self._rewrites = in_notebook or (self._out is not None and self._out.isatty())
        self._shown = self._rewrites and not _callers.in_search() if verbose is None else verbose
        self._width = 0

    def show(self, notes: list[str], line: str) -> None:
        if not self._shown:
            return
        for note in notes:
            self.close()
            print(note, file=self._out, flush=True)
        if line and self._rewrites:
            print(f"\r{line:{self._width}}", end="", file=self._out, flush=True)
            self._width = len(line)
        elif line:
            print(line, file=self._out, flush=True)

    def close(self) -> None:
        if self._width:
            print(file=self._out, flush=True)
        self._width = 0
