"""Whole programs as people write them, on unlike sites, and the shared bins on random tables."""

import functools
import pickle

import numpy as np
import pytest
import scipy.sparse
import sites
import xgboost
from sites import PARAMS, context, pooled, site, train, wards
from sklearn.metrics import mean_absolute_error, roc_auc_score
from xgboost import train as imported_earlier
from xgboost.core import _LIB

import fedcomm
from fedcomm.xgboost._route import RELEASE

NAMES_KEPT = RELEASE >= (3, 1)
WRAPPER = {"n_jobs": 1, "max_depth": 3, "n_estimators": 5}


def xy(rows):
    return rows["data"], rows["label"]


def coarse(rows):
    """With few values, every way of binning gives each a bin, so plain XGBoost on the pooled rows is the reference."""
    return rows | {"data": np.round(rows["data"] * 2) if "enable_categorical" not in rows else rows["data"].round()}


def own_wards(rank, seed=0):
    return coarse(wards(rank, seed, shared=not NAMES_KEPT))


def close(got, expected, limit=1e-5):
    np.testing.assert_allclose(got, expected, rtol=0, atol=limit)


def a_site_lacks_a_class(comm, route):
    x, y = xy(coarse(site(comm.rank, "classes")))
    all_x, all_y = xy(coarse(pooled(site, "classes")))
    with context(comm=comm, route=route):
        model = xgboost.XGBClassifier(**WRAPPER, eval_metric="auc").fit(x, y, eval_set=[(x, y)], verbose=False)
    expected = xgboost.XGBClassifier(**WRAPPER, eval_metric="auc")
    expected.fit(all_x, all_y, eval_set=[(all_x, all_y)], verbose=False)
    close(pickle.loads(pickle.dumps(model)).predict_proba(all_x), expected.predict_proba(all_x))
    close(model.evals_result()["validation_0"]["auc"], expected.evals_result()["validation_0"]["auc"], 1e-3)


def a_regressor_with_categories_stops_early(comm, route):
    def fitted(rows, valid):
        more = {"n_estimators": 60, "learning_rate": 0.9, "early_stopping_rounds": 2, "enable_categorical": True}
        model = xgboost.XGBRegressor(**WRAPPER | more, eval_metric=mean_absolute_error)
        return model.fit(*xy(rows), eval_set=[xy(valid)], verbose=False)

    rank = comm.rank
    if route == "rabit":  # on which XGBoost refuses categories at a site with no rows
        if not sites.ROWS[rank]:
            return
        comm = comm.group("with rows", [0, 1, 3])
    with context(comm=comm, route=route):
        model = fitted(own_wards(rank), own_wards(rank, seed=1))
    expected = fitted(pooled(own_wards), pooled(own_wards, seed=1))
    assert 0 < model.best_iteration == expected.best_iteration < 57
    close(model.predict(own_wards(3)["data"]), expected.predict(own_wards(3)["data"]))


def a_matrix_has_trained_alone_before(comm, route):
    rows = own_wards if NAMES_KEPT else lambda rank: coarse(site(rank))
    matrix = xgboost.DMatrix(**rows(comm.rank if sites.ROWS[comm.rank] else 0))
    matrix = matrix if sites.ROWS[comm.rank] else matrix.slice([])
    if matrix.num_row():
        train(matrix)
    with context(comm=comm, route=route):
        booster = imported_earlier(PARAMS, matrix, 4)
    everything = xgboost.DMatrix(**pooled(rows))
    close(booster.predict(everything), train(everything).predict(everything))


def a_ranker_and_a_forest(comm, route):
    def fitted(rows):
        ranker = xgboost.XGBRanker(**WRAPPER).fit(*xy(rows), qid=rows.get("qid", np.empty(0, int)))
        return ranker, xgboost.XGBRFClassifier(**WRAPPER, subsample=1).fit(*xy(rows))

    with context(comm=comm, route=route):
        ranker, forest = fitted(coarse(site(comm.rank, "queries")))
    everything = coarse(pooled(site, "queries"))
    expected_ranker, expected_forest = fitted(everything)
    close(ranker.predict(everything["data"]), expected_ranker.predict(everything["data"]))
    close(forest.predict_proba(everything["data"]), expected_forest.predict_proba(everything["data"]))


