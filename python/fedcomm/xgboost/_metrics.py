"""Gives the metrics of all ranks' rows together, so that early stopping agrees. Only sums leave a rank."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
import xgboost

from .. import _agreement, _scores
from .._comm import Comm
from .._custom_metrics import CustomMetrics, Rows
from .._errors import InvalidError
from .._scores import Floats
from . import _categories, _matrices, _parameters
from ._columns import Columns
from ._route import Route

Evals = list[tuple[xgboost.DMatrix, str]]

# XGBoost finds these within each rank's rows, and takes a mean.
_AREAS = {"auc": _scores.roc_area, "aucpr": _scores.precision_recall_area}


class Evaluation:
    """One Booster's evaluation sets. Making one is a collective."""

    def __init__(
        self, comm: Comm, route: Route, booster: xgboost.Booster, evals: Evals, custom: Any, columns: Columns | None
    ) -> None:
        self._comm, self._booster, self._evals, self._custom = comm, booster, evals, custom
        self._custom_names: list[str] = []
        self._custom_by_set: list[CustomMetrics] = []
        settings = _parameters.settings(booster)
        self._objective, self._classes = settings["objective"], settings["num_class"]
        self._outputs = max(self._classes, settings["num_target"])
        with _agreement.shared_refusal(comm):
            _parameters.check_metrics(settings["eval_metric"])
            for matrix, name in evals:
                _matrices.check_bins(matrix)
                if comm.size > 1 and _by_query(settings["eval_metric"]):
                    _check_queries(matrix, name, route)
                if columns is not None:
                    _matrices.fill_in_categories(comm, route, matrix, columns)
                    _check_categories(matrix, name, columns)
        terms = {
            "the evaluation sets": [name for _, name in evals],
            "eval_metric": settings["eval_metric"],
            "the use of a custom metric": custom is not None,
        }
        if columns is None:  # a model in training is compared at its start and its end
            terms["the checksum of the model"] = _parameters.model_checksum(booster)
        _agreement.agree(comm, "evaluate a model", terms)
        _agree_on_layouts(comm, evals)

    def covers(self, evals: Evals, custom: Any) -> bool:
        return evals == self._evals and (custom is None) == (self._custom is None)

    def run(self, built_in: Callable[[xgboost.DMatrix, str], str], custom: Any, output_margin: bool) -> list[str]:
        """Return the entries of the line that Booster.eval_set gives. `built_in` gives XGBoost's line for one set."""
        entries = []
        for matrix, name in self._evals:
            values = dict(entry.rsplit(":", 1) for entry in built_in(matrix, name).split("\t")[1:])
            wanted = [metric for metric in _AREAS if f"{name}-{metric}" in values]
            if wanted:
                values |= {f"{name}-{metric}": repr(area) for metric, area in self._areas(matrix, wanted).items()}
            entries += [f"{label}:{value}" for label, value in values.items()]
        if custom is not None:
            entries += [f"{label}:{value!r}" for label, value in self._custom_metrics(custom, output_margin)]
        return entries

    def _areas(self, matrix: xgboost.DMatrix, wanted: list[str]) -> dict[str, float]:
        grouped = len(matrix.get_uint_info("group_ptr")) > 0
        scores, labels, weights = self._scored_rows(matrix, matrix.num_row() * (not grouped))
        sums = np.array([[weights.sum(), weights @ row, weights @ row**2, grouped] for row in scores])
        self._comm.allreduce(sums)
        if sums[0, 3]:
            return {}  # a mean over queries, which XGBoost has right
        histograms = _scores.summed_histograms(self._comm, scores, labels, weights, sums[:, :3])
        totals = histograms.sum(axis=2)
        if not totals.all():
            return dict.fromkeys(wanted, float("nan"))
        areas = {}
        for metric in wanted:
            by_output = [_AREAS[metric](negative, positive) for negative, positive in histograms]
            # As in XGBoost, only the ROC area of several classes weighs each by its rows.
            areas[metric] = float(
                np.average(by_output, weights=totals[:, 1] if self._classes and metric == "auc" else None)
            )
        return areas

    def _scored_rows(self, matrix: xgboost.DMatrix, rows: int) -> tuple[Floats, Floats, Floats]:
        """Return the scores and the labels, with a row for each output, and the weights."""
        if rows == 0:
            return np.empty((self._outputs, 0)), np.empty((self._outputs, 0)), np.empty(0)
        # Margins are in the order of the predictions, but the hinge's predictions are only 0 and 1.
        predicted = self._booster.predict(matrix, output_margin=self._objective != "binary:hinge")
        scores = predicted.astype(np.float64).reshape(rows, -1).T
        labels = matrix.get_label().astype(np.float64).reshape(rows, -1).T
        if self._objective.startswith("multi:"):
            scores = _scores.log_odds(scipy.special.softmax(scores, axis=0))
        scores = np.arcsinh(scores)  # the order stays, and a few extreme scores no longer decide the bins
        if len(labels) < len(scores):
            labels = (labels == np.arange(len(scores))[:, None]).astype(np.float64)
        weights = matrix.get_weight().astype(np.float64)
        return scores, labels, weights if len(weights) else np.ones(rows)

    def _custom_metrics(self, custom: Any, output_margin: bool) -> list[tuple[str, float]]:
        rows = [self._rows(matrix, output_margin) for matrix, _ in self._evals]
        own = [
            _call(custom, part.scores.copy(), matrix) if part else {}
            for part, (matrix, _) in zip(rows, self._evals, strict=True)
        ]
        if not self._custom_by_set:
            self._custom_names = self._agree_on_names(list(next(filter(None, own), {})))
            self._custom_by_set = [CustomMetrics(self._comm, name, self._custom_names) for _, name in self._evals]
        found: list[tuple[str, float]] = []
        for (_, name), metrics, part, values in zip(self._evals, self._custom_by_set, rows, own, strict=True):
            pooled = metrics.pooled(part, [*values.values()], lambda some: [*_call(custom, some.scores, some).values()])
            found += zip((f"{name}-{metric}" for metric in self._custom_names), pooled, strict=True)
        return found

    def _rows(self, matrix: xgboost.DMatrix, output_margin: bool) -> Rows | None:
        if matrix.num_row() == 0:
            return None
        scores = self._booster.predict(matrix, output_margin=output_margin)
        labels = matrix.get_label() if matrix.get_label().size else np.zeros(len(scores))  # survival has only bounds
        return Rows(scores, labels, matrix.get_weight(), np.diff(matrix.get_uint_info("group_ptr")))

    def _agree_on_names(self, own: list[str]) -> list[str]:
        """A rank with no rows to evaluate never calls the function, and takes the others' names."""
        shown = _agreement.agree(self._comm, "name the custom metrics", {}, shown=own)
        names: list[str] = next(filter(None, shown), [])
        _agreement.agree(self._comm, "compare the custom metrics", {"the custom metrics": own or names})
        return names


