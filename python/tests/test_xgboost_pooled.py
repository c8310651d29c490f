"""On unlike sites in a federation, the direct route gives what XGBoost gives on the pooled rows with the same cuts."""

import contextlib
import functools

import jobs
import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.sparse
import sites
import xgboost
from sites import PARAMS, Batches, context, pooled, site, train, wards, weighted

from fedcomm.xgboost._parameters import OBJECTIVES
from fedcomm.xgboost._route import RELEASE

BINS = PARAMS["max_bin"]
WITH_ROWS = [rank for rank in sites.EVERY if sites.ROWS[rank]]
NAMES_KEPT = RELEASE >= (3, 1)

TASKS = {
    **dict.fromkeys(["binary:hinge", "binary:logistic", "binary:logitraw", "reg:logistic"], ("binary", {})),
    **dict.fromkeys(["multi:softmax", "multi:softprob"], ("classes", {"num_class": 3})),
    **dict.fromkeys(["rank:map", "rank:ndcg", "rank:pairwise"], ("queries", {})),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie", "reg:squaredlogerror"], ("positive", {})),
    **dict.fromkeys(["reg:squarederror", "reg:pseudohubererror", "reg:absoluteerror", "reg:normal"], ("number", {})),
    "reg:quantileerror": ("number", {"quantile_alpha": [0.2, 0.7]}),
    "reg:expectileerror": ("number", {"expectile_alpha": [0.2, 0.7]}),
    "survival:aft": ("times", {}),
}


def plain(rows, folder):
    return xgboost.DMatrix(**rows)


def binned(rows, folder):
    return xgboost.QuantileDMatrix(**rows, max_bin=BINS)


def from_batches(rows, folder):
    return xgboost.QuantileDMatrix(Batches(rows), max_bin=BINS, enable_categorical=True)


def external(rows, folder):
    return xgboost.DMatrix(Batches(rows, folder), enable_categorical=True)


def external_binned(rows, folder):
    return xgboost.ExtMemQuantileDMatrix(Batches(rows, folder), max_bin=BINS)


def sparse(rows, folder):
    present = ~np.isnan(rows["data"])  # the zeros of column 3 are stored, and are not missing
    stored = scipy.sparse.coo_matrix((rows["data"][present], np.nonzero(present)), shape=present.shape)
    return xgboost.DMatrix(**rows | {"data": stored.tocsr()})


def with_a_missing_code(rows, folder):
    return binned(rows | {"data": np.nan_to_num(rows["data"], nan=-999), "missing": -999}, folder)


def codes(rank, seed=0):
    rows = site(rank, seed=seed)
    rows["data"][:, 3] = np.arange(len(rows["data"])) % 4 + 2 * rank
    return rows | {"feature_types": ["q", "q", "q", "c"], "enable_categorical": True}


def ward_numbers(rank, seed=0):
    rows = wards(rank, seed)
    ward = np.array([ord(name) for name in rows["data"]["ward"]], np.int32)
    return rows | {"data": rows["data"].assign(ward=pd.Categorical(ward))}


def from_arrow(rows, folder):
    if not len(rows["label"]):
        return binned(rows, folder)
    columns = {name: pyarrow.array(column.tolist()) for name, column in rows["data"].items()}
    return binned(rows | {"data": pyarrow.table(columns | {"ward": columns["ward"].dictionary_encode()})}, folder)


def with_margins(rank, seed=0):
    rows = site(rank, seed=seed)
    return rows | {"base_margin": rows["label"] / 3}


def squared_error(scores, matrix):
    return scores - matrix.get_label().reshape(scores.shape), np.ones_like(scores)


def mean_error(scores, matrix):
    return "own", np.abs(scores - matrix.get_label()).mean()


def evaluated(matrix, valid, params, **more):
    history = {}
    booster = train(matrix, params, evals=[(matrix, "train"), (valid, "valid")], evals_result=history, **more)
    return booster, history


def continued(matrix, valid, params):
    return evaluated(matrix, valid, params, xgb_model=train(matrix, params))


def by_hand(matrix, valid, params):
    """Labels change halfway, and one rank predicts and saves without the others."""
    booster = xgboost.Booster(PARAMS | params, [matrix])
    for i in range(4):
        if i == 2:
            matrix.set_label(matrix.get_label() * 2)
        booster.update(matrix, i)
        if xgboost.collective.get_rank() == 0:
            booster.predict(valid), booster.save_raw()
    return booster, {"valid": {"rmse": [float(booster.eval(valid).split(":")[1])]}}


def with_own_gradients(matrix, valid, params):
    booster = xgboost.Booster(PARAMS | params, [matrix])
    for i in range(4):
        grad, hess = squared_error(booster.predict(matrix, training=True), matrix)
        booster.boost(matrix, i, grad=grad, hess=hess)
    return booster, {}


SHARED_BINS = {}  # the tasks differ only in their labels


