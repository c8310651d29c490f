"""LightGBM's scikit-learn estimators, with their calls that would see one rank's rows replaced."""

import functools
import types
from collections.abc import Callable
from typing import Any

import lightgbm
import lightgbm.sklearn
import numpy as np

from .. import _agreement, _callers, _categories
from .._comm import Comm, joined
from .._errors import InvalidError
from ._training import train

# An estimator takes these among its keywords, and hands them to train.
_OPTIONS = ("shared_bins", "allow_peer_visible")


def _rebound(method: Any, **replacements: Any) -> Callable[..., Any]:
    """Return a copy of a method that sees other values for some of its module's names. LightGBM stays as it is."""
    names = method.__globals__ | replacements
    copy = types.FunctionType(method.__code__, names, method.__name__, method.__defaults__, method.__closure__)
    copy.__kwdefaults__ = method.__kwdefaults__
    return copy


class _Model(lightgbm.LGBMModel):
    """It follows LightGBM's class in each estimator's bases, so that their super().fit comes here."""

    def _process_params(self, stage: str) -> dict[str, Any]:
        return {name: value for name, value in super()._process_params(stage).items() if name not in _OPTIONS}

    def fit(self, *arguments: Any, **keywords: Any) -> Any:
        options = {name: value for name, value in self.get_params().items() if name in _OPTIONS}
        with joined(None, {}) as comm:
            fit = _rebound(
                lightgbm.LGBMModel.fit,
                train=functools.partial(train, comm=comm, **options),
                _LGBMComputeSampleWeight=functools.partial(_class_weights, comm, range(self._n_classes)),
                _LGBMValidateData=_for_any_rows("_LGBMValidateData"),
                _LGBMCheckXY=_for_any_rows("_LGBMCheckXY"),  # its name before LightGBM 4.6
                _LGBMCheckSampleWeight=_check_weights,
            )
            return fit(self, *arguments, **keywords)


def _for_any_rows(name: str) -> Callable[..., Any]:
    """Return one of LightGBM's checks of X and y, without its demand for two rows at this rank."""

    def check(*arguments: Any, **keywords: Any) -> Any:
        return getattr(lightgbm.sklearn, name)(*arguments, **keywords | {"ensure_min_samples": 0})

    return check


def _check_weights(weights: Any, rows: Any, **keywords: Any) -> Any:
    return vars(lightgbm.sklearn)["_LGBMCheckSampleWeight"](weights, rows, **keywords) if rows.shape[0] else None


def _class_weights(comm: Comm, known: range, class_weight: Any, y: Any) -> Any:
    """Return each row's weight, which "balanced" takes from all ranks' counts of its class."""
    with _agreement.shared_refusal(comm):
        if not isinstance(class_weight, dict) and class_weight != "balanced":
            raise InvalidError(f'class_weight is {class_weight!r}; give "balanced", a dict or None')
    _agreement.agree(comm, "weigh the classes", {"class_weight": _term(class_weight)})
    if not isinstance(class_weight, dict):
        counts = _class_counts(comm, y, known)
        class_weight = {name: sum(counts.values()) / (len(counts) * rows) for name, rows in counts.items()}
    classes, codes = np.unique(np.ravel(y), return_inverse=True)
    return np.array([class_weight.get(name, 1.0) for name in classes.tolist()], np.float64)[codes]


def _term(class_weight: Any) -> Any:
    if not isinstance(class_weight, dict):
        return class_weight
    return sorted([str(name), float(weight)] for name, weight in class_weight.items())


def _class_counts(comm: Comm, y: Any, known: range = range(0)) -> _categories.Counts:
    with _agreement.shared_refusal(comm):
        own = _categories.count("y", y)
        if None in own or _categories.NAN in own:
            raise InvalidError("a label is missing; drop that row")
    remedy = "use LGBMRegressor without class_weight, or number the classes from 0 alike at every rank"
    return _categories.pool(comm, "count the classes", ["y"], [own], remedy, [known])[0]


def _label_encoder(comm: Comm, y: Any) -> Any:
    """Return what LightGBM takes for a new encoder. Whatever it is fitted on, it has the classes of all ranks."""
    from sklearn.preprocessing import LabelEncoder

    classes = list(_class_counts(comm, y))
    if not classes:
        raise InvalidError("no rank has a row to train on; check how the data is loaded")
    has_text = any(isinstance(name, str) for name in classes)
    encoder = LabelEncoder().fit(np.array(classes, object if has_text else None))
    return types.SimpleNamespace(fit=lambda _: encoder)


def _pooled_score(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    from ..sklearn._scorers import default_score

    return default_score(model, X, y, sample_weight)


class LGBMClassifier(lightgbm.LGBMClassifier, _Model):
    """lightgbm.LGBMClassifier, fitted on all ranks' rows, with their classes. See `train` for two more keywords."""

    @functools.wraps(lightgbm.LGBMClassifier.fit)
    def fit(self, X: Any, y: Any, *arguments: Any, **keywords: Any) -> Any:
        with joined(None, {}) as comm:
            encoder = _label_encoder(comm, y)
            fit = _rebound(lightgbm.LGBMClassifier.fit, _LGBMLabelEncoder=lambda: encoder)
            return fit(self, X, y, *arguments, **keywords)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy: in a search on all ranks' rows, and else on this rank's."""
        if _callers.in_search():
            return _pooled_score(self, X, y, sample_weight)
        return float(super().score(X, y, sample_weight))


class LGBMRegressor(lightgbm.LGBMRegressor, _Model):
    """lightgbm.LGBMRegressor, fitted on all ranks' rows. See `train` for two more keywords."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return r2: in a search on all ranks' rows, and else on this rank's."""
        if _callers.in_search():
            return _pooled_score(self, X, y, sample_weight)
        return float(super().score(X, y, sample_weight))


class LGBMRanker(lightgbm.LGBMRanker, _Model):
    """lightgbm.LGBMRanker, fitted on all ranks' queries. See `train` for two more keywords."""
