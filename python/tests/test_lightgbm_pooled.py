"""LightGBM on unlike sites, one of them empty, against LightGBM on the pooled rows with the same bins."""

import contextlib
import json

import jobs
import lightgbm
import numpy as np
import pytest
import sites

import fedcomm
from fedcomm.lightgbm._objectives import SPELLINGS

# Across ranks LightGBM estimates a leaf's rows from its hessians, so here only the hessians limit a leaf.
BASE = {"num_leaves": 4, "num_threads": 1, "verbosity": -1, "learning_rate": 0.3, "max_bin": 31, "force_col_wise": True}
EXACT = BASE | {"min_data_in_leaf": 0, "min_sum_hessian_in_leaf": 5}
TOLERANCE = 1e-6
ROUNDS = 5


def squared_error(scores, dataset):
    return scores - dataset.get_label(), np.ones(len(scores))


def site(rank, task, weighted=False, seed=0):
    """Return the arguments of a site's Dataset. Site 1 has only zeros, or lacks a class. Only site 0 has weights."""
    if task == "wards":
        return {name: sites.wards(rank, seed)[name] for name in ("data", "label")}
    kind = {"counts": "positive", "offsets": "classes", "unweighed": "binary"}.get(task, task)
    rows = (sites.weighted if weighted else sites.site)(rank, kind, seed)
    if task == "offsets":
        rows["init_score"] = np.nan_to_num(rows["data"][:, 1:]).astype(np.float64) / 4
    if task == "unweighed":
        rows["weight"] = np.full(sites.ROWS[rank], float(rank != 1))
    if task == "counts":
        rows["label"] = np.round(rows["label"]) * (rank != 1)
    if task == "queries":
        rows["group"] = np.unique(rows.pop("qid", []), return_counts=True)[1]
    return rows


def pooled(task, weighted=False, seed=0):
    return sites.pooled(site, task, weighted, seed)


OBJECTIVES = {
    "regression": ("number", {}),
    "regression_l1": ("number", {}),
    "huber": ("number", {}),
    "fair": ("number", {}),
    "poisson": ("counts", {}),
    "quantile": ("number", {"alpha": 0.8}),
    "mape": ("positive", {}),
    "gamma": ("positive", {}),
    "tweedie": ("counts", {}),
    "binary": ("binary", {"is_unbalance": True}),
    "multiclass": ("classes", {"num_class": 3}),
    "multiclassova": ("classes", {"num_class": 3}),
    "cross_entropy": ("binary", {}),
    "cross_entropy_lambda": ("binary", {}),
    "lambdarank": ("queries", {}),
    "custom": ("number", {"objective": squared_error, "metric": "l2"}),
}
CASES = {
    f"{name}{', weighted' * weighted}": (task, {"objective": name} | more, weighted)
    for name, (task, more) in OBJECTIVES.items()
    for weighted in (False, True)
    if (name, weighted) != ("mape", True)
} | {
    "l1 of tied labels": ("counts", {"objective": "mae"}, False),
    "mape of tied labels": ("counts", {"objective": "mape"}, False),
    "l1 from zero": ("number", {"objective": "l1", "boost_from_average": False}, False),
    "l1 with no split": ("number", {"objective": "l1", "min_gain_to_split": 1e9}, False),
    "no split, from zero": ("number", {"min_gain_to_split": 1e9, "boost_from_average": False}, False),
    "categories": ("wards", {"objective": "l1", "min_data_per_group": 1}, False),
    "init_score": ("offsets", {"objective": "multiclass", "num_class": 3}, False),
    "a site with no weight": ("unweighed", {"objective": "cross_entropy"}, False),
    "square roots": ("positive", {"reg_sqrt": True}, True),
    "dart": ("number", {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}, False),
    "forest": ("counts", {"objective": "poisson", "boosting": "rf", "feature_fraction": 0.5}, False),
    "constraints": ("number", {"monotone_constraints": [0, 1, 0, 0], "path_smooth": 0, "lambda_l1": 1}, False),
}


