"""Wraps a few of XGBoost's functions while a context is open, so that `from xgboost import train` is covered too."""

import contextlib
import functools
import inspect
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import xgboost
from xgboost.callback import CallbackContainer
from xgboost.core import _LIB

from .._callers import in_search
from .._current import worker_error
from .._errors import Error, UnsupportedError
from . import _classes, _matrices
from ._route import Phase
from ._session import Session
from ._threads import this

Function = Callable[..., Any]

_TRAIN = inspect.unwrap(xgboost.training.train).__code__

_OTHER_THREAD = (
    "XGBoost trained on another thread than the one that entered CommunicatorContext, where it would see only "
    "this rank's rows; train on that thread, with n_jobs=1 in a search, or after the context has ended"
)

# Each wrapper takes the session and the original, and then the original's arguments.
_wrappers: list[tuple[Any, str, Function]] = []
_sessions: list[Session] = []
_originals = contextlib.ExitStack()
_lock = threading.Lock()  # guards the last two


@contextlib.contextmanager
def serving(session: Session) -> Iterator[None]:
    """Send this thread's training through a session. The last session to end leaves XGBoost as it was."""
    try:
        with _lock:
            _sessions.append(session)
            if len(_sessions) == 1:
                _install()
        this.session = session
        yield
        session.close()
    except pickle.PicklingError:
        session.raise_failure()  # joblib has hidden it
        raise
    finally:
        this.session = None
        with _lock:
            _sessions.remove(session)
            if not _sessions:
                _originals.close()


def _install() -> None:
    for owner, name, wrapper in _wrappers:
        original = getattr(owner, name)
        if isinstance(owner, type) and name not in vars(owner):
            _originals.callback(delattr, owner, name)
        else:
            _originals.callback(setattr, owner, name, original)
        setattr(owner, name, _dispatcher(original, wrapper))


def _dispatcher(original: Function, wrapper: Function) -> Function:
    @functools.wraps(original)
    def dispatch(*arguments: Any, **keywords: Any) -> Any:
        if this.unwrapped:
            return original(*arguments, **keywords)
        if this.session is not None:
            return wrapper(this.session, original, *arguments, **keywords)
        if wrapper in (_update, _boost):
            _end_all_sessions(UnsupportedError(_OTHER_THREAD))
        if wrapper is _pickled and not arguments[0].__sklearn_is_fitted__():
            _end_all_sessions(worker_error("process"))
        return original(*arguments, **keywords)

    return dispatch


def _end_all_sessions(error: Error) -> None:
    with _lock:
        for session in _sessions:
            session.fail(error)
    raise error


def _wraps(owner: Any, *names: str) -> Callable[[Function], Function]:
    """Register a wrapper for those of the names that this release has."""

    def register(wrapper: Function) -> Function:
        _wrappers.extend((owner, name, wrapper) for name in names if owner is not None and hasattr(owner, name))
        return wrapper

    return register


