"""Real LightGBM through fedcomm.lightgbm.train."""

import contextlib
import os
import signal
import sys
import threading
import time

import data
import jobs
import lightgbm
import networks
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import fedcomm

BASE = {"objective": "binary", "num_leaves": 15, "num_threads": 1, "verbosity": -1, "force_col_wise": True}
TEST_ROWS = data.shard(9)[0]


def ours(rank, params, shared_bins=True, callbacks=None):
    options = {"shared_bins": shared_bins, "allow_peer_visible": not shared_bins, "callbacks": callbacks}
    booster = fedcomm.lightgbm.train(BASE | params, lightgbm.Dataset(*data.shard(rank)), 10, **options)
    return booster.predict(TEST_ROWS, raw_score=True)


def on_own_sockets(rank, params, ports):
    network = {"machines": [f"127.0.0.1:{port}" for port in ports], "local_listen_port": ports[rank]}
    booster = lightgbm.train(
        BASE | {"tree_learner": "data"} | params | network, lightgbm.Dataset(*data.shard(rank)), 10
    )
    return booster.predict(TEST_ROWS, raw_score=True)


OWN_WAYS = [
    {},
    {"use_quantized_grad": True},
    {"tree_learner": "voting", "top_k": 2},
    {"objective": "multiclass", "num_class": 2, "feature_fraction": 0.7, "bagging_fraction": 0.8, "bagging_freq": 1},
    {"objective": "l1", "num_leaves": 600, "min_data_in_leaf": 1, "num_iterations": 1},
]


def all_on_own_sockets(rank, ports):
    return [on_own_sockets(rank, params, ports[3 * i : 3 * i + 3]) for i, params in enumerate(OWN_WAYS)]


def all_in_its_own_way(rank):
    with fedcomm.connect():
        return [ours(rank, params, False) for params in OWN_WAYS]


def test_its_own_binning_predicts_what_its_own_network_does(federated):
    expected = jobs.results([{}] * 3, all_on_own_sockets, jobs.free_ports(3 * len(OWN_WAYS)))[0]
    for job in (jobs.tcp(), federated()):
        for found in jobs.results(job, all_in_its_own_way):
            for scores, wanted in zip(found, expected, strict=True):
                np.testing.assert_allclose(scores, wanted, rtol=0, atol=1e-9)


def long_records_of_splits(rank):
    with fedcomm.connect() as world:
        if rank < 2:
            two = world.group("two", [0, 1])
            train = lightgbm.Dataset(*data.shard(rank))
            boosters = [fedcomm.lightgbm.train(BASE | {"max_cat_threshold": n}, train, 3, comm=two) for n in (32, 500)]
            np.testing.assert_array_equal(*(booster.predict(TEST_ROWS) for booster in boosters))
        world.barrier()


def test_splits_that_lightgbm_reduces_in_place_of_gathering_give_the_same_model(federated):
    jobs.results(federated(), long_records_of_splits)


def rank_1_is_older(rank):
    if rank == 1:
        with fedcomm.connect() as comm:
            return comm.exchange(b'{"protocol": 1}')
    return ours(rank, {})


def test_a_rank_of_another_version_is_named():
    error = jobs.outcomes(jobs.tcp(2), rank_1_is_older)[0]
    assert isinstance(error, fedcomm.MismatchError) and error.rank == 1
    assert "speaks version 1 of fedcomm's agreement, and this rank version" in str(error)


def skewed(rank, seed=0):
    """Return a site with a range of its own in column 0, and with one column never measured."""
    random = np.random.default_rng([seed, rank])
    x = random.normal(size=(800, 4))
    x[:, 0] += 5 * rank
    x[:, 3] = np.round(x[:, 3] * 2)
    y = np.sin(2 * x[:, 0]) * 2 + x[:, 1] + x[:, 2] + x[:, 3] / 2 + random.normal(size=800) > 0
    x[:, rank + 1] = np.nan
    return x, y


def pooled(site, **options):
    parts = [site(rank, **options) for rank in range(3)]
    join = pd.concat if isinstance(parts[0][0], pd.DataFrame) else np.concatenate
    return join([x for x, _ in parts]), np.concatenate([y for _, y in parts])


def skewed_auc(rank, shared_bins, convert=np.asarray, params=BASE):
    x, y = skewed(rank)
    booster = fedcomm.lightgbm.train(params, lightgbm.Dataset(convert(x), y), 30, shared_bins=shared_bins)
    x, y = pooled(skewed, seed=1)
    return roc_auc_score(y, booster.predict(x))


