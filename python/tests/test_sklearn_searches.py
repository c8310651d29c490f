"""Searches and pipelines around both trainers: they choose alike at every site, or fail at every site."""

import contextlib
import io
import pickle
import runpy
import time
import warnings

import joblib
import jobs
import lightgbm
import numpy as np
import optuna
import pandas as pd
import pytest
import scipy.sparse
import sites
import sklearn.preprocessing
import xgboost
from joblib.externals.loky import get_reusable_executor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import make_scorer, r2_score, roc_auc_score
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline

import fedcomm

EXAMPLE = runpy.run_path(jobs.ROOT / "examples/python/search.py")
TRAINERS = ["lightgbm", "xgboost"]
ADVICE = "score with fedcomm.sklearn.get_scorer"


def loans(comm):
    x, y = EXAMPLE["loans"]([comm.rank], 0)
    return x[:300], y[:300]


def numeric(comm):
    x, y = loans(comm)
    return x[["age", "income"]].to_numpy(), y


def classifier(trainer, **options):
    options = {"n_estimators": 2, "max_depth": 2, "n_jobs": 1} | options
    if trainer == "xgboost":
        return xgboost.XGBClassifier(**options)
    return fedcomm.lightgbm.LGBMClassifier(verbosity=-1, **options)


def regressor(trainer):
    if trainer == "xgboost":
        return xgboost.XGBRegressor(n_estimators=2, max_depth=2, n_jobs=1)
    return fedcomm.lightgbm.LGBMRegressor(n_estimators=2, max_depth=2, n_jobs=1, verbosity=-1)


def pipeline(trainer, preprocessing):
    columns = make_column_transformer(
        (preprocessing.OrdinalEncoder(), ["purpose"]), (fedcomm.sklearn.StandardScaler(), ["age", "income"])
    )
    return make_pipeline(columns, classifier(trainer))


def searches_agree(comm, trainer):
    (x, y), scorer = loans(comm), fedcomm.sklearn.get_scorer("neg_log_loss")
    model = pipeline(trainer, fedcomm.sklearn)
    rate = f"{model.steps[-1][0]}__learning_rate"
    scoring = {"loss": scorer, "f1": fedcomm.sklearn.get_scorer("f1")}
    search = GridSearchCV(model, {rate: [0.01, 0.7]}, scoring=scoring, refit="loss", cv=2).fit(x, y)
    assert search.best_params_ == {rate: 0.7}
    saved = pickle.loads(pickle.dumps(search))

    def objective(trial):
        model = classifier(trainer, learning_rate=trial.suggest_float("rate", 0.01, 1))
        return cross_val_score(model, *numeric(comm), scoring=scorer, cv=2).mean()

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=1, n_startup_trials=2))
    study.optimize(objective, n_trials=4)
    predicted = saved.predict_proba(EXAMPLE["loans"]([0, 1, 2], 1)[0])
    return str([search.cv_results_["mean_test_f1"].tolist(), study.best_params, study.best_value, predicted.sum()])


def default_scores_are_pooled(comm, trainer):
    x, y = numeric(comm)
    weights = x[:, 0]
    for model, name in (classifier(trainer), "accuracy"), (regressor(trainer), "r2"):
        default = GridSearchCV(model, {"max_depth": [2]}, cv=2).fit(x, y, sample_weight=weights)
        scoring = {key: fedcomm.sklearn.get_scorer(key) for key in (name, "neg_mean_absolute_error")}
        several = GridSearchCV(model, {"max_depth": [2]}, scoring=scoring, refit=name, cv=2)
        assert several.fit(x, y, sample_weight=weights).best_score_ == default.best_score_
    if comm.rank == 1:  # outside a search, a rank scores alone
        assert default.score(x, y) == r2_score(y, default.predict(x))


def own_scores_choose_differently(comm, trainer):
    def own_taste(model, x, y):
        return model.learning_rate * (-1 if comm.rank == 1 else 1)

    search = GridSearchCV(classifier(trainer), {"learning_rate": [0.2, 0.3]}, scoring=own_taste, cv=2)
    with pytest.raises(fedcomm.MismatchError, match=f"(?s)rank 1 has 0.2 .*{ADVICE}"):
        search.fit(*numeric(comm))