def _call(custom: Any, scores: Any, matrix: xgboost.DMatrix | Rows) -> dict[str, float]:
    found = custom(scores, matrix)
    return {name: float(value) for name, value in (found if isinstance(found, list) else [found])}


def _check_categories(matrix: xgboost.DMatrix, name: str, columns: Columns) -> None:
    origin = _matrices.origins.get(matrix)
    for i, own in ((origin and origin.categories) or {}).items():
        agreed = columns.categories.get(i, own)
        if own and own != agreed and not _categories.goes_by_name(agreed):
            raise InvalidError(
                f"in the column {columns.label(i)!r}, the evaluation set {name!r} has other categories than the "
                f"training set, which XGBoost {xgboost.__version__} would mistake; give both one CategoricalDtype"
            )


def _by_query(metrics: list[str]) -> bool:
    return any(metric.partition("@")[0].removesuffix("-") in ("ndcg", "map", "pre") for metric in metrics)


def _check_queries(matrix: xgboost.DMatrix, name: str, route: Route) -> None:
    if matrix.num_row() == 0 and not route.sums_only:
        raise InvalidError(f"XGBoost would count the empty evaluation set {name!r} as a query; use the direct route")
    if matrix.num_row() > 0 and len(matrix.get_uint_info("group_ptr")) == 0:
        raise InvalidError(
            f"ndcg, map and pre would take each rank's rows of {name!r} for one query; give qid, or use auc or aucpr"
        )


def _layout(matrix: xgboost.DMatrix) -> dict[str, int]:
    info, rows = _matrices.info_of(matrix), max(matrix.num_row(), 1)
    return {
        "the number of columns": matrix.num_col(),
        "the labels of a row": len(info["label"]) // rows,
        "the base margins of a row": len(info["base_margin"]) // rows,
        "the use of query groups": int(len(info["group"]) > 0),
    }


def _agree_on_layouts(comm: Comm, evals: Evals) -> None:
    """Compare the sets that have rows. Sums show whether they differ, without showing which ranks have none."""
    layouts = [_layout(matrix) for matrix, _ in evals]
    held = np.array([[matrix.num_row() > 0] for matrix, _ in evals])
    own = np.array([list(layout.values()) for layout in layouts], np.int64)
    sums = np.stack([held * own**power for power in range(3)])
    comm.allreduce(sums)
    holders, totals, squares = sums
    if (holders * squares == totals**2).all():
        return
    values = np.where(held, own, np.rint(totals / holders.clip(1)).astype(np.int64))
    terms = {
        f"{what} in {name}": value
        for (_, name), layout, row in zip(evals, layouts, values.tolist(), strict=True)
        for what, value in zip(layout, row, strict=True)
    }
    _agreement.agree(comm, "compare the evaluation sets", terms)
