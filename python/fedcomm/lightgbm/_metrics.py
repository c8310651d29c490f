"""Replaces each rank's evaluation results by those of all ranks' rows, so that early stopping agrees."""

from typing import Any

import lightgbm
import numpy as np

from .. import _scores
from .._comm import Comm
from .._custom_metrics import CustomMetrics, Rows
from .._scores import Floats
from ._objectives import Objective
from ._parameters import as_list

_FROM_SCORES = ("auc", "average_precision", "r2")


class PooledMetrics:
    """A training callback. Only sums leave a rank."""

    def __init__(
        self,
        comm: Comm,
        objective: Objective,
        sets: dict[str, lightgbm.Dataset],
        padding: set[lightgbm.Dataset],
        custom: list[Any],
    ) -> None:
        self.order = float("-inf")  # before all that read the results; LightGBM would override a class attribute
        self._comm, self._sets, self._padding = comm, sets, padding
        self._probabilities = objective.name in ("binary", "cross_entropy")
        self._from_scores = {str(name).lower() for name in as_list(objective.params.get("metric", ""))} & {
            *_FROM_SCORES
        }
        self._scores: dict[int, Floats] = {}
        self._custom = custom
        self._custom_by_set: dict[str, CustomMetrics] = {}
        self._custom_results: dict[int, list[Any]] = {}
        self.fevals: list[Any] = [self._evaluate] if custom or self._from_scores else []

    def _evaluate(self, scores: Floats, dataset: lightgbm.Dataset) -> list[Any]:
        self._scores[id(dataset)] = scores
        self._custom_results[id(dataset)] = self._call_custom(scores, dataset)
        return self._custom_results[id(dataset)]

    def _call_custom(self, scores: Floats, dataset: lightgbm.Dataset | Rows) -> list[Any]:
        found = [function(scores.copy(), dataset) for function in self._custom]
        return [result for some in found for result in (some if isinstance(some, list) else [some])]

    def __call__(self, env: Any) -> None:
        results = env.evaluation_result_list or []
        values: dict[int, float] = {}
        for name in dict.fromkeys(result[0] for result in results):
            places = [i for i, result in enumerate(results) if result[0] == name]
            pooled = self._pooled_custom(name)
            custom_places = places[len(places) - len(pooled) :]  # they follow the built-in ones
            values.update(zip(custom_places, pooled, strict=True))
        built_in = {i: result for i, result in enumerate(results) if i not in values}
        if built_in:
            values.update(zip(built_in, self._pooled_built_in(list(built_in.values())), strict=True))
        for i, result in enumerate(results):
            fields = (*result[:2], values[i], *result[3:])
            results[i] = fields if type(result) is tuple else type(result)(*fields)

    def _pooled_custom(self, name: str) -> list[float]:
        dataset = self._sets[name]
        own = self._custom_results.get(id(dataset))
        if not own:
            return []
        if name not in self._custom_by_set:
            self._custom_by_set[name] = CustomMetrics(self._comm, name, [result[0] for result in own])
        rows = Rows(self._scores[id(dataset)], dataset.get_label(), dataset.get_weight(), dataset.get_group())
        return self._custom_by_set[name].pooled(
            None if dataset in self._padding else rows,
            [result[1] for result in own],
            lambda some: [result[1] for result in self._call_custom(some.scores, some)],
        )

    def _pooled_built_in(self, results: list[Any]) -> list[float]:
        parts = np.array([self._part(self._sets[result[0]], result[1], result[2]) for result in results])
        self._comm.allreduce(parts)
        with np.errstate(divide="ignore", invalid="ignore"):
            return [
                float(self._whole(self._sets[result[0]], result[1], sums))
                for result, sums in zip(results, parts, strict=True)
            ]

    def _weights(self, dataset: lightgbm.Dataset) -> Floats:
        given = dataset.get_weight()
        weights = np.ones(dataset.num_data()) if given is None else np.asarray(given, np.float64)
        return weights * 0 if dataset in self._padding else weights

    def _spread_scores(self, dataset: lightgbm.Dataset) -> Floats:
        scores = self._scores[id(dataset)]
        return _scores.log_odds(scores) if self._probabilities else scores

    def _part(self, dataset: lightgbm.Dataset, metric: str, value: float) -> list[float]:
        """Return this rank's terms of the four sums from which `_whole` finds the metric."""
        if dataset in self._padding:
            return [0.0] * 4
        weights = self._weights(dataset)
        weight = float(weights.sum())
        if metric == "r2" and metric in self._from_scores:
            labels = np.asarray(dataset.get_label(), np.float64)
            errors = labels - self._scores[id(dataset)]
            return [weight, *(float(weights @ terms) for terms in (labels, labels**2, errors**2))]
        if metric in self._from_scores:
            scores = self._spread_scores(dataset)
            return [weight, float(weights @ scores), float(weights @ scores**2), 0.0]
        if metric.startswith(("ndcg@", "map@")):  # a query weighs the mean of its rows
            sizes = np.asarray(dataset.get_group())
            weight = float((weights / np.repeat(sizes, sizes)).sum())
        elif metric == "cross_entropy_lambda":
            weight = len(weights)
        return [weight, weight * (value**2 if metric == "rmse" else value), value, 0.0]

    def _whole(self, dataset: lightgbm.Dataset, metric: str, sums: Floats) -> Any:
        mean = sums[1] / sums[0]
        if metric == "gamma_deviance":  # LightGBM reports its total
            return sums[2]
        if metric not in self._from_scores:
            return np.sqrt(mean) if metric == "rmse" else mean
        if metric == "r2":
            return 1 - sums[3] / sums[0] / (sums[2] / sums[0] - mean**2)
        scores, labels = self._spread_scores(dataset), (np.asarray(dataset.get_label()) > 0).astype(np.float64)
        ((negative, positive),) = _scores.summed_histograms(
            self._comm, scores[None], labels[None], self._weights(dataset), sums[None, :3]
        )
        if not (negative.any() and positive.any()):
            return 1.0  # as LightGBM has it
        return (_scores.roc_area if metric == "auc" else _scores.average_precision)(negative, positive)