def scorers_of_own_rows_are_refused(comm, trainer):
    (x, y), model = numeric(comm), classifier(trainer)
    advice = "would see this rank's rows alone.*scoring=fedcomm.sklearn.get_scorer"
    with pytest.raises(ValueError, match=f"(?s)All the 2 fits failed.*given by name.*{advice}"):
        GridSearchCV(model, {"max_depth": [2]}, scoring="roc_auc", cv=2).fit(x, y)
    mixed = {"pooled": fedcomm.sklearn.get_scorer("f1"), "own": "f1"}
    wrapped = make_pipeline(FixedThresholdClassifier(model))
    for estimator, scoring in (model, make_scorer(r2_score)), (model, mixed), (wrapped, None):
        with pytest.raises(fedcomm.InvalidError, match=advice):
            cross_validate(estimator, x, y, scoring=scoring, cv=2, error_score="raise")
    scores = cross_val_score(make_pipeline(model), x, y, cv=2, error_score="raise")
    assert len(set(comm.exchange(scores.tobytes()))) == 1


def unlike_searches_fail_as_a_whole(comm, trainer):
    scorer, odd = fedcomm.sklearn.get_scorer("accuracy"), comm.rank == 1
    grid = GridSearchCV(classifier(trainer), {"max_depth": [1, 2 + odd]}, scoring=scorer, cv=2)
    draws = {"max_depth": range(1, 20)}
    unseeded = RandomizedSearchCV(classifier(trainer), draws, n_iter=2, scoring=scorer, cv=2, random_state=comm.rank)
    for search in grid, unseeded:
        with pytest.raises(ValueError, match=f"(?s)All the 4 fits failed.*the search's candidates.*{ADVICE}"):
            search.fit(*numeric(comm))


def own_encoders_are_refused(comm, trainer):
    with pytest.raises(fedcomm.MismatchError, match="codes of its own; use those in fedcomm.sklearn"):
        pipeline(trainer, sklearn.preprocessing).fit(*loans(comm))


def own_statistics_are_refused(comm, trainer):
    x, y = numeric(comm)
    for step in sklearn.preprocessing.MinMaxScaler(), sklearn.preprocessing.StandardScaler(), SimpleImputer():
        inner = make_column_transformer((make_pipeline(step), [1]))
        with pytest.raises(fedcomm.InvalidError, match=f"{type(step).__name__} has learnt from this rank's rows alone"):
            make_pipeline(inner, classifier(trainer)).fit(x, y)
    shared = FrozenEstimator(sklearn.preprocessing.MinMaxScaler().fit([[18, 0], [80, 1e6]]))
    make_pipeline(SimpleImputer(strategy="constant"), shared, classifier(trainer)).fit(x, y)