def compare(comm, folder, make, params, build=plain, fit=evaluated, ranks=sites.EVERY):
    """Return this site's predictions and metrics, and at one site those of the pooled rows."""
    if comm.rank not in ranks:
        return None
    everything = xgboost.DMatrix(**pooled(make))
    features = getattr(make, "func", make), tuple(ranks)

    def result(booster, history):
        metrics = {f"{name}-{metric}": values for name in history for metric, values in history[name].items()}
        return metrics | {
            "predictions": booster.predict(everything),
            "margins": booster.predict(everything, output_margin=True),
        }, bytes(booster.save_raw())

    with comm.group("sites", ranks) as group, context(comm=group):
        if features not in SHARED_BINS:
            SHARED_BINS[features] = binned(make(comm.rank), folder)
        got = fit(build(make(comm.rank), folder), xgboost.DMatrix(**make(comm.rank, seed=1)), params)
    if comm.rank != 1:
        return result(*got), None
    matrix = xgboost.QuantileDMatrix(**pooled(make), ref=SHARED_BINS[features], max_bin=BINS)
    return result(*got), result(*fit(matrix, xgboost.DMatrix(**pooled(make, seed=1)), params))


def task(name, make=site):
    return functools.partial(make, task=name)


def scenarios():
    found = {}
    for objective, first in OBJECTIVES.items():
        name, params = TASKS[objective]
        if RELEASE < first:
            continue
        params = params | {"objective": objective}
        found[objective] = task(name), params, plain, evaluated, WITH_ROWS
        # An empty site makes all sites use weights, under which a quantile might be found in another way.
        unweighted = name == "queries" or objective == "reg:quantileerror"
        found[f"{objective} with an empty site"] = task(name, site if unweighted else weighted), params
    areas = {"eval_metric": ["auc", "aucpr"]}
    binary, own_wards = {"objective": "binary:logistic"}, functools.partial(wards, shared=not NAMES_KEPT)
    found |= {
        "QuantileDMatrix": (site, {}, binned),
        "QuantileDMatrix with weights at one site": (weighted, {}, binned, evaluated, WITH_ROWS),
        "DataIter": (site, {}, from_batches),
        "external memory": (site, {}, external),
        "sparse input": (site, {}, sparse),
        "a code for missing values": (site, {}, with_a_missing_code),
        "categories by code": (codes, {}),
        "categories by name": (own_wards, {}),
        "categories by name in a QuantileDMatrix": (own_wards, {}, binned),
        "categories by name in a continued model": (own_wards, {}, plain, continued),
        "base margins": (with_margins, {}),
        "two targets": (task("two numbers"), {}),
        "two targets in one tree": (task("two numbers"), {"multi_strategy": "multi_output_tree"}),
        "dart": (site, {"booster": "dart", "rate_drop": 0.5}),
        "a forest": (site, {"num_parallel_tree": 2, "colsample_bynode": 0.6, "colsample_bytree": 0.8, "seed": 5}),
        "lossguide": (site, {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0}),
        "constraints": (site, {"monotone_constraints": "(0,1,0,0)", "interaction_constraints": "[[0,1],[2,3]]"}),
        "a continued model": (site, {}, plain, continued),
        "a loop by hand": (site, {}, plain, by_hand),
        "gradients by hand": (site, {}, plain, with_own_gradients),
        "a custom objective": (site, {}, plain, functools.partial(evaluated, obj=squared_error)),
        "a custom objective of two targets": (
            task("two numbers"),
            {},
            plain,
            functools.partial(evaluated, obj=squared_error),
        ),
        "a custom metric": (site, {}, plain, functools.partial(evaluated, custom_metric=mean_error)),
        "the areas of two classes": (task("binary", weighted), binary | areas),
        "the areas of three classes": (task("classes"), {"objective": "multi:softprob", "num_class": 3} | areas),
        "the metrics of queries": (task("queries"), {"objective": "rank:ndcg", "eval_metric": QUERY_METRICS}),
        "the metrics of classes": (task("binary", weighted), binary | {"eval_metric": ["error", "error@0.3"]}),
        "the metrics of numbers": (task("positive", weighted), {"objective": "reg:gamma", "eval_metric": METRICS}),
    }
    if NAMES_KEPT:
        found["categories that are numbers"] = ward_numbers, {}
        found["categories by name in an Arrow table"] = wards, {}, from_arrow
        found["categories by name in a DataIter"] = wards, {}, from_batches
        found["categories by name in external memory"] = wards, {}, external
    if RELEASE >= (3, 0):
        found["ExtMemQuantileDMatrix"] = site, {}, external_binned
    if RELEASE >= (3, 4):
        found["the areas of two labels"] = task("two flags"), binary | areas
    return found


QUERY_METRICS = ["auc", "aucpr", "ndcg@3", "map-", "pre@2"]
METRICS = ["rmse", "rmsle", "mae", "mape", "mphe", "poisson-nloglik", "gamma-deviance", "tweedie-nloglik@1.5"]
SCENARIOS = scenarios()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with contextlib.closing(jobs.Federation(folder, [f"site-{rank}" for rank in sites.EVERY])) as federation:
        return sites.play({name: (compare, folder, *scenario) for name, scenario in SCENARIOS.items()}, federation)


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_site_gets_the_predictions_and_metrics_of_the_pooled_rows(outcomes, name):
    found = [outcome for outcome in sites.returned(outcomes[name]) if outcome]
    expected, _ = found[1][1]
    assert np.ptp(expected["margins"]) > 0.01
    assert len({model for (_, model), _ in found}) == 1
    for (got, _), _ in found:
        assert got.keys() == expected.keys()
        for key in expected:
            # The areas count rows as tied if they share one of 4,096 bins.
            limit = 1e-3 if "-auc" in key and "areas" in name else 1e-5
            np.testing.assert_allclose(got[key], expected[key], rtol=0, atol=limit, err_msg=key)
