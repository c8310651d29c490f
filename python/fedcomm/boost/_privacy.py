"""What a private run needs of Python: its ledger, errors that say nothing to the others, and nothing exact before it."""

import contextlib
import math
import numbers
import os
from collections.abc import Iterator
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from .. import _callers, _pipelines
from .._comm import Comm
from .._errors import InvalidError
from ._model import PathLike


def asked(epsilon: Any, delta: Any, colluders: Any) -> bool:
    return any(value is not None for value in (epsilon, delta, colluders))


def ledger_request(ledger: PathLike | None, budget: Any) -> dict[str, Any]:
    if not isinstance(ledger, str | os.PathLike | None):
        raise InvalidError("ledger takes the path of a file")
    if budget is not None and not (isinstance(budget, numbers.Real) and math.isfinite(budget)):
        raise InvalidError("budget takes an epsilon, or None for the ledger's own")
    return {
        "ledger": os.fsdecode(ledger or ""),
        "budget": None if budget is None else float(budget),
        "stateHome": os.environ.get("XDG_STATE_HOME", ""),
    }


@contextlib.contextmanager
def discreet(comm: Comm) -> Iterator[None]:
    """Tell the others of an exception, but not even its type, which may depend on the rows."""
    try:
        yield
    except BaseException:
        comm.abort("it cannot start or go on; its own output says why")
        raise


def check_callers() -> None:
    """Refuse what would use the rows outside the guarantee."""
    if _callers.in_search():
        raise InvalidError(
            "a search or cross-validation cannot be used with epsilon, since its scores are exact; "
            "a private fit needs no tuning, and eval_set measures it"
        )
    for estimator in _callers.fitting_estimators():
        if not isinstance(estimator, Pipeline | TransformedTargetRegressor):
            raise InvalidError(
                f"{type(estimator).__name__} cannot wrap a fit with epsilon, since it uses the rows without noise; "
                "fit the estimator by itself, or in a Pipeline"
            )
        for step in _pipelines._fitted_steps(estimator):
            fixed = isinstance(step, str | FunctionTransformer | None) or type(step).__name__ == "FrozenEstimator"
            if not fixed:
                raise InvalidError(
                    f"{type(step).__name__} cannot come before a fit with epsilon, since what it learns from the rows "
                    "has no noise; drop it, as the trainer takes missing values and categories as they are, "
                    "or use a FunctionTransformer that treats each row by itself"
                )
