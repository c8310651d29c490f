"""What would not give the pooled model is refused, with the same error at every site, on every route."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sites
import xgboost
from sites import PARAMS, context, site, train, wards

import fedcomm
from fedcomm import InvalidError, MismatchError, UnsupportedError
from fedcomm.xgboost import _parameters
from fedcomm.xgboost._route import RELEASE

ODD = 1


def matrix(rank, columns="abcd", task="number", **more):
    rows = site(rank, task)
    return xgboost.DMatrix(**rows | {"data": pd.DataFrame(rows["data"][:, : len(columns)], columns=[*columns])} | more)


def unnamed(rank, width=4):
    return xgboost.DMatrix(site(rank)["data"][:, :width], site(rank)["label"])


def ward_matrix(rank, rename=lambda ward: ward):
    rows = wards(rank)
    rows["data"]["ward"] = rows["data"]["ward"].cat.rename_categories(rename)
    return xgboost.DMatrix(**rows)


def column_split(rank, kind=xgboost.DMatrix):
    return kind(**site(rank), data_split_mode=1)


def unlisted(rank):
    first = _parameters.OBJECTIVES.pop("reg:logistic")
    try:
        train(matrix(rank), {"objective": "reg:logistic"})
    finally:
        _parameters.OBJECTIVES["reg:logistic"] = first


class SwitchesToCox(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        model.set_param("objective", "survival:cox")


class KeepsOneTree(xgboost.callback.TrainingCallback):
    def after_training(self, model):
        return model[:1]


def evaluates(more):
    """Site ODD gives its evaluation set what that function returns."""
    return lambda rank, _: train(matrix(rank), evals=[(matrix(rank, **more(rank) if rank == ODD else {}), "valid")])


def undefined_at_one_site(rank, _):
    def metric(predictions, matrix):
        return "own", np.nan if rank == ODD else 1.0

    train(matrix(rank), evals=[(matrix(rank), "valid")], custom_metric=metric)


def differs(usual, odd):
    """Site ODD makes the second call."""
    return lambda rank, made: (odd if rank == ODD else usual)(rank, made)


def changes(**changed):
    """Site ODD gives train these arguments, or what these functions return."""

    def odd(rank, made):
        given = {name: value(rank, made) if callable(value) else value for name, value in changed.items()}
        return train(**{"matrix": matrix(rank)} | given)

    return differs(lambda rank, _: train(matrix(rank)), odd)


def all_use(params, task="number", **more):
    return lambda rank, _: train(matrix(rank, task=task, **more), params)


# By the words that every site is told. `made` holds what was made before the context.
OF_ONE_SITE = {
    "has 0.03 for 'eta', but rank 0 has 0.3": (MismatchError, changes(params={"learning_rate": 0.03})),
    "has 7 for 'seed'": (MismatchError, changes(params={"seed": 7})),
    "has ['mae'] for 'eval_metric'": (MismatchError, changes(params={"eval_metric": "mae"})),
    "has 9 for 'num_boost_round'": (MismatchError, changes(rounds=9)),
    "has 2 for 'early_stopping_rounds'": (MismatchError, changes(early_stopping_rounds=2)),
    "['valid'] for 'the evaluation sets'": (MismatchError, changes(evals=lambda rank, _: [(matrix(rank), "valid")])),
    "'valid' has other columns": (InvalidError, changes(evals=lambda rank, _: [(matrix(rank, "bacd"), "valid")])),
    "'the use of a starting model'": (MismatchError, changes(xgb_model=lambda _, made: made["models"][0])),
    "'the use of a custom objective'": (MismatchError, changes(obj=lambda *_: lambda s, _: (s, s))),
    "columns in another order": (MismatchError, changes(matrix=lambda rank, _: matrix(rank, "bacd"))),
    "lacks the columns ['d']": (MismatchError, changes(matrix=lambda rank, _: matrix(rank, "abc"))),
    "has 3 for 'the number of columns'": (MismatchError, lambda rank, _: train(unnamed(rank, 4 - (rank == ODD)))),
    "'the checksum of feature_weights'": (
        MismatchError,
        changes(matrix=lambda rank, _: matrix(rank, feature_weights=[1, 2, 3, 4])),
    ),
    "has 1 for 'the base margins of a row'": (
        MismatchError,
        changes(matrix=lambda rank, _: matrix(rank, base_margin=site(rank)["label"])),
    ),
    "is about to build a QuantileDMatrix, but rank 0 is about to call xgboost.train": (
        MismatchError,
        changes(matrix=lambda rank, _: xgboost.QuantileDMatrix(**site(rank))),
    ),
    "was built outside the context": (InvalidError, changes(matrix=lambda _, made: made["binned"])),
    "is in external memory": (InvalidError, changes(matrix=lambda _, made: made["external"])),
    "not whole numbers": (
        InvalidError,
        lambda rank, _: xgboost.XGBClassifier().fit(np.ones((2, 1)), [0, 0.5 if rank == ODD else 1]),
    ),
    "'the EarlyStopping callbacks'": (
        MismatchError,
        lambda rank, _: train(matrix(rank), callbacks=[xgboost.callback.EarlyStopping(rounds=2, maximize=rank == ODD)]),
    ),
    "has 3 for 'the number of columns in valid'": (
        MismatchError,
        lambda rank, _: train(unnamed(rank), evals=[(unnamed(rank, 4 - (rank == ODD)), "valid")]),
    ),
    "has 1 for 'the base margins of a row in valid'": (
        MismatchError,
        evaluates(lambda rank: {"base_margin": site(rank)["label"]}),
    ),
    "has 1 for 'the use of query groups in valid'": (
        MismatchError,
        evaluates(lambda rank: {"qid": np.arange(sites.ROWS[rank]) // 10}),
    ),
    "'the checksum of the model'": (MismatchError, lambda rank, made: made["models"][rank == ODD].eval(matrix(rank))),
    "neither can be trusted": (MismatchError, changes(callbacks=[KeepsOneTree()])),
    "ended with another model": (
        MismatchError,
        changes(callbacks=[xgboost.callback.LearningRateScheduler(lambda i: 0.3 if i < 2 else 0.1)]),
    ),
}
OF_ALL_SITES = {
    "survival:cox would make its risk sets": (UnsupportedError, all_use({"objective": "survival:cox"})),
    "use survival:aft": (UnsupportedError, lambda rank, _: train(matrix(rank), callbacks=[SwitchesToCox()])),
    "booster=gblinear": (UnsupportedError, lambda rank, _: xgboost.train({"booster": "gblinear"}, matrix(rank))),
    "tree_method=exact": (UnsupportedError, all_use({"tree_method": "exact"})),
    "gradient_based": (UnsupportedError, all_use({"sampling_method": "gradient_based", "subsample": 0.5})),
    "the metric ams@0.15": (UnsupportedError, all_use({"eval_metric": "ams@0.15"})),
    "reg:logistic has not been compared": (UnsupportedError, lambda rank, _: unlisted(rank)),
    "give qid or group": (InvalidError, all_use({"objective": "rank:ndcg"}, "binary")),
    "lambdarank_unbiased": (
        UnsupportedError,
        all_use({"objective": "rank:ndcg", "lambdarank_unbiased": True}, "queries"),
    ),
    "the queries' weights": (
        UnsupportedError,
        lambda rank, _: train(
            matrix(rank, task="queries", weight=np.ones(sites.ROWS[rank] // 10)), {"objective": "rank:ndcg"}
        ),
    ),
    "the custom metric own is NaN": (InvalidError, undefined_at_one_site),
    "rows of 'valid' for one query": (
        InvalidError,
        lambda rank, _: train(matrix(rank), {"eval_metric": "map"}, evals=[(matrix(rank, task="binary"), "valid")]),
    ),
    "drop qid": (InvalidError, all_use({"objective": "reg:squarederror"}, "queries")),
    "differ in scale_pos_weight, which is not shown": (
        MismatchError,
        lambda rank, _: train(
            matrix(rank, task="binary"), {"objective": "binary:logistic", "scale_pos_weight": 2 + (rank == ODD)}
        ),
    ),
    "look like identifiers": (
        InvalidError,
        lambda rank, _: xgboost.XGBClassifier().fit(site(rank)["data"], np.arange(sites.ROWS[rank])),
    ),
    "no rank has a row": (InvalidError, lambda rank, _: train(matrix(2))),
    "mix text and numbers": (MismatchError, lambda rank, _: train(ward_matrix(rank, ord if rank == ODD else str))),
    "column split (data_split_mode)": (UnsupportedError, lambda rank, _: train(column_split(rank))),
    "would send values of single rows": (UnsupportedError, lambda rank, _: column_split(rank, xgboost.QuantileDMatrix)),
    "xgboost.cv": (UnsupportedError, lambda rank, _: xgboost.cv(PARAMS, matrix(0))),
}
if RELEASE >= (3, 1):
    OF_ALL_SITES["categories that the starting model lacks"] = (
        InvalidError,
        lambda rank, _: train(ward_matrix(rank, str.upper), xgb_model=train(ward_matrix(rank))),
    )
if RELEASE < (3, 4):
    OF_ALL_SITES["reg:absoluteerror would take means"] = UnsupportedError, all_use({"objective": "reg:absoluteerror"})
if RELEASE < (3, 5):
    QUANTILE = {"objective": "reg:quantileerror", "quantile_alpha": 0.3}
    OF_ALL_SITES["reg:quantileerror would take means"] = UnsupportedError, all_use(QUANTILE)
    OF_ALL_SITES["one pandas.CategoricalDtype"] = MismatchError, lambda rank, _: train(ward_matrix(rank, "é{}".format))
ONLY_DIRECT = {
    "tree_method=approx": (UnsupportedError, all_use({"tree_method": "approx"})),
    "the device 'cuda'": (UnsupportedError, all_use({"device": "cuda"})),
}
OF_ONE_SITE["'the checksum of the starting model'"] = (
    MismatchError,
    lambda rank, made: train(matrix(rank), xgb_model=made["models"][rank == ODD]),
)
REFUSALS = OF_ONE_SITE | OF_ALL_SITES | ONLY_DIRECT
CASES = [("direct", words) for words in REFUSALS] + [("rabit", words) for words in OF_ONE_SITE | OF_ALL_SITES]


def tries_all(comm, route, folder):
    made = {
        "models": [train(matrix(0), {"eta": eta}) for eta in (0.3, 0.1)],
        "external": xgboost.DMatrix(sites.Batches(site(ODD), folder)) if comm.rank == ODD else None,
        "binned": xgboost.QuantileDMatrix(**site(ODD)),
    }
    errors = {}
    with context(comm=comm, route=route):
        for words in (words for own, words in CASES if own == route):
            try:
                REFUSALS[words][1](comm.rank, made)
            except fedcomm.Error as error:
                errors[words] = type(error), error.rank, str(error)
        # The job is still whole, and spellings and threads may differ.
        train(matrix(comm.rank), {"eta": 0.2, "nthread": 2} if comm.rank else {"learning_rate": 0.2})
    return errors


@functools.cache
def outcomes(route):
    with tempfile.TemporaryDirectory() as folder:
        return sites.play({route: (tries_all, route, Path(folder))})[route]


@pytest.mark.parametrize(("route", "words"), CASES)
def test_every_site_is_told(route, words):
    ((kind, rank, message),) = {errors[words] for errors in sites.returned(outcomes(route))}
    assert kind is REFUSALS[words][0] and words in message, message
    if words in OF_ONE_SITE:
        assert rank == ODD and f"rank {ODD}" in message
