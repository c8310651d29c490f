"""The classifier and the regressor."""

from typing import Any, Self

import numpy as np
import numpy.typing as npt
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score

from .. import _callers
from .._errors import InvalidError, UnsupportedError
from ..sklearn._scorers import default_score
from . import _base, _classes, _task
from ._model import Model, PathLike
from ._rows import Rows


def _pooled_score(estimator: _base.Estimator, X: Any, y: Any, sample_weight: Any) -> float:
    with _task.party():
        return default_score(estimator, X, y, sample_weight)


class Classifier(ClassifierMixin, _base.Estimator):  # type: ignore[misc]
    """Boosted trees for two classes or more, trained on all parties' rows.

    The parameters are the flags of `fedcomm train`, with underscores, and `reg_lambda` for `--lambda`.
    `label` and `weight` name y and sample_weight, or columns of X that hold them. `threads` is this party's own.
    With `epsilon`, the fit is differentially private, is counted in `ledger`, and states its guarantee in `privacy_`.
    `verbose=None` shows progress in a notebook or on a terminal.
    `allow_report=True` sends the further sums that another party's `--report` needs.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, eval_set: Any = None) -> Self:
        """Train together with the other parties. `eval_set` is (X, y), or (X, y, {"sample_weight": ...})."""
        self._train(X, {"y": y, "sample_weight": sample_weight}, eval_set)
        return self

    def predict_proba(self, X: Any) -> npt.NDArray[np.float64]:
        """Return each row's probability of each of `classes_`."""
        table = self._table(X)
        probabilities = np.empty((table.rows, len(self.classes_)))
        self._apply("predict", Rows(table, {}, {}), probabilities)
        return probabilities[:, self._order]

    def predict(self, X: Any) -> npt.NDArray[Any]:
        """Return each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy: in a search on all parties' rows, and else on this party's."""
        y = self._labels(X, y)
        if _callers.in_search():
            return _pooled_score(self, X, y, sample_weight)
        return float(super().score(X, y, sample_weight))

    def _own_labels(self, rows: Rows) -> list[Any]:
        return _classes.own_labels(rows.values("label"))

    def _keep_classes(self, spelled: dict[str, str], own: list[Any], dtype: Any) -> None:
        classes = _classes.typed(self._model.about["classes"], spelled, own, dtype)
        self._order = np.argsort(classes)  # scikit-learn's metrics take them to be sorted
        self.classes_ = classes[self._order]


class Regressor(RegressorMixin, _base.Estimator):  # type: ignore[misc]
    """Boosted trees for a quantity, a count or a time to an event, trained on all parties' rows.

    The parameters are those of `Classifier`. `objective` is regression unless it says poisson, tweedie or cox.
    `exposure` and `event` name the arguments of `fit`, or columns of X that hold them.
    """

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        eval_set: Any = None,
        exposure: Any = None,
        event: Any = None,
    ) -> Self:
        """Train together with the other parties. `eval_set` is (X, y), or (X, y, {"event": ...})."""
        self._train(X, {"y": y, "sample_weight": sample_weight, "exposure": exposure, "event": event}, eval_set)
        return self

    def predict(self, X: Any, *, exposure: Any = None) -> npt.NDArray[np.float64]:
        """Return each row's mean, or for cox its hazard ratio.

        A model with an exposure takes it from the argument, or else from X. With `exposure=1` it gives the rate.
        """
        table = self._table(X)
        name = self._model.about["exposure"]
        if exposure is not None and not name:
            raise InvalidError("the model was trained without an exposure, so it predicts no rate; leave it out")
        predictions = np.empty(table.rows)
        rows = Rows(table, {"exposure": name}, {"exposure": exposure}, overriding=True)
        self._apply("predict", rows, predictions)
        return predictions

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, exposure: Any = None, event: Any = None
    ) -> float:
        """Return r2: in a search on all parties' rows, and else on this party's. For cox, return the concordance."""
        if self._fitted().about["objective"] == "cox":
            return self._concordance(X, {"y": y, "sample_weight": sample_weight, "event": event})
        y = self._labels(X, y)
        if not _callers.in_search():
            return float(r2_score(y, self.predict(X, exposure=exposure), sample_weight=sample_weight))
        if exposure is not None:
            raise UnsupportedError("a search takes the exposure from X; add it there, and name its column in exposure")
        return _pooled_score(self, X, y, sample_weight)

    def _concordance(self, X: Any, arguments: dict[str, Any]) -> float:
        if _callers.in_search():
            raise UnsupportedError("a search cannot pool the concordance of a cox model; use fedcomm.boost.cv")
        names = {role: self._model.about[role] for role in ("label", "event")}
        metrics = self._apply("evaluate", Rows(self._table(X), names, arguments, overriding=True), np.empty(0))
        if "concordance" not in metrics:
            raise InvalidError("no row outlives another's event, so there is no concordance; use more rows")
        return float(metrics["concordance"])


def load_model(path: PathLike) -> Classifier | Regressor:
    """Return the fitted estimator for a file from `save_model` or `fedcomm train`."""
    model = Model.load(path)
    about = model.about
    given: dict[str, Any] = {name: about[name] or None for name in ("objective", "label", "exposure", "event")}
    if about["objective"] == "tweedie":
        given["tweedie_power"] = about["power"]
    estimator = Classifier(**given) if about["classes"] else Regressor(**given)
    features = about["features"]
    estimator._keep(model, features, features, named=features != [f"f{i}" for i in range(len(features))])
    estimator._keep_classes({}, [], None)
    return estimator