def both(comm, task, params, weighted, train=None, rounds=ROUNDS, seed=0, init_model=None):
    """Return the raw scores and the metrics of our model, and at rank 0 those of the pooled rows too."""

    def outcome(function, rows, valid_rows):
        history = {}
        sets = [rows, lightgbm.Dataset(**valid_rows)]
        callbacks = [lightgbm.record_evaluation(history)]
        booster = function(params, rows, rounds, sets, init_model=init_model, callbacks=callbacks)
        metrics = [values[-1] for by_name in history.values() for values in by_name.values()]
        return booster.predict(pooled(task, seed=2)["data"], raw_score=True), metrics

    train = train or lightgbm.Dataset(**site(comm.rank, task, weighted, seed))
    ours = outcome(fedcomm.lightgbm.train, train, site(comm.rank, task, weighted, seed + 1))
    if comm.rank != 0:
        return ours, None
    same_bins = lightgbm.Dataset(**pooled(task, weighted, seed), reference=train)
    return ours, outcome(lightgbm.train, same_bins, pooled(task, weighted, seed + 1))


def assert_pooled(outcomes):
    outcomes = sites.returned(outcomes)
    scores, metrics = outcomes[0][1]
    assert metrics
    for (found_scores, found_metrics), _ in outcomes:
        np.testing.assert_allclose(found_scores, scores, rtol=0, atol=TOLERANCE)
        np.testing.assert_allclose(found_metrics, metrics, rtol=TOLERANCE)


def random_settings(comm, seed):
    random = np.random.default_rng(seed)
    name = random.choice(["regression", "regression_l1", "quantile", "mape", "huber"])
    params = {"objective": name, "alpha": random.uniform(0.1, 0.9), "num_leaves": random.integers(2, 9)}
    params |= {"max_depth": random.integers(1, 5), "max_cat_threshold": random.integers(1, 40)}
    return both(comm, "number", EXACT | params, name != "mape" and seed % 2 == 1, seed=10 + seed)


def continued(comm, objective):
    params = EXACT | {"objective": objective}
    first = fedcomm.lightgbm.train(params, lightgbm.Dataset(**site(comm.rank, "number")), 2)
    return both(comm, "number", params, False, init_model=first)


def second_trial(comm):
    """The first trial has other bins, another objective and a starting model."""
    train = lightgbm.Dataset(**site(comm.rank, "counts"))
    first = fedcomm.lightgbm.train(BASE | {"objective": "poisson", "max_bin": 3, "min_data_in_leaf": 150}, train, 2)
    fedcomm.lightgbm.train(BASE | {"objective": "poisson", "zero_as_missing": True}, train, 2, init_model=first)
    fresh = both(comm, "counts", EXACT, False)
    again = both(comm, "counts", EXACT, False, train)
    np.testing.assert_array_equal(again[0][0], fresh[0][0])
    return again


# These draw at random, or depend on the estimate of a leaf's rows, so only their losses can be compared.
NEAR = {
    "binary, default limits": ("binary", {"objective": "binary"}),
    "multiclass, default limits": ("classes", {"objective": "multiclass", "num_class": 3}),
    "rank_xendcg": ("queries", {"objective": "rank_xendcg", "eval_at": 10}),
    "bagging": ("number", {"bagging_fraction": 0.5, "bagging_freq": 1}),
    "goss": ("number", {"data_sample_strategy": "goss", "top_rate": 0.4, "other_rate": 0.3}),
}


# In deep trees with these, the serial learner skips splits that the data-parallel one finds.
DEEP = {
    "lambda_l2": 10,
    "min_gain_to_split": 0.5,
    "monotone_constraints": [1, 1, 0, 0],
}


def deep_trees(comm, more):
    """Return how far our scores are from those of LightGBM's own network, on two halves of the shuffled pooled rows."""
    params = BASE | {"num_leaves": 31, "min_data_in_leaf": 5} | more
    train = lightgbm.Dataset(**site(comm.rank, "number"))
    ours = fedcomm.lightgbm.train(params, train, ROUNDS)
    ports = json.loads(comm.exchange(json.dumps(jobs.free_ports(2)).encode())[0])
    if comm.rank > 1:
        return 0
    x, y = pooled("number")["data"], pooled("number")["label"]
    half = np.random.default_rng(0).permutation(len(y))[comm.rank :: 2]
    rows = lightgbm.Dataset(x[half], y[half], reference=train)
    network = {"machines": [f"127.0.0.1:{port}" for port in ports], "local_listen_port": ports[comm.rank]}
    stock = lightgbm.train(params | network | {"tree_learner": "data", "pre_partition": True}, rows, ROUNDS)
    stock.free_network()
    return abs(ours.predict(x) - stock.predict(x)).max()


