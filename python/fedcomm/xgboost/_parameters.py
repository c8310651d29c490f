"""Says which of XGBoost's settings must be equal on all ranks, and refuses those that would not give the pooled model."""

import json
from typing import Any

import numpy as np
import xgboost

from .._agreement import checksum
from .._errors import UnsupportedError
from ._route import RELEASE, Route

# The tests compare each of these with training on the pooled rows, from the release given on.
OBJECTIVES = {
    "binary:hinge": (2, 1),
    "binary:logistic": (2, 1),
    "binary:logitraw": (2, 1),
    "count:poisson": (2, 1),
    "multi:softmax": (2, 1),
    "multi:softprob": (2, 1),
    "rank:map": (2, 1),
    "rank:ndcg": (2, 1),
    "rank:pairwise": (2, 1),
    "reg:absoluteerror": (3, 4),
    "reg:expectileerror": (3, 3),
    "reg:gamma": (2, 1),
    "reg:logistic": (2, 1),
    "reg:normal": (3, 5),
    "reg:pseudohubererror": (2, 1),
    "reg:quantileerror": (3, 5),
    "reg:squarederror": (2, 1),
    "reg:squaredlogerror": (2, 1),
    "reg:tweedie": (2, 1),
    "survival:aft": (2, 1),
}
# XGBoost adds these up over all ranks' rows or queries, but for the first two, which _metrics replaces.
_METRICS = (
    *("auc", "aucpr", "logloss", "error", "mlogloss", "merror", "rmse", "rmsle", "mae", "mape", "mphe", "quantile"),
    *("expectile", "poisson-nloglik", "gamma-nloglik", "gamma-deviance", "tweedie-nloglik", "normal-nloglik"),
    *("aft-nloglik", "interval-regression-accuracy", "ndcg", "map", "pre"),
)
_HIST = "grow_quantile_histmaker"
# These need XGBoost's own communicator, for sketches or for whole trees.
_BRIDGED_UPDATERS = ("grow_histmaker", "grow_gpu_hist", "grow_gpu_approx", "refresh", "prune", "sync")
# These suit a machine, or follow from the rows, which are compared apart.
_LOCAL = ("nthread", "n_jobs", "fail_on_invalid_gpu_id", "validate_parameters", "num_feature", "rng_state")
# XGBoost's configuration repeats each of these under its other name.
_ALIASES = ("learning_rate", "reg_alpha", "reg_lambda", "min_split_loss", "random_state", "updater_seq")


def of_train(arguments: dict[str, Any], route: Route) -> dict[str, Any]:
    """Return the terms among the arguments of xgboost.train."""
    params = dict(arguments["params"] or {})
    # Where there is no GPU, XGBoost forgets that one was asked for.
    _check_device("cuda" if params.get("tree_method") == "gpu_hist" else params.get("device") or "cpu", route)
    stoppers = [found for found in arguments["callbacks"] if isinstance(found, xgboost.callback.EarlyStopping)]
    return {
        "num_boost_round": int(arguments["num_boost_round"]),
        "early_stopping_rounds": int(arguments["early_stopping_rounds"] or 0),
        "maximize": str(arguments["maximize"]),
        "the EarlyStopping callbacks": [
            str((found.rounds, found.metric_name, found.data, found.maximize, found.save_best, found._min_delta))
            for found in stoppers
        ],
        "the evaluation sets": [name for _, name in arguments["evals"]],
        "the use of a custom metric": arguments["custom_metric"] is not None,
        "the use of a starting model": arguments["xgb_model"] is not None,
    }


def _check_device(device: str, route: Route) -> None:
    if route.sums_only and device != "cpu":
        raise UnsupportedError(f"the direct route cannot train on the device {device!r}; use device='cpu'")


def settings(booster: xgboost.Booster) -> dict[str, Any]:
    """Return every parameter by its name, with the defaults filled in."""
    learner = json.loads(booster.save_config())["learner"]
    trees = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])
    found: dict[str, Any] = {}

    def collect(section: dict[str, Any]) -> None:
        for name, value in section.items():
            if isinstance(value, dict):
                collect(value)
            elif name not in (*_LOCAL, *_ALIASES, "name", "metrics"):
                found[name] = _number_or_text(value)

    collect(learner)
    updaters = trees.get("updater", [])
    for updater in updaters if isinstance(updaters, list) else []:
        collect(updater)
    return found | {
        "objective": learner["objective"]["name"],
        "device": found["device"].partition(":")[0],
        "updater": [updater["name"] for updater in updaters] if isinstance(updaters, list) else [],
        "eval_metric": [metric["name"] for metric in learner["metrics"]],
    }


def _number_or_text(value: Any) -> Any:
    """XGBoost gives numbers as text, and 0.3 as 0.300000012."""
    try:
        return int(value)
    except (TypeError, ValueError):
        try:
            return float(str(np.float32(value)))
        except (TypeError, ValueError):
            return value


def check(found: dict[str, Any], route: Route) -> None:
    """Refuse the settings under which some part of training would see one rank's rows alone."""
    _check_device(found["device"], route)
    _check_objective(found["objective"])
    check_metrics(found["eval_metric"])
    if found["booster"] not in ("gbtree", "dart"):
        raise UnsupportedError(f"booster={found['booster']} would see only one rank's rows; use gbtree or dart")
    for updater in found["updater"]:
        if updater == _HIST or (updater in _BRIDGED_UPDATERS and not route.sums_only):
            continue
        method = f"tree_method={found['tree_method']} (the updater {updater})"
        if updater in _BRIDGED_UPDATERS:
            raise UnsupportedError(f"{method} needs more than sums; use tree_method=hist, or route='rabit'")
        raise UnsupportedError(f"{method} would see only one rank's rows; use tree_method=hist")
    if found["sampling_method"] != "uniform" and found["subsample"] < 1:
        raise UnsupportedError("sampling_method=gradient_based would weigh each rank's rows apart; use uniform")
    if found.get("lambdarank_unbiased"):
        raise UnsupportedError("lambdarank_unbiased would estimate each rank's position bias apart; turn it off")


def _check_objective(name: str) -> None:
    if name == "survival:cox":
        raise UnsupportedError("survival:cox would make its risk sets within each rank's rows; use survival:aft")
    if name not in OBJECTIVES:
        raise UnsupportedError(
            f"the objective {name} has not been compared with training on pooled rows; use one that fedcomm's docs "
            "list, or a custom objective"
        )
    if RELEASE < OBJECTIVES[name]:
        first = ".".join(map(str, OBJECTIVES[name]))
        raise UnsupportedError(
            f"in XGBoost {xgboost.__version__}, {name} would take means of the ranks' own quantiles; "
            f"install XGBoost {first} or later, or use reg:pseudohubererror"
        )


def check_metrics(names: list[str]) -> None:
    for name in names:
        if name.partition("@")[0].removesuffix("-") not in _METRICS:
            raise UnsupportedError(f"the metric {name} cannot be found for the pooled rows; use another")


def model_checksum(booster: xgboost.Booster) -> str:
    """Hash what decides the predictions. Attributes, and the integer type of categories, may differ by rank."""
    if booster.num_boosted_rounds() == 0:
        return "no trees"
    learner = json.loads(booster.save_raw("json"))["learner"]
    trees = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])
    trees["model"].pop("cats", None)
    return checksum(json.dumps([learner["gradient_booster"], learner["learner_model_param"]]).encode())
