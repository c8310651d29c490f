"""Reads from the call stack which search or pipeline is fitting, since scikit-learn tells an estimator neither."""

import inspect
import numbers
from collections.abc import Iterator
from typing import Any

_SEARCHES = ("sklearn.model_selection.", "optuna.")


def _frames(prefix: str | tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the variables of each running function of some modules, the innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith(prefix):
            yield frame.f_code.co_name, frame.f_locals
        frame = frame.f_back


def in_search() -> bool:
    """Report whether a search is running. A finished one only passes `score` on to its model."""
    return any(name != "score" for name, _ in _frames(_SEARCHES))


def search_progress() -> tuple[list[Any], list[str]]:
    """Return the candidates of the running searches, and the folds that they are at."""
    candidates, folds = [], []
    for name, variables in _frames(_SEARCHES):
        if name == "evaluate_candidates":
            candidates += plain(list(variables.get("candidate_params", ())))
        elif name == "_fit_and_score" and variables.get("split_progress"):
            fold, count = variables["split_progress"]
            folds.append(f"{fold + 1} of {count}")
    return candidates, folds


def plain(value: Any) -> Any:
    """Return a parameter as JSON's types. Of an object, whose text may hold its address, only the class is kept."""
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if hasattr(value, "tolist") and not isinstance(value, type):
        return plain(value.tolist())
    if isinstance(value, numbers.Real) and not isinstance(value, int):
        return float(value)
    return value if isinstance(value, int | str | None) else getattr(value, "__name__", type(value).__name__)


def numbered_classes() -> list[Any]:
    """Return the classes that a running cross_val_predict has replaced by their places among this rank's own."""
    encoders = [variables.get("le") for name, variables in _frames(_SEARCHES) if name == "cross_val_predict"]
    return [plain(encoder.classes_) for encoder in encoders if encoder is not None]


def scorings() -> list[tuple[Any, Any]]:
    """Return each estimator that scikit-learn is fitting in order to score it, with the scorer."""
    scoring = [variables for _, variables in _frames("sklearn.") if {"estimator", "scorer"} <= variables.keys()]
    return [(variables["estimator"], variables["scorer"]) for variables in scoring]


def fitting_estimators() -> list[Any]:
    """Return scikit-learn's estimators whose fit is running, such as pipelines."""
    return [variables["self"] for name, variables in _frames("sklearn.") if name == "fit" and "self" in variables]
