"""Refuses the pipelines and wrappers around a trainer that would leave each rank with another predictor or score."""

from collections.abc import Iterator
from typing import Any

from . import _agreement, _callers
from ._errors import InvalidError

_ENCODERS = "the checksum of the pipeline's categories"
ADVICE = {_ENCODERS: "an encoder fitted on one rank's rows has codes of its own; use those in fedcomm.sklearn"}

# Where scikit-learn's transformers keep what they learn. Even a checksum of these could give away a rank's own values.
_STATISTICS = {
    *("mean_", "scale_", "center_", "statistics_", "initial_imputer_", "_fit_X", "quantiles_", "lambdas_"),
    *("bin_edges_", "bsplines_", "encodings_", "components_", "cluster_centers_", "idf_", "scores_", "variances_"),
}
# These learn from the trainer's predictions, once it has been fitted.
_WRAPPERS = {
    "CalibratedClassifierCV": (
        "use the classifier's own predict_proba, and tune it with fedcomm.sklearn.get_scorer('neg_log_loss')"
    ),
    "TunedThresholdClassifierCV": (
        "use FixedThresholdClassifier, and search for its threshold with fedcomm.sklearn.get_scorer"
    ),
}


def terms() -> dict[str, Any]:
    """Return the terms by which ranks find that the encoders before their trainer differ, or refuse another step."""
    fitting = _callers.fitting_estimators()
    for estimator in fitting:
        _check_wrapper(estimator)
    for estimator, scorer in _callers.scorings():
        _check_scorer(estimator, scorer)
    steps = [part for estimator in fitting for step in _fitted_steps(estimator) for part in _with_parts(step)]
    for step in steps:
        remedy = _remedy(step)
        if remedy:
            raise InvalidError(
                f"{type(step).__name__} has learnt from this rank's rows alone, so its output means another thing at "
                f"each rank; {remedy}, or give every rank one fitted copy in a FrozenEstimator"
            )
    codes = [getattr(step, name) for step in steps for name in ("categories_", "vocabulary_") if hasattr(step, name)]
    found: dict[str, Any] = {_ENCODERS: _agreement.checksum_of(_callers.plain(codes))} if codes else {}
    classes = _callers.numbered_classes()
    if classes:
        found[_agreement.NUMBERED_CLASSES] = classes
    return found


def _check_wrapper(estimator: Any) -> None:
    for kind in type(estimator).__mro__:
        if kind.__name__ in _WRAPPERS:
            raise InvalidError(
                f"{kind.__name__} would learn from this rank's rows alone, so each rank would predict otherwise; "
                f"{_WRAPPERS[kind.__name__]}"
            )


def _check_scorer(estimator: Any, scorer: Any) -> None:
    """Refuse scikit-learn's scorers, which see this rank's rows. A function of the script's own may pool its score."""
    for part in getattr(scorer, "_scorers", {}).values():
        _check_scorer(estimator, part)
    while hasattr(estimator, "steps"):
        estimator = estimator.steps[-1][1]
    if hasattr(scorer, "_score_func"):
        source = "a scoring that is given by name or by make_scorer"
    elif type(scorer).__name__ == "_PassthroughScorer" and _scores_alone(estimator):
        source = f"{type(estimator).__name__}.score"
    else:
        return
    raise InvalidError(
        f"{source} would see this rank's rows alone, so each rank would get other scores; "
        "give scoring=fedcomm.sklearn.get_scorer(name), which scores all ranks' rows"
    )


def _scores_alone(estimator: Any) -> bool:
    score = getattr(type(estimator), "score", None)
    is_wrapped = hasattr(score, "__wrapped__")  # by XGBoost's context, to pool it
    own_rows = ("ClassifierMixin.score", "RegressorMixin.score", "XGBRanker.score")
    return not is_wrapped and getattr(score, "__qualname__", None) in own_rows


def _fitted_steps(estimator: Any) -> list[Any]:
    """Return what a pipeline has fitted on the columns, or a TransformedTargetRegressor on the labels."""
    own = vars(estimator)
    if "transformer_" in own:
        return [own["transformer_"]]
    return [step for _, step in own.get("steps", [])[:-1]]


def _with_parts(step: Any) -> Iterator[Any]:
    yield step
    # A FrozenEstimator was fitted elsewhere. It forwards attributes, but has none of its own.
    own = getattr(step, "__dict__", {})
    for attribute in ("steps", "transformer_list", "transformers_"):
        for part in own.get(attribute, []):
            yield from _with_parts(part[1])
    if "_tfidf" in own:
        yield own["_tfidf"]


def _remedy(step: Any) -> str | None:
    """Say what to use in place of a step, if it has learnt from one rank's rows."""
    own = getattr(step, "__dict__", {})
    if hasattr(step, "_pooled") or own.get("strategy") == "constant":
        return None
    if own.get("fixed_vocabulary_") is False:
        return "use HashingVectorizer, or CountVectorizer with the same vocabulary= everywhere"
    if "categories_" in own and (own.get("max_categories") or own.get("min_frequency")):
        return "use the encoder in fedcomm.sklearn, which counts all ranks' rows"
    if _STATISTICS & own.keys():
        return "drop it, use fedcomm.sklearn.StandardScaler, SimpleImputer or an encoder"
    return None
