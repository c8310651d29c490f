"""Scorers that give every rank the same score, so that searches choose alike."""

import functools
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier

from .. import _agreement, _scores
from .._comm import joined
from .._errors import InvalidError
from . import _metrics
from ._base import rows_in
from ._metrics import Metric, Rows

_AVERAGED = {
    "f1": metrics.f1_score,
    "jaccard": metrics.jaccard_score,
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
}
_OF_CLASSES = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "matthews_corrcoef": metrics.matthews_corrcoef,
    **_AVERAGED,
    **{
        f"{name}_{average}": functools.partial(metric, average=average)
        for name, metric in _AVERAGED.items()
        for average in ("macro", "micro", "weighted")
    },
}
_MEANS = {
    "neg_mean_absolute_error": metrics.mean_absolute_error,
    "neg_mean_absolute_percentage_error": metrics.mean_absolute_percentage_error,
    "neg_mean_gamma_deviance": metrics.mean_gamma_deviance,
    "neg_mean_poisson_deviance": metrics.mean_poisson_deviance,
    "neg_mean_squared_error": metrics.mean_squared_error,
    "neg_mean_squared_log_error": metrics.mean_squared_log_error,
}
_OF_PREDICTIONS: dict[str, Metric] = {
    **{name: _metrics.of_confusion(metric) for name, metric in _OF_CLASSES.items()},
    **{name: _metrics.mean_of(metric) for name, metric in _MEANS.items()},
    "neg_root_mean_squared_error": _metrics.mean_of(metrics.mean_squared_error, root=True),
    "neg_root_mean_squared_log_error": _metrics.mean_of(metrics.mean_squared_log_error, root=True),
    "neg_median_absolute_error": _metrics.median_absolute_error,
    "r2": _metrics.explained(centred=False),
    "explained_variance": _metrics.explained(centred=True),
}
_OF_PROBABILITIES: dict[str, Metric] = {"neg_log_loss": _metrics.log_loss, "neg_brier_score": _metrics.brier_score}
_OF_ORDER: dict[str, Metric] = {
    "roc_auc": _metrics.area(_scores.roc_area),
    "roc_auc_ovr": _metrics.area(_scores.roc_area),
    "roc_auc_ovr_weighted": _metrics.area(_scores.roc_area, by_support=True),
    "average_precision": _metrics.area(_scores.average_precision),
}
_METRICS = _OF_PREDICTIONS | _OF_PROBABILITIES | _OF_ORDER


def get_scorer_names() -> list[str]:
    """Return the names that `get_scorer` takes."""
    return sorted(_METRICS)


def get_scorer(name: str) -> "_Scorer":
    """Return scikit-learn's scorer of that name, for the rows of all ranks. Every rank calls it, with its own rows."""
    if name not in _METRICS:
        raise InvalidError(f"there is no pooled scorer {name!r}; use one of {', '.join(get_scorer_names())}")
    return _Scorer(name)


def default_score(estimator: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Return what the estimator's own `score` would for the rows of all ranks, also with several labels in a row."""
    classifies = is_classifier(estimator)
    labels = np.asarray(y)
    if labels.ndim == 1 or labels.shape[1] == 1:
        return _Scorer("accuracy" if classifies else "r2")(estimator, X, y, sample_weight)
    weights = np.ones(len(labels)) if sample_weight is None else np.asarray(sample_weight, np.float64)
    with joined(None, {}) as comm:
        predicted = estimator.predict(X) if len(labels) else labels
        if classifies:
            return _metrics.mean_of(metrics.accuracy_score)(comm, Rows(labels, predicted, weights, []))
        outputs = [Rows(true, found, weights, []) for true, found in zip(labels.T, predicted.T, strict=True)]
        return float(np.mean([_METRICS["r2"](comm, rows) for rows in outputs]))


class _Scorer:
    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"fedcomm.sklearn.get_scorer({self._name!r})"

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each of them this."""
        return True

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> float:
        with joined(None, {}) as comm:
            with _agreement.shared_failure(comm, f"scoring by {self._name}"):
                rows = self._rows(estimator, X, y_true, sample_weight)
                model = _model_checksum(_last_step(estimator))
            terms = {"the scorer": self._name, "the estimator's classes": rows.classes}
            models = _agreement.agree(comm, "score a model", terms, shown=model)
            if len(set(models)) > 1:
                raise InvalidError(
                    "each rank has trained a model of its own; fit XGBoost's estimators inside "
                    "fedcomm.xgboost.CommunicatorContext, and take LightGBM's from fedcomm.lightgbm"
                )
            value = _METRICS[self._name](comm, rows)
        return -value if self._name.startswith("neg_") else value

    def _rows(self, estimator: Any, X: Any, y: Any, sample_weight: Any) -> Rows:
        labels = np.ravel(y)
        weights = np.ones(len(labels)) if sample_weight is None else np.asarray(sample_weight, np.float64)
        if not rows_in(X) == len(labels) == len(weights):
            raise InvalidError("the rows, labels and weights differ in number; give one label and weight for each row")
        classes = np.asarray(getattr(estimator, "classes_", [])).tolist()
        if self._name in _OF_PREDICTIONS:
            return Rows(labels, np.ravel(estimator.predict(X) if len(labels) else []), weights, classes)
        if not classes:
            raise InvalidError(f"{self._name} needs a classifier; use a score such as r2")
        if self._name == "roc_auc" and len(classes) > 2:
            raise InvalidError("roc_auc is for two classes; use roc_auc_ovr")
        if not set(labels.tolist()) <= set(classes):
            raise InvalidError("a label is of a class that the model was not trained on; use stratified folds")
        response = self._class_scores(estimator, X) if len(labels) else np.empty((0, len(classes)))
        return Rows(labels, response, weights, classes)

    def _class_scores(self, estimator: Any, X: Any) -> Any:
        if self._name in _OF_PROBABILITIES:
            return estimator.predict_proba(X)
        if self._name.startswith("roc_auc_ovr") or not hasattr(estimator, "decision_function"):
            return _scores.log_odds(estimator.predict_proba(X).astype(np.float64))
        scores = estimator.decision_function(X)
        return scores if scores.ndim == 2 else np.column_stack([-scores, scores])


def _last_step(estimator: Any) -> Any:
    if hasattr(estimator, "best_estimator_"):
        return _last_step(estimator.best_estimator_)
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _model_checksum(estimator: Any) -> str | None:
    """Return the checksum of an estimator's XGBoost or LightGBM model, if it has one."""
    if hasattr(estimator, "get_booster"):
        from ..xgboost._parameters import model_checksum

        return model_checksum(estimator.get_booster())
    if hasattr(estimator, "booster_"):
        from ..lightgbm._training import checksum

        return checksum(estimator.booster_)
    return None
