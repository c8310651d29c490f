"""Computes scikit-learn's metrics of all ranks' rows. Each function is a collective, and sends only sums."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _agreement, _categories, _quantiles, _scores
from .._comm import Comm
from .._errors import InvalidError
from .._scores import Floats


@dataclasses.dataclass(frozen=True)
class Rows:
    """This rank's rows, and what the estimator says of them."""

    labels: npt.NDArray[Any]
    response: npt.NDArray[Any]  # predictions, or a column of scores for each class
    weights: Floats
    classes: list[Any]  # the estimator's


Metric = Callable[[Comm, Rows], float]


def _means(comm: Comm, weights: Floats, *terms: Any) -> Floats:
    sums = np.array([weights.sum(), *((weights * term).sum() for term in terms)], np.float64)
    comm.allreduce(sums)
    if not sums[0] > 0:
        raise InvalidError("no rank has a row with any weight to score; check the folds")
    return np.asarray(sums[1:] / sums[0])


def mean_of(metric: Callable[..., float], root: bool = False) -> Metric:
    """Pool a metric that is a mean over the rows, or the root of one."""

    def pooled(comm: Comm, rows: Rows) -> float:
        own = metric(rows.labels, rows.response, sample_weight=rows.weights) if rows.weights.any() else 0.0
        (mean,) = _means(comm, rows.weights, own)
        return float(np.sqrt(mean) if root else mean)

    return pooled


def explained(centred: bool) -> Metric:
    """Return r2, or with centred errors the explained variance."""

    def pooled(comm: Comm, rows: Rows) -> float:
        labels = rows.labels.astype(np.float64)
        errors = labels - rows.response
        mean, bias = _means(comm, rows.weights, labels, errors)
        variance, error = _means(comm, rows.weights, (labels - mean) ** 2, (errors - bias * centred) ** 2)
        return float(1 - error / variance if variance else error == 0)

    return pooled


def median_absolute_error(comm: Comm, rows: Rows) -> float:
    errors = abs(rows.labels.astype(np.float64) - rows.response)
    groups = np.zeros(len(errors), np.intp)
    (half,) = _quantiles.totals(comm, groups, [rows.weights], 1) / 2
    # Where the weights reach exactly half, it is the mean of the values on either side.
    targets = np.concatenate([half * (1 - 1e-14), half])
    twice = np.concatenate([groups, groups + 1])
    return float(_quantiles.select(comm, np.tile(errors, 2), twice, np.tile(rows.weights, 2), targets).mean())


def of_confusion(metric: Callable[..., float]) -> Metric:
    """Pool a metric of labels and predictions. It gets one row for each pair of classes, weighted by all ranks' rows."""

    def pooled(comm: Comm, rows: Rows) -> float:
        columns = {"y": rows.labels, "the predictions": rows.response}
        own = [_categories.count(name, values) for name, values in columns.items()]
        remedy = "score a regressor with a score such as r2"
        counts = _categories.pool(comm, "count the classes", list(columns), own, remedy, [rows.classes] * 2)
        classes = np.array(_agreement.category_union("y", [list(found) for found in counts]))
        pairs = _codes(rows.labels, classes) * len(classes) + _codes(rows.response, classes)
        weights, seen = _quantiles.totals(comm, pairs, [rows.weights, np.ones(len(pairs))], len(classes) ** 2)
        if not weights.any():
            raise InvalidError("no rank has a row with any weight to score; check the folds")
        true, predicted = np.divmod(np.flatnonzero(seen), len(classes))
        return float(metric(classes[true], classes[predicted], sample_weight=weights[seen > 0]))

    return pooled


def _codes(values: npt.NDArray[Any], classes: npt.NDArray[Any]) -> npt.NDArray[np.intp]:
    places = {name: code for code, name in enumerate(classes.tolist())}
    return np.array([places[value] for value in values.tolist()], np.intp)


def _is_class(rows: Rows) -> Floats:
    """Return a column of 0 and 1 for each of the estimator's classes."""
    return np.column_stack([rows.labels.astype(object) == name for name in rows.classes]).astype(np.float64)


def log_loss(comm: Comm, rows: Rows) -> float:
    least = np.finfo(rows.response.dtype).eps
    likelihoods = (rows.response.clip(least, 1 - least) * _is_class(rows)).sum(axis=1)
    return float(_means(comm, rows.weights, -np.log(likelihoods))[0])


def brier_score(comm: Comm, rows: Rows) -> float:
    squares = ((rows.response - _is_class(rows)) ** 2).sum(axis=1)
    return float(_means(comm, rows.weights, squares / 2 if len(rows.classes) == 2 else squares)[0])


def area(measure: Callable[[Floats, Floats], float], by_support: bool = False) -> Metric:
    """Pool an area under a curve. With more than two classes, it is a mean of each against the rest."""

    def pooled(comm: Comm, rows: Rows) -> float:
        first = 1 if len(rows.classes) == 2 else 0
        scores, labels = rows.response.T[first:].astype(np.float64), _is_class(rows).T[first:]
        moments = np.array([[rows.weights.sum(), rows.weights @ row, rows.weights @ row**2] for row in scores])
        comm.allreduce(moments)
        histograms = _scores.summed_histograms(comm, scores, labels, rows.weights, moments)
        totals = histograms.sum(axis=2)
        if not totals.all():
            raise InvalidError("a class has no row at any rank, so this score is not defined; use fewer folds")
        areas = [measure(negative, positive) for negative, positive in histograms]
        return float(np.average(areas, weights=totals[:, 1] if by_support else None))

    return pooled
