"""What XGBoost and LightGBM have in common in a federation: names of categories, custom metrics and empty sites."""

import contextlib
import io

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sites
import xgboost
from sklearn import metrics

import fedcomm

LIGHTGBM = {"num_leaves": 4, "num_threads": 1, "verbosity": -1, "min_data_in_leaf": 5}
ROWS = [200, 40, 0]


def on_categories(kind):
    def fit(frame):
        y = np.arange(len(frame)) % 2
        if kind == "lightgbm":
            fedcomm.lightgbm.train(LIGHTGBM, lightgbm.Dataset(frame, y), 1)
        elif kind == "encoder":
            fedcomm.sklearn.OrdinalEncoder().fit(frame)
        elif kind == "DataIter":
            batches = sites.Batches({"data": frame, "label": y, "enable_categorical": True})
            sites.train(xgboost.DMatrix(batches, enable_categorical=True), rounds=1)
        else:
            sites.train(getattr(xgboost, kind)(frame, y, enable_categorical=True), {"max_bin": 256}, 1)

    return fit


def wards(rank, rare_rows=(0, 0, 0), **dtype):
    names = ["secret"] * rare_rows[rank] + [f"ward {rank + i % 2}" for i in range(ROWS[rank] - rare_rows[rank])]
    return pd.DataFrame({"ward": pd.Categorical(names, **dtype)})


@contextlib.contextmanager
def nothing_secret_arrives():
    heard, exchange = [], fedcomm.Comm.exchange

    def listen(comm, data):
        heard.extend(exchange(comm, data))
        return heard[-comm.size :]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fedcomm.Comm, "exchange", listen)
        yield
    assert heard and b"secret" not in b"".join(heard)


def rare_names_stay_at_their_party(comm, kind):
    rank, fit = comm.rank, on_categories(kind)
    patients = pd.DataFrame({"ward": pd.Categorical([f"secret {rank} {i}" for i in range(ROWS[rank])])})
    with nothing_secret_arrives():
        with pytest.raises(fedcomm.InvalidError, match="at north .* look like identifiers"):
            fit(patients)
        for ordered in False, True:
            with pytest.raises(fedcomm.InvalidError, match="'ward' has a category with under 10 rows") as caught:
                fit(wards(rank, (5, 4, 0), ordered=ordered))
            assert ("secret" in str(getattr(caught.value, "__notes__", ""))) == (rank < 2)
    fit(wards(rank, (5, 5, 0)))
    if kind not in ("encoder", "DataIter"):  # these see only the categories in use
        fit(wards(rank, (1, 0, 0), categories=["secret", "ward 0", "ward 1", "ward 2"]))


def scored_rows(rank):
    random = np.random.default_rng(rank)
    x = random.normal(size=(ROWS[rank], 2))
    y = (x[:, 0] + random.normal(size=len(x)) > rank - 0.5).astype(float)
    return x, y, random.uniform(0.5, 1, len(x)) * (1 + 3 * rank)


def with_metric(comm, trainer, function):
    """Return the last value of a custom metric, and the function's value for the pooled rows."""
    x, y, weights = scored_rows(comm.rank)

    def custom(scores, rows):
        return "own", function(rows.get_label(), scores, rows.get_weight())

    history = {}
    if trainer == "xgboost":
        matrix = xgboost.DMatrix(x, y, weight=weights)
        more = {"evals": [(matrix, "valid")], "custom_metric": custom, "evals_result": history}
        predict = sites.train(matrix, {"objective": "binary:logistic"}, 3, **more).inplace_predict
    else:
        train = lightgbm.Dataset(x, y, weight=weights)
        more = {"feval": lambda *given: (*custom(*given), False), "callbacks": [lightgbm.record_evaluation(history)]}
        params = LIGHTGBM | {"objective": "binary", "learning_rate": 0.5}
        predict = fedcomm.lightgbm.train(params, train, 3, [train], ["valid"], **more).predict
    x, y, weights = map(np.concatenate, zip(*map(scored_rows, range(3)), strict=True))
    return history["valid"]["own"][-1], function(y, predict(x), weights)


def custom_metrics_are_pooled_or_refused(comm, trainer):
    for function in (
        lambda y, p, w: np.mean(abs(y - p)),
        lambda y, p, w: np.average(abs(y - p), weights=w),
        lambda y, p, w: np.sqrt(np.average((y - p) ** 2, weights=w)),
        lambda y, p, w: np.sum(abs(y - p)),
    ):
        found, expected = with_metric(comm, trainer, function)
        assert found == pytest.approx(expected, rel=1e-5)
    for function in (
        lambda y, p, w: metrics.roc_auc_score(y, p),
        lambda y, p, w: metrics.recall_score(y, p > 0.5),
        lambda y, p, w: metrics.r2_score(y, p),
    ):
        with pytest.raises(fedcomm.InvalidError, match="the custom metric own is no mean"):
            with_metric(comm, trainer, function)
    own_labels = scored_rows(comm.rank)[1]
    with pytest.raises(fedcomm.InvalidError, match="fail on other rows than those of 'valid'"):
        with_metric(comm, trainer, lambda y, p, w: metrics.roc_auc_score(own_labels, p) if comm.rank < 2 else 0)


def a_file_with_only_a_header_is_an_empty_site(comm):
    lines = [f"{i},{i % 2}\n" for i in range(ROWS[comm.rank])]
    table = pd.read_csv(io.StringIO("".join(["age,ill\n", *lines])))
    x, y = table[["age"]], table["ill"]
    assert sites.train(xgboost.DMatrix(x, y), rounds=1).feature_names == ["age"]
    model = xgboost.XGBClassifier(n_estimators=1, n_jobs=1).fit(x, y, eval_set=[(x, y)], verbose=False)
    assert model.classes_.tolist() == [0, 1]


def two_sites_with_rows_are_warned(comm, trainer):
    with pytest.warns(UserWarning, match="only 2 of the 3 parties have rows"):
        on_categories(trainer)(pd.DataFrame({"age": np.arange(ROWS[comm.rank])}))


def in_context(comm, scenario, *arguments):
    with sites.context():
        return scenario(comm, *arguments)


SCENARIOS = [
    *((rare_names_stay_at_their_party, kind) for kind in ("DMatrix", "QuantileDMatrix", "DataIter")),
    *((rare_names_stay_at_their_party, kind) for kind in ("lightgbm", "encoder")),
    *((custom_metrics_are_pooled_or_refused, trainer) for trainer in ("xgboost", "lightgbm")),
    (a_file_with_only_a_header_is_an_empty_site,),
    *((two_sites_with_rows_are_warned, trainer) for trainer in ("DMatrix", "lightgbm")),
]
BY_NAME = {" ".join([scenario.__name__, *rest]): (in_context, scenario, *rest) for scenario, *rest in SCENARIOS}


@pytest.fixture(scope="module")
def played(federated):
    return sites.play(BY_NAME, federated)


@pytest.mark.parametrize("name", BY_NAME)
def test_in_a_federation(played, name):
    sites.returned(played[name])