def test_shared_bins_do_as_well_as_pooled_rows_where_sites_differ(federated, tmp_path):
    x, y = pooled(skewed, seed=1)
    best = roc_auc_score(y, lightgbm.train(BASE, lightgbm.Dataset(*pooled(skewed)), 30).predict(x))
    (shared,) = set(jobs.results(federated(COMMUNICATOR_LOG_LEVEL="debug"), skewed_auc, True, log=tmp_path))
    (sampled,) = set(jobs.results(jobs.tcp(), skewed_auc, True, np.asarray, BASE | {"subsample_for_bin": 1000}))
    (own,) = set(jobs.results(jobs.tcp(), skewed_auc, False))
    assert abs(shared - best) < 0.01 and abs(sampled - best) < 0.01 and own < best - 0.05
    assert (tmp_path / "0.log").read_text().count("only sums leave") == 1


def every_form(rank):
    forms = [
        np.asfortranarray,
        scipy.sparse.csr_matrix,
        pd.DataFrame,
        lambda x: [x[:100], x[100:]],
        lambda x: pa.table({str(i): pa.array(column, from_pandas=True) for i, column in enumerate(x.T)}),
    ]
    x, y = skewed(rank)
    x[0, 0] = np.inf
    with fedcomm.connect() as comm:
        boosters = [fedcomm.lightgbm.train(BASE, lightgbm.Dataset(form(x), y), 3, comm=comm) for form in forms]
    return len({booster.predict(x).tobytes() for booster in boosters})


def test_every_form_of_table_gives_the_same_model():
    assert jobs.results(jobs.tcp(2), every_form) == [1, 1]


def wards(rank, seed=0):
    """Return a site that has only some of the wards, and of the codes, that decide the label."""
    random = np.random.default_rng([seed, rank])
    ward, code = random.integers(2 * rank, 2 * rank + 4, 400), 1000 + random.integers(rank, rank + 9, 400)
    frame = pd.DataFrame({"ward": pd.Categorical([f"ward {n}" for n in ward]), "code": code})
    return frame, (ward % 2 + code % 2).astype(float)


def categorical_error(rank):
    params = BASE | {"objective": "l2", "learning_rate": 0.5, "min_data_per_group": 5, "cat_column": "name:ward,code"}
    x, y = wards(rank)
    booster = fedcomm.lightgbm.train(params, lightgbm.Dataset(x, y, categorical_feature=["ward", "code"]), 25)
    assert "cat_threshold" in booster.model_to_string() and len(booster.pandas_categorical[0]) == 8
    return max(abs(booster.predict(x) - y).max() for x, y in (wards(other, seed=1) for other in range(3)))


def test_categories_that_only_some_sites_have_mean_the_same_everywhere():
    assert max(jobs.results(jobs.tcp(), categorical_error)) < 0.05


def validation(rank):
    """Site 1's labels are noise, so alone it would stop at once. Site 2 has no rows to validate on."""
    x, y = data.shard(rank, seed=1)
    weights = np.random.default_rng(rank).uniform(0.5, 2, len(y))
    rows = [600, 100, 0][rank]
    return x[:rows], (np.roll(y, 1) if rank == 1 else y)[:rows], weights[:rows]


def stops_early(rank, params):
    x, y, weights = validation(rank)
    train, history = lightgbm.Dataset(*data.shard(rank)), {}
    booster = fedcomm.lightgbm.train(
        BASE | params | {"learning_rate": 0.3},
        train,
        200,
        valid_sets=[train, lightgbm.Dataset(x, y, weight=weights, reference=train)],
        feval=lambda scores, dataset: ("mean score", np.average(scores, weights=dataset.get_weight()), False),
        callbacks=[lightgbm.early_stopping(5, first_metric_only=True), lightgbm.record_evaluation(history)],
    )
    return booster.best_iteration, history["valid_1"], booster.model_to_string()


@pytest.mark.parametrize(
    "params",
    [
        {"metric": ["binary_logloss", "auc", "average_precision", "binary_error"]},
        {"objective": "l2", "metric": "rmse,l1,r2"},
    ],
    ids=["binary", "regression"],
)
def test_all_stop_on_the_same_round_by_the_metric_of_the_pooled_rows(federated, params):
    (best, history, text), *others = jobs.results(federated(), stops_early, params)
    assert 3 < best < 100 and all(other[:2] == (best, history) for other in others)

    # LightGBM's own metrics of the pooled rows, for a model that adds nothing to these scores.
    x, y, weights = (np.concatenate(part) for part in zip(*map(validation, range(3)), strict=True))
    booster = lightgbm.Booster(model_str=text)
    scored = lightgbm.Dataset(x, y, weight=weights, init_score=booster.predict(x, raw_score=True))
    expected = {result[1]: result[2] for result in lightgbm.Booster(BASE | params, scored).eval_train()}
    expected["mean score"] = np.average(booster.predict(x), weights=weights)
    assert expected.keys() == history.keys()
    for metric, value in expected.items():
        tolerance = 1e-3 if metric in ("auc", "average_precision") else 1e-6
        assert history[metric][best - 1] == pytest.approx(value, abs=tolerance), metric