def _by_name(method: Function, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return a method's arguments after self. XGBoost still takes keyword-only ones by position."""
    names = list(inspect.signature(method).parameters)[1:]
    return dict(zip(names, arguments, strict=False)) | keywords


@_wraps(xgboost.DMatrix, "__init__")
def _plain_matrix(session: Session, original: Function, matrix: Any, *arguments: Any, **keywords: Any) -> None:
    given = _by_name(original, arguments, keywords)
    _matrices.build_plain(session.comm, session.route, matrix, original, given)


@_wraps(xgboost.QuantileDMatrix, "__init__")
@_wraps(getattr(xgboost, "ExtMemQuantileDMatrix", None), "__init__")
def _binned_matrix(session: Session, original: Function, matrix: Any, *arguments: Any, **keywords: Any) -> None:
    given = _by_name(original, arguments, keywords)
    _matrices.build_binned(session.comm, session.route, matrix, original, given)


@_wraps(xgboost.Booster, "__init__")
def _new_booster(session: Session, original: Function, *arguments: Any, **keywords: Any) -> None:
    # The function train cannot be wrapped where a script has imported it by name, so its arguments are read here.
    caller = sys._getframe(2)
    if caller.f_code is _TRAIN:
        session.plan(dict(caller.f_locals))
    original(*arguments, **keywords)


@_wraps(xgboost.Booster, "update")
def _update(session: Session, original: Function, booster: Any, dtrain: Any, iteration: int, fobj: Any = None) -> None:
    with session.round(booster, dtrain, custom_objective=fobj is not None) as training:
        if fobj is not None and dtrain.num_row() == 0:
            dtrain, fobj = training.agreed, training.objective_without_rows
        original(booster, dtrain, iteration, fobj)


@_wraps(xgboost.Booster, "boost")
def _boost(session: Session, original: Function, booster: Any, dtrain: Any, *arguments: Any, **keywords: Any) -> None:
    with session.round(booster, dtrain, custom_objective=True) as training:
        given = _by_name(original, (dtrain, *arguments), keywords)
        if dtrain.num_row() == 0:
            given["dtrain"] = training.agreed
            if given.get("fobj") is None:
                given["grad"], given["hess"] = training.objective_without_rows()
            else:
                given["fobj"] = training.objective_without_rows
        original(booster, **given)


@_wraps(_LIB, "XGBoosterUpdateOneIter", "XGBoosterTrainOneIter", "XGBoosterTrainOneIterWithSplitGrad")
def _grow_trees(session: Session, original: Function, *arguments: Any) -> Any:
    return session.grow_trees(original, arguments)


@_wraps(xgboost.Booster, "eval_set")
def _eval_set(
    session: Session,
    original: Function,
    booster: Any,
    evals: Any,
    iteration: int = 0,
    feval: Any = None,
    output_margin: bool = True,
) -> Any:
    def built_in(matrix: xgboost.DMatrix, name: str) -> Any:
        phase = Phase.EVALUATING if matrix.num_row() else Phase.EVALUATING_NO_ROWS
        return session.route.together(phase, lambda: original(booster, [(matrix, name)], iteration))

    evals = [(matrix, name) for matrix, name in evals]
    if not evals or not all(isinstance(matrix, xgboost.DMatrix) for matrix, _ in evals):  # XGBoost refuses the latter
        return original(booster, evals, iteration)
    entries = session.evaluation(booster, evals, feval).run(built_in, feval, output_margin)
    return "\t".join([f"[{iteration}]", *entries])


@_wraps(xgboost.callback, "_allreduce_metric")
def _mean_of_ranks(session: Session, original: Function, score: float) -> float:
    return score  # it is that of the pooled rows already


@_wraps(CallbackContainer, "before_training")
def _before_training(session: Session, original: Function, callbacks: Any, model: Any) -> Any:
    if callbacks.is_cv:
        session.refuse("xgboost.cv does not train across ranks; make the folds yourself, and call train on each")
    return original(callbacks, model)


@_wraps(CallbackContainer, "after_training")
def _after_training(session: Session, original: Function, callbacks: Any, model: Any) -> Any:
    kept = original(callbacks, model)
    session.finish(model, kept)
    return kept


@_wraps(xgboost.XGBClassifier, "fit")
def _fit_classifier(session: Session, original: Function, model: Any, *arguments: Any, **keywords: Any) -> Any:
    return _classes.fit(session.comm, original, model, _by_name(original, arguments, keywords))


@_wraps(xgboost.XGBClassifier, "score")
@_wraps(xgboost.XGBRegressor, "score")
def _score(session: Session, original: Function, model: Any, X: Any, y: Any, sample_weight: Any = None) -> Any:
    """A search must choose by all ranks' rows. Elsewhere one rank may score alone."""
    if not in_search():
        return original(model, X, y, sample_weight)
    from ..sklearn._scorers import default_score

    return default_score(model, X, y, sample_weight)


@_wraps(xgboost.XGBModel, "__reduce_ex__")
def _pickled(session: Session, original: Function, model: Any, protocol: int) -> Any:
    """The script saves on this thread. Process pools pickle on another, and a worker would fit the estimator alone."""
    return original(model, protocol)


@_wraps(_LIB, "XGCommunicatorAllreduce", "XGCommunicatorBroadcast")
def _scripts_own_call(session: Session, original: Function, *arguments: Any) -> Any:
    return session.route.together(Phase.SCRIPT, lambda: original(*arguments))


@_wraps(_LIB, "XGCommunicatorGetRank")
def _rank(session: Session, original: Function) -> int:
    return session.comm.rank


@_wraps(_LIB, "XGCommunicatorGetWorldSize")
def _world_size(session: Session, original: Function) -> int:
    return session.comm.size


@_wraps(_LIB, "XGCommunicatorIsDistributed")
def _is_distributed(session: Session, original: Function) -> int:
    return 1


@_wraps(_LIB, "XGCommunicatorPrint")
def _print(session: Session, original: Function, text: Any) -> int:
    print(text.value.decode(), flush=True)  # the original would dial a tracker
    return 0