def own_counts_and_words_are_refused(comm, trainer):
    x, y = loans(comm)
    encoder = sklearn.preprocessing.OneHotEncoder(max_categories=2)
    with pytest.raises(fedcomm.InvalidError, match="at rank 0, OneHotEncoder has learnt.*encoder in fedcomm.sklearn"):
        make_pipeline(encoder, classifier(trainer)).fit(x[["age"]] // 30, y)
    with pytest.raises(fedcomm.InvalidError, match="CountVectorizer has learnt.*vocabulary="):
        make_pipeline(CountVectorizer(dtype=float), classifier(trainer)).fit(x["purpose"], y)
    with pytest.raises(fedcomm.InvalidError, match="TfidfTransformer has learnt"):
        make_pipeline(TfidfVectorizer(vocabulary=["car", "home"]), classifier(trainer)).fit(x["purpose"], y)
    make_pipeline(CountVectorizer(dtype=float, vocabulary=["car", "home"]), classifier(trainer)).fit(x["purpose"], y)


def own_wrappers_are_refused(comm, trainer):
    x, y = numeric(comm)
    for wrapper in CalibratedClassifierCV, TunedThresholdClassifierCV:
        with pytest.raises(fedcomm.InvalidError, match=f"at rank 0, {wrapper.__name__} would learn.*get_scorer"):
            wrapper(classifier(trainer), cv=2).fit(x, y)

    def predictions(**transform):
        model = TransformedTargetRegressor(regressor(trainer), **transform).fit(x[:, :1], x[:, 1])
        return model.predict(np.array([[20.0], [70.0]])).tobytes()

    with pytest.raises(fedcomm.InvalidError, match="StandardScaler has learnt.*fedcomm.sklearn.StandardScaler"):
        predictions(transformer=sklearn.preprocessing.StandardScaler())
    frozen = FrozenEstimator(sklearn.preprocessing.MinMaxScaler().fit([[0], [1e6]]))
    found = predictions(func=np.log, inverse_func=np.exp)
    found += predictions(transformer=make_pipeline(frozen))
    found += predictions(transformer=fedcomm.sklearn.StandardScaler())
    assert len(set(comm.exchange(found))) == 1


def own_numbering_of_classes_is_refused(comm, trainer):
    x, y = numeric(comm)
    assert cross_val_predict(classifier(trainer), x, y, cv=2, method="predict_proba").shape == (len(y), 2)
    with pytest.raises(fedcomm.MismatchError, match="cross_val_predict has numbered.*every class at every rank"):
        cross_val_predict(classifier(trainer), x, y * (2 if comm.rank == 1 else 1), cv=2, method="predict_proba")


def own_scaling_is_refused(comm, trainer):
    x, y = numeric(comm)
    x[::7, 0] = np.nan
    frame = pd.DataFrame(x, columns=["age", "income"])
    by_sklearn = sklearn.preprocessing.StandardScaler().fit_transform(x.astype(np.float32))
    by_pandas = frame.assign(income=((frame["income"] - frame["income"].mean()) / frame["income"].std()).round(4))
    for scaled in by_sklearn, scipy.sparse.csr_matrix(by_sklearn), by_pandas:
        with pytest.raises(fedcomm.InvalidError, match="(0', .*1|'income)'] have a mean of 0.*sklearn.StandardScaler"):
            classifier(trainer).fit(scaled, y)
    # These only look alike: a balanced sign, a normal sample, and the scale of one site that all have taken.
    incomes = EXAMPLE["loans"]([0], 0)[0]["income"][:300]
    shared = (x[:, 1] - incomes.mean()) / incomes.std()
    normal = np.random.default_rng(comm.rank).normal(size=300)
    classifier(trainer).fit(np.column_stack([np.resize([-1, 1], 300), normal, shared]), y)


def models_trained_alone_are_not_scored(comm, trainer):
    x, y = numeric(comm)
    stock = xgboost.XGBClassifier if trainer == "xgboost" else lightgbm.LGBMClassifier
    with pytest.raises(fedcomm.InvalidError, match="each rank has trained a model of its own"):
        fedcomm.sklearn.get_scorer("accuracy")(stock(n_estimators=2, n_jobs=1, verbosity=0).fit(x, y), x, y)


def in_context(comm, scenario, trainer):
    """Nothing is told of the communicator, which is that of the block around."""
    with fedcomm.xgboost.CommunicatorContext() if trainer == "xgboost" else contextlib.nullcontext():
        return scenario(comm, trainer)


REFUSALS = [
    own_scores_choose_differently,
    scorers_of_own_rows_are_refused,
    unlike_searches_fail_as_a_whole,
    own_encoders_are_refused,
    own_statistics_are_refused,
    own_counts_and_words_are_refused,
    own_wrappers_are_refused,
    own_numbering_of_classes_is_refused,
    own_scaling_is_refused,
]


@pytest.fixture(scope="module")
def played():
    scenarios = {
        (scenario.__name__, trainer): (in_context, scenario, trainer)
        for scenario in [searches_agree, default_scores_are_pooled, *REFUSALS]
        for trainer in TRAINERS
    }
    scenarios |= {("alone", trainer): (models_trained_alone_are_not_scored, trainer) for trainer in TRAINERS}
    return sites.play(scenarios, jobs.tcp)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_grid_search_and_a_seeded_study_choose_alike(played, trainer):
    assert len(set(sites.returned(played["searches_agree", trainer]))) == 1


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_weighted_search_scores_all_sites_rows_by_default(played, trainer):
    sites.returned(played["default_scores_are_pooled", trainer])


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize("name", [*(scenario.__name__ for scenario in REFUSALS), "alone"])
def test_every_site_is_told(played, name, trainer):
    sites.returned(played[name, trainer])


def uses_workers(rank, trainer, backend):
    x, y = EXAMPLE["loans"]([rank], 0)
    search = GridSearchCV(classifier(trainer), {"max_depth": [1]}, cv=2, n_jobs=2 if rank == 0 else 1)
    try:
        context = fedcomm.xgboost.CommunicatorContext() if trainer == "xgboost" else fedcomm.connect()
        with context, joblib.parallel_config(backend):
            search.fit(x[["age"]], y)
    finally:
        get_reusable_executor().shutdown(kill_workers=True)


@pytest.mark.parametrize(("backend", "worker"), [("loky", "process"), ("threading", "thread")])
@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_search_with_workers_is_an_error(trainer, backend, worker):
    own, other = jobs.outcomes(jobs.tcp(2), uses_workers, trainer, backend)
    assert worker in str(own) and "n_jobs=1" in str(own), own
    assert "rank 0 aborted the job" in str(other), other


def builds_its_model_in_a_worker(rank):
    def task():  # it travels by value, so the worker knows nothing of fedcomm
        return xgboost.train({"nthread": 1}, xgboost.DMatrix([[0], [1]], [0, 1]), 1).num_boosted_rounds()

    def in_worker(function):
        return get_reusable_executor(max_workers=1).submit(function).result(jobs.LIMIT) if rank == 0 else None

    try:
        in_worker(int)  # this worker is older than the context
        with fedcomm.xgboost.CommunicatorContext():
            task()
            if rank == 0:
                with pytest.raises(fedcomm.UnsupportedError, match="a worker process .* only this rank's rows"):
                    in_worker(task)
        return in_worker(task)
    finally:
        get_reusable_executor().shutdown(kill_workers=True)


def test_a_worker_process_cannot_train_xgboost_until_the_context_has_ended():
    assert jobs.results(jobs.tcp(2), builds_its_model_in_a_worker) == [1, None]


def enters_while_a_worker_is_busy(rank, folder):
    flag = folder / str(rank)

    def task():
        for _ in range(3000):
            if flag.exists():
                return "the context came first"
            time.sleep(0.01)

    busy = get_reusable_executor(max_workers=1).submit(task)
    with fedcomm.xgboost.CommunicatorContext():
        flag.touch()
    return busy.result(jobs.LIMIT)


def test_a_context_neither_waits_for_a_busy_worker_nor_ends_its_task(tmp_path):
    assert jobs.results(jobs.tcp(2), enters_while_a_worker_is_busy, tmp_path) == ["the context came first"] * 2


def runs_the_example(rank):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="error"):
        for trainer in TRAINERS:
            EXAMPLE["main"](trainer, [rank])
    return printed.getvalue().splitlines()


def stock_search_on_the_pooled_rows(trainer, monkeypatch):
    monkeypatch.setattr(fedcomm.sklearn, "OneHotEncoder", sklearn.preprocessing.OneHotEncoder)
    monkeypatch.setattr(fedcomm.sklearn, "get_scorer", sklearn.metrics.get_scorer)
    monkeypatch.setattr(fedcomm.lightgbm, "LGBMClassifier", lightgbm.LGBMClassifier)
    x, y = EXAMPLE["loans"]([0, 1, 2], seed=2)
    return roc_auc_score(y, EXAMPLE["tune"](trainer, [0, 1, 2]).predict_proba(x)[:, 1])


def test_the_example_gives_every_party_one_model_as_good_as_that_of_the_pooled_rows(monkeypatch):
    first, *others = jobs.results(jobs.tcp(), runs_the_example)
    assert others == [first] * 2
    for trainer, line in zip(TRAINERS, first, strict=True):
        expected = stock_search_on_the_pooled_rows(trainer, monkeypatch)
        assert expected > 0.75 and float(line.split()[-1]) == pytest.approx(expected, abs=0.005)