def a_regressor_with_categories_is_continued(comm, route):
    def fitted(first, second):
        model = xgboost.XGBRegressor(**WRAPPER, enable_categorical=True).fit(*xy(first))
        return xgboost.XGBRegressor(**WRAPPER, enable_categorical=True).fit(*xy(second), xgb_model=model)

    with context(comm=comm, route=route):
        model = fitted(own_wards(comm.rank), own_wards(comm.rank, seed=1))
    expected = fitted(pooled(own_wards), pooled(own_wards, seed=1))
    close(model.predict(own_wards(1)["data"]), expected.predict(own_wards(1)["data"]))


def a_context_with_no_round_warns(comm, route):
    with pytest.warns(UserWarning, match="worker process"), context(comm=comm, route=route):
        pass


def rows_are_sampled(comm, route):
    """The draws are not those of the pooled run, but the context finds one model at all sites."""
    params = {"objective": "binary:logistic", "subsample": 0.7, "colsample_bylevel": 0.7}
    with context(comm=comm, route=route):
        booster = train(xgboost.DMatrix(**site(comm.rank, "binary")), params, rounds=10)
    x, y = xy(pooled(site, "binary", seed=1))
    assert roc_auc_score(y, booster.inplace_predict(x)) > 0.75


def an_evaluation_set_takes_its_bins_from_a_plain_matrix(comm, route):
    history = {}
    with context(comm=comm, route=route):
        matrix = xgboost.DMatrix(**site(comm.rank))
        valid = xgboost.QuantileDMatrix(**site(comm.rank), ref=matrix, max_bin=PARAMS["max_bin"])
        train(matrix, evals=[(matrix, "plain"), (valid, "binned")], evals_result=history)
    close(history["binned"]["rmse"], history["plain"]["rmse"])


def the_script_makes_its_own_calls(comm, route):
    collective = xgboost.collective
    with context(comm=comm, route=route):
        assert (collective.get_rank(), collective.get_world_size()) == (comm.rank, 4) and collective.is_distributed()
        assert collective.broadcast(f"from {comm.rank}", 1) == "from 1"
        assert collective.allreduce(np.array([comm.rank, -comm.rank]), collective.Op.MAX).tolist() == [3, 0]
        with pytest.raises(fedcomm.InvalidError, match="one context at a time"), context(comm=comm):
            pass
        train(xgboost.DMatrix(**site(comm.rank)))


def weights_can_be_cleared_between_rounds(comm, route):
    def trained(rows):
        matrix = xgboost.DMatrix(**rows, weight=1 + 9 * (rows["label"] > 0))
        booster = xgboost.Booster(sites.PARAMS, [matrix])
        booster.update(matrix, 0)
        matrix.set_weight(np.empty(0))
        booster.update(matrix, 1)
        return booster

    with context(comm=comm, route=route):
        booster = trained(coarse(site(comm.rank)))
    everything = coarse(pooled(site))
    close(booster.inplace_predict(everything["data"]), trained(everything).inplace_predict(everything["data"]))


def xgboost_is_left_as_it_was(comm, route):
    def state():
        owners = xgboost.DMatrix, xgboost.QuantileDMatrix, xgboost.Booster, xgboost.XGBClassifier, xgboost.callback
        alone = train(xgboost.DMatrix(**site(0)), {"colsample_bynode": 0.5, "seed": 3}).save_raw()
        return [dict(vars(owner)) for owner in owners], xgboost.get_config(), alone

    before = state()
    with context(comm=comm, route=route):
        train(xgboost.DMatrix(**site(comm.rank)))
    with pytest.raises(fedcomm.UnsupportedError), context(comm=comm, route=route):
        train(xgboost.DMatrix(**site(comm.rank)), {"objective": "survival:cox"})
    assert state() == before and not xgboost.collective.is_distributed()
    assert not hasattr(xgboost.Booster.update, "__wrapped__") and not hasattr(
        _LIB.XGBoosterUpdateOneIter, "__wrapped__"
    )