def watches(rank):
    train, seen = lightgbm.Dataset(*data.shard(rank)), []

    def watch(env):
        seen.append(env.evaluation_result_list[0][2])

    booster = fedcomm.lightgbm.train(BASE, train, 1, valid_sets=[train], callbacks=[watch])
    return seen[0], booster.best_score["training"]["binary_logloss"]


def test_a_callback_of_the_users_own_sees_the_pooled_metric():
    first, second = jobs.results(jobs.tcp(2), watches)
    assert len({*first, *second}) == 1


def ranks_queries(rank):
    x, y = data.shard(rank)
    train = lightgbm.Dataset(x, y, group=[20] * (len(y) // 20))
    params = BASE | {"objective": "lambdarank", "eval_at": 5}
    booster = fedcomm.lightgbm.train(params, train, 3, valid_sets=[train])
    return booster.best_score["training"]["ndcg@5"], booster.predict(x)


def test_ranking_metrics_weigh_each_query_alike():
    found = jobs.results(jobs.tcp(), ranks_queries)
    x, y = pooled(data.shard)
    scored = lightgbm.Dataset(x, y, group=[20] * (len(y) // 20), init_score=np.concatenate([s for _, s in found]))
    expected = lightgbm.Booster(BASE | {"objective": "lambdarank", "eval_at": 5}, scored).eval_train()[0][2]
    assert [value for value, _ in found] == pytest.approx([expected] * 3)


def continues(rank):
    def squared_error(scores, dataset):
        return scores - dataset.get_label(), np.ones(len(scores))

    params = BASE | {"objective": squared_error}
    with fedcomm.connect() as comm:

        def train(rounds, start=None):
            dataset = lightgbm.Dataset(*data.shard(rank))
            return fedcomm.lightgbm.train(params, dataset, rounds, init_model=start, comm=comm)

        np.testing.assert_allclose(train(2, train(3)).predict(TEST_ROWS), train(5).predict(TEST_ROWS), atol=1e-9)


def test_a_custom_objective_continues_from_an_earlier_model():
    jobs.results(jobs.tcp(2), continues)


def frame(rank, columns="abcdefgh", labels=1):
    x, y = data.shard(rank)
    return lightgbm.Dataset(pd.DataFrame(x[:, : len(columns)], columns=list(columns)), y * labels)


# What rank 1 passes in place of the others' arguments, and what all are told.
MISTAKES = [
    (lambda: {"params": BASE | {"random_state": 7}}, "has 7 for 'seed', but rank 0 has None"),
    (lambda: {"params": BASE | {"max_leaves": 9, "num_leaves": None}}, "has 9 for 'num_leaves'"),
    (lambda: {"num_boost_round": 4}, "has 4 for 'num_boost_round'"),
    (lambda: {"valid_sets": [frame(1)]}, "the evaluation sets"),
    (lambda: {"train_set": frame(1, "abcdefg")}, "lacks the columns ['h']"),
    (lambda: {"train_set": frame(1, "bacdefgh")}, "another order"),
    (lambda: {"train_set": frame(1, "uvw")}, "vertical splits are not supported"),
    (lambda: {"train_set": frame(1).set_categorical_feature(["a"])}, "the categorical columns"),
    (lambda: {"train_set": frame(1).construct()}, "already constructed"),
    (lambda: {"train_set": frame(1).set_reference(frame(1))}, "has a reference"),
    (lambda: {"train_set": lightgbm.Dataset("rows.csv")}, "load its rows"),
    (lambda: {"train_set": lightgbm.Dataset(np.empty((0, 8)), []), "shared_bins": False}, "has no rows"),
    (lambda: {"train_set": frame(1).set_label([1, 0])}, "one label for each row"),
    (lambda: {"train_set": frame(1, labels=np.nan)}, "a missing label"),
    (lambda: {"train_set": frame(1).set_init_score(np.ones(700))}, "the use of init_score"),
    (lambda: {"train_set": frame(1).set_position(np.ones(700))}, "position bias"),
    (lambda: {"callbacks": [lightgbm.early_stopping(3)]}, "the early_stopping callbacks"),
    (lambda: {"train_set": frame(1, labels=-1), "params": {"objective": "poisson"}}, "a label is negative"),
    (lambda: {"train_set": frame(1, labels=2), "params": {"objective": "xentropy"}}, "not from 0 to 1"),
    (lambda: {"train_set": frame(1, labels=3), "params": {"objective": "softmax", "num_class": 3}}, "not from 0 to 2"),
    (lambda: {"train_set": frame(1, labels=0.5).set_group([700]), "params": {"app": "lambdarank"}}, "whole number"),
    (lambda: {"params": {"objective": "lambdarank"}}, "needs queries"),
    (lambda: {"params": {"objective": "novel"}}, "has not been compared"),
    (lambda: {"params": {"objective": "l1", "colsample_bytree": 0.5}}, "use the objective huber"),
    (lambda: {"params": {"objective": "quantile", "subsample": 0.5, "subsample_freq": 1}}, "with bagging"),
    (lambda: {"params": {"objective": "mape", "num_leaves": 512}}, "over 511 leaves"),
    (lambda: {"train_set": frame(1).set_weight(np.arange(700)), "params": {"objective": "mape"}}, "use l1"),
    (lambda: {"params": BASE | {"subsample": 0.001, "subsample_freq": 1}}, "less than one row"),
    (lambda: {"params": BASE | {"metric": "auc_mu"}}, "use multi_logloss"),
    (lambda: {"params": BASE | {"cegb_penalty_feature_lazy": [1] * 8}}, "cegb"),
    (lambda: {"params": BASE | {"mc_method": "advanced"}}, "monotone_constraints_method=basic"),
    (lambda: {"params": BASE | {"use_quantized_grad": True, "boost_from_average": False}}, "boost_from_average"),
    (lambda: {"params": BASE | {"forcedbins_filename": "absent.json"}}, "forcedbins_filename cannot be read"),
    (lambda: {"valid_sets": [frame(1, "bacdefgh")]}, "other columns than train_set"),
    (lambda: {"train_set": lightgbm.Dataset(pd.DataFrame({"a": pd.cut([1, 2], 2)}))}, "neither text nor numbers"),
    (lambda: {"train_set": lightgbm.Dataset(pd.DataFrame({"a": ["x"]}))}, "convert it to numbers"),
    (lambda: {"params": BASE | {"forcedbins_filename": __file__}}, "for 'forcedbins_filename'"),
    (lambda: {"params": BASE | {"forced_splits": "absent.json"}}, "cannot force splits"),
    (lambda: {"params": BASE | {"tree": "feature"}}, "use data or voting"),
    (lambda: {"params": BASE | {"linear_trees": True}}, "linear_tree"),
    (lambda: {"params": BASE | {"workers": "127.0.0.1:1"}}, "LightGBM's own network"),
    (lambda: {"params": BASE | {"num_machines": 5}}, "num_machines is not 2"),
    (lambda: {"params": BASE | {"tree_learner": "voting", "use_quantized_grad": True}}, "crashes LightGBM"),
]


def mistakes(rank):
    with fedcomm.connect() as comm:
        for change, words in MISTAKES:
            arguments = {"params": BASE, "train_set": frame(rank), "num_boost_round": 2}
            with pytest.raises((fedcomm.MismatchError, fedcomm.InvalidError, fedcomm.UnsupportedError)) as caught:
                fedcomm.lightgbm.train(**arguments | (change() if rank == 1 else {}), comm=comm)
            assert words in str(caught.value) and "rank 1" in str(caught.value) and caught.value.rank == 1
        with pytest.raises(fedcomm.InvalidError, match="no rank has a label above 0"):
            fedcomm.lightgbm.train({"objective": "tweedie"}, frame(rank, labels=0))
        with pytest.raises(fedcomm.UnsupportedError, match="use scale_pos_weight"):
            fedcomm.lightgbm.train(BASE | {"neg_bagging_fraction": 0.5}, frame(rank, labels=rank))
        with pytest.MonkeyPatch.context() as patch, pytest.raises(fedcomm.UnsupportedError, match="4.7 or later"):
            patch.setattr("fedcomm.lightgbm._objectives._RELEASE", (4, 6))
            fedcomm.lightgbm.train({"objective": "mape"}, frame(rank))
        with pytest.raises(fedcomm.InvalidError, match="the custom metric own is NaN on some rank's rows of 'valid_0'"):
            own = ("own", np.nan if rank else 1.0, True)
            fedcomm.lightgbm.train(BASE, frame(rank), 2, [frame(rank)], feval=lambda *_: own)
        # Spellings and threads may differ.
        params = BASE | ({"eta": 0.2, "num_threads": 2} if rank else {"learning_rate": 0.2})
        return fedcomm.lightgbm.train(params, frame(rank), 2, comm=comm).num_trees()


def test_every_rank_is_told_of_one_ranks_mistake_before_training():
    assert jobs.results(jobs.tcp(2), mistakes) == [2, 2]


def drifts(rank):
    ours(rank, {}, callbacks=[lightgbm.reset_parameter(learning_rate=lambda _: 0.1 + rank / 10)])


def test_ranks_that_end_with_different_models_all_fail():
    for error in jobs.outcomes(jobs.tcp(2), drifts):
        assert isinstance(error, fedcomm.MismatchError) and "another model" in str(error)


def turns_on_sampling(rank):
    ours(rank, {"objective": "l1"}, callbacks=[lightgbm.reset_parameter(feature_fraction=lambda _: 0.3)])


def test_pooled_leaves_are_never_given_to_another_tree():
    for error in jobs.outcomes(jobs.tcp(2), turns_on_sampling):
        assert isinstance(error, fedcomm.UnsupportedError) and "two different trees" in str(error)


def loses_its_network(rank):
    def free(env):
        lightgbm.basic._LIB.LGBM_NetworkFree()

    ours(rank, {}, callbacks=[free])


def test_lightgbm_never_goes_on_alone():
    for error in jobs.outcomes(jobs.tcp(2), loses_its_network):
        assert isinstance(error, fedcomm.Error | lightgbm.basic.LightGBMError), error


def learns_serially(rank):
    parameters = fedcomm.lightgbm._parameters
    for_ranks = parameters.for_ranks
    parameters.for_ranks = lambda *arguments: for_ranks(*arguments) | {"tree_learner": "serial"}
    ours(rank, {})


def test_a_round_without_the_other_ranks_is_an_error():
    errors = jobs.outcomes(jobs.tcp(2), learns_serially)
    assert all(isinstance(error, fedcomm.Error) for error in errors)
    assert any("made a round without the other ranks" in str(error) for error in errors)


def rank_1_dies(rank, folder, when):
    if rank == 1 and when == "binning":
        lightgbm.Dataset.construct = lambda _: data.die(folder)
    ours(rank, {}, False, [lambda env: rank == 1 and env.iteration == 3 and data.die(folder)])


@pytest.mark.parametrize("when", ["binning", "boosting"])
def test_a_killed_party_is_named_within_seconds(job, when, tmp_path):
    for error in jobs.outcomes(job, rank_1_dies, tmp_path, when)[::2]:
        assert (type(error), error.rank) == (fedcomm.PeerLostError, 1), error
        assert data.seconds_to_hear(tmp_path, error) < 10


def interrupted(rank):
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def pause(env):
        if env.iteration == 0 and rank == 0:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        elif env.iteration == 0:
            time.sleep(2)

    ours(rank, {}, callbacks=[pause])


def test_ctrl_c_ends_a_wait_inside_lightgbm():
    own, other = jobs.outcomes(jobs.tcp(2), interrupted)
    assert isinstance(own, KeyboardInterrupt)
    assert (type(other), other.rank) == (fedcomm.AbortedError, 0)


def test_a_cut_link_to_the_hub_changes_nothing(federated):
    job = federated()
    with contextlib.closing(networks.Relay(("127.0.0.1", federated.port), cut_after=1_000_000)) as relay:
        job[1]["COMMUNICATOR_ADDRESS"] = relay.address
        np.testing.assert_array_equal(jobs.results(job, ours, {}), jobs.results(federated(), ours, {}))
    assert relay.cuts == 3


def test_a_world_of_one_is_plain_lightgbm():
    with fedcomm.connect(communicator="local") as comm:
        found = fedcomm.lightgbm.train(BASE, frame(0), 3, comm=comm)
    assert found.model_to_string() == lightgbm.train(BASE, frame(0), 3).model_to_string()


def test_the_example_trains_a_good_model(tmp_path):
    example, sites = jobs.ROOT / "examples/python/train_lightgbm.py", jobs.ROOT / "examples/data/site-{rank}.csv"
    done = jobs.command("run", "-n", 3, sys.executable, example, sites, tmp_path / "{rank}.txt")
    assert float(done.stdout.split()[-1]) > 0.97