def four_rows_with_bagging(comm):
    rows = {name: values[: 4 if comm.rank == 1 else None] for name, values in site(comm.rank, "number").items()}
    params = BASE | {"bagging_fraction": 0.3, "bagging_freq": 1}
    booster = fedcomm.lightgbm.train(params, lightgbm.Dataset(**rows), 20)
    whole = pooled("number")
    return np.mean((booster.predict(whole["data"]) - whole["label"]) ** 2) / whole["label"].var()


def close_values(comm):
    """Float32 merges neighbours in all but the last column. Sites have odd or even steps alone."""

    def rows(rank):
        steps = np.arange(sites.ROWS[rank]) % 5 * 2 + rank % 2
        far = np.where(steps < 5, -1.6e12, 1.7e12)
        return np.column_stack([20240101 + steps, 1.7e9 + 5 * steps, far + steps, steps / 10]), np.sin(steps)

    x, y = rows(comm.rank)
    all_x, all_y = map(np.concatenate, zip(*map(rows, sites.EVERY), strict=True))
    params = EXACT | {"num_leaves": 12, "max_bin": 255}
    for i in range(4):
        ours = fedcomm.lightgbm.train(params, lightgbm.Dataset(x[:, [i]], y), 2)
        stock = lightgbm.train(params, lightgbm.Dataset(all_x[:, [i]], all_y), 2)
        np.testing.assert_allclose(ours.predict(all_x[:, [i]]), stock.predict(all_x[:, [i]]), rtol=0, atol=TOLERANCE)


def nothing_to_split(comm):
    rows = site(comm.rank, "number")
    booster = fedcomm.lightgbm.train(BASE, lightgbm.Dataset(np.ones_like(rows["data"]), rows["label"]), 3)
    return booster.predict(np.ones((1, 4)))[0]


EXACT_SCENARIOS = (
    {name: (both, task, EXACT | params, weighted) for name, (task, params, weighted) in CASES.items()}
    | {f"random settings {seed}": (random_settings, seed) for seed in range(8)}
    | {f"{objective}, continued": (continued, objective) for objective in ("l2", "l1")}
    | {"a second trial": (second_trial,)}
)


@pytest.fixture(scope="module")
def played():
    near = {name: (both, task, BASE | params, False, None, 15) for name, (task, params) in NEAR.items()}
    others = {function.__name__: (function,) for function in (four_rows_with_bagging, nothing_to_split, close_values)}
    deep = {name: (deep_trees, {name: value}) for name, value in DEEP.items()}
    return sites.play(EXACT_SCENARIOS | near | deep | others)


def test_every_allowed_objective_is_compared():
    assert {*OBJECTIVES, "rank_xendcg"} == set(SPELLINGS)


@pytest.mark.parametrize("name", EXACT_SCENARIOS)
def test_the_model_and_the_metrics_are_those_of_the_pooled_rows(played, name):
    assert_pooled(played[name])


@pytest.mark.parametrize("name", NEAR)
def test_the_loss_is_within_a_tenth_of_that_of_the_pooled_rows(played, name):
    outcomes = sites.returned(played[name])
    for (_, metrics), _ in outcomes:
        np.testing.assert_allclose(metrics, outcomes[0][1][1], rtol=0.1)


@pytest.mark.parametrize("name", DEEP)
def test_deep_trees_are_those_of_lightgbms_data_parallel_learner(played, name):
    assert max(sites.returned(played[name])) < TOLERANCE


def test_bagging_may_draw_no_row_at_a_small_site(played):
    (unexplained,) = set(sites.returned(played["four_rows_with_bagging"]))
    assert unexplained < 0.5


def test_values_that_float32_would_merge_get_the_bins_of_the_pooled_rows(played):
    sites.returned(played["close_values"])


def test_with_no_feature_to_split_the_model_is_the_pooled_mean(played):
    expected = pooled("number")["label"].mean()
    assert sites.returned(played["nothing_to_split"]) == pytest.approx([expected] * 4)


def test_masked_sums_give_the_same(tmp_path):
    names = ["binary, weighted", "multiclass", "tweedie", "quantile, weighted"]
    with contextlib.closing(jobs.Federation(tmp_path, [*jobs.PARTIES, "east"])) as federation:
        for outcomes in sites.play({name: EXACT_SCENARIOS[name] for name in names}, federation).values():
            assert_pooled(outcomes)