def approx_trains_on_xgboosts_own_sketches(comm, route):
    with context(comm=comm, route=route):
        booster = train(xgboost.DMatrix(**coarse(site(comm.rank))), {"tree_method": "approx"})
    everything = xgboost.DMatrix(**coarse(pooled(site)))
    close(booster.predict(everything), train(everything, {"tree_method": "approx"}).predict(everything))


def random_table(seed):
    """Return columns of every scale and sign, with ties, outliers and gaps, and the number of bins."""
    random = np.random.default_rng(seed)
    shape = int(random.choice([1, 7, 400, 3000])), 300 if seed == 0 else 6
    x = random.standard_cauchy(shape) * 10.0 ** random.integers(-20, 20, shape[1])
    x += random.choice([0, 1e3, -1e3], shape[1])
    x[:, 1], x[:, 2], x[:, 3] = random.integers(-3, 4, shape[0]), -np.abs(x[:, 2]), 0
    x[random.random(shape) < random.random(shape[1]) ** 3] = np.nan
    return x.astype(np.float32), int(random.choice([2, 16, 256, 700]))


def bins_depend_on_the_rows_alone_and_hold_every_value(comm, route):
    with context(comm=comm, route=route):
        for seed in range(8):
            x, bins = random_table(seed)
            owners = np.random.default_rng(seed).choice(comm.size, len(x), p=[0.7, 0.05, 0, 0.25])
            matrix = xgboost.QuantileDMatrix(x[owners == comm.rank], max_bin=bins)
            starts, cuts = matrix.get_quantile_cut()
            at_one_site = xgboost.QuantileDMatrix(x[::-1][: len(x) * (comm.rank == 2)], max_bin=bins)
            assert cuts.tobytes() == at_one_site.get_quantile_cut()[1].tobytes()
            for column, own in zip(x.T, np.split(cuts, starts[1:-1].astype(int)), strict=True):
                values = column[~np.isnan(column)]
                assert len(own) <= bins + 1 and np.all(own[0] <= values) and np.all(values < own[-1])
                rows = np.bincount(np.searchsorted(own, values, "right"), minlength=1)
                ties = np.unique(values, return_counts=True)[1].max(initial=0)
                assert rows.max() <= 2 * len(values) / bins + max(ties, 20), (seed, bins)
        train(xgboost.DMatrix(scipy.sparse.eye(20, 30, comm.rank, format="csr"), np.arange(20)))


ON_BOTH = [
    a_site_lacks_a_class,
    a_regressor_with_categories_stops_early,
    a_matrix_has_trained_alone_before,
    the_script_makes_its_own_calls,
    xgboost_is_left_as_it_was,
]
ON_DIRECT = [
    a_ranker_and_a_forest,
    a_regressor_with_categories_is_continued,
    a_context_with_no_round_warns,
    rows_are_sampled,
    weights_can_be_cleared_between_rounds,
    an_evaluation_set_takes_its_bins_from_a_plain_matrix,
    bins_depend_on_the_rows_alone_and_hold_every_value,
]
PROGRAMS = {"direct": ON_BOTH + ON_DIRECT, "rabit": [*ON_BOTH, approx_trains_on_xgboosts_own_sketches]}


@functools.cache
def outcomes(route):
    return sites.play({program.__name__: (program, route) for program in PROGRAMS[route]})


@pytest.mark.parametrize(("route", "name"), [(route, p.__name__) for route in PROGRAMS for p in PROGRAMS[route]])
def test_program(route, name):
    sites.returned(outcomes(route)[name])
