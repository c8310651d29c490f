"""fedcomm cv and fedcomm describe."""

from collections.abc import Iterator, Mapping
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np
from sklearn.base import clone

from .._library import whole
from . import _privacy, _task
from ._base import Estimator, flag_name, python_names, texts
from ._columns import Table, word
from ._model import PathLike
from ._rows import Rows


def _listed(values: Any) -> str:
    """Spell one axis of a grid. A set is sorted, since its own order may differ between parties."""
    if isinstance(values, AbstractSet):
        values = sorted(values, key=word)
    elif isinstance(values, Iterator):
        values = list(values)
    return ",".join(map(word, np.ravel(values)))


def cv(
    estimator: Estimator,
    X: Any,
    y: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
    folds: int = 5,
    groups: Any = None,
    leave_site_out: bool = False,
    refit: bool = False,
    sample_weight: Any = None,
    exposure: Any = None,
    event: Any = None,
) -> dict[str, Any]:
    """Cross-validate each combination of the grid's values, and return what `fedcomm cv --json` prints.

    `groups` holds a value for each row, or names a column of X. With `refit`, the result's "model" is a copy of the
    estimator with the best parameters, fitted on all rows. It and its clones leave that column out of later fits too.
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(f"cv takes a Classifier or Regressor of fedcomm.boost, not a {type(estimator).__name__}")
    axes = [f"{flag_name(name)}={_listed(values)}" for name, values in (grid or {}).items()]
    plan = {"folds": whole("folds", folds), "grid": axes, "leaveSiteOut": bool(leave_site_out)}
    arguments = {"y": y, "sample_weight": sample_weight, "exposure": exposure, "event": event, "groups": groups}
    best = clone(estimator)
    found: dict[str, Any] = best._train(X, arguments, search={"plan": plan, "refit": bool(refit)})["search"]
    if not refit:
        return found
    chosen = python_names({name.replace("-", "_"): value for name, value in found["best"]["flags"].items()})
    return found | {"model": best.set_params(**chosen | {"early_stopping": 0})}


def describe(
    X: Any,
    *,
    by: str | None = None,
    categorical: Any = None,
    schema: PathLike | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    colluders: int | None = None,
    ledger: PathLike | None = None,
    budget: float | None = None,
) -> dict[str, Any]:
    """Describe all parties' rows from sums, and return what `fedcomm describe --json` prints.

    The words in a column stay here unless it has the category dtype, or `categorical`, `by` or the schema names it.
    With `epsilon`, every figure has noise, and the run is counted in `ledger`.
    """
    private = _privacy.asked(epsilon, delta, colluders)
    with _task.party() as comm:
        with _task.preparing(comm, private):
            table = Table(X)
            options = {
                "categorical": categorical,
                "schema": schema,
                "epsilon": epsilon,
                "delta": delta,
                "colluders": colluders,
            }
            given = {name: texts(name, value, table) for name, value in options.items() if value is not None}
            request = {"command": "describe", "params": given, "by": "" if by is None else str(by)}
            request |= _privacy.ledger_request(ledger, budget)
        columns = Rows(table, {}, {}).columns()
        found: dict[str, Any] = _task.together(comm, request, None, columns, verbose=False, private=private)
    return found
