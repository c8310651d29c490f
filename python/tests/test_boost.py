"""fedcomm.boost with one party: scikit-learn's rules, the kinds of input, and the same bytes as the command."""

import io
import json
import pickle
import sys

import jobs
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import fedcomm
from fedcomm.boost import Classifier, DataWarning, Regressor, cv, describe, load_model

FEATURES = ["age", "dose", "ward"]


def patients(rows=300, seed=0):
    random = np.random.default_rng(seed)
    age, dose = random.integers(20, 90, rows), random.normal(size=rows).round(3)
    ward = random.choice(["Heart", "lung ", "7", "eye"], rows)
    risk = (age - 55) / 20 + dose + (ward == "Heart") + random.normal(size=rows)
    columns = {
        "age": age,
        "dose": np.where(random.random(rows) < 0.1, np.nan, dose),
        "ward": ward,
        "ill": risk > 0,
        "stage": np.array(["low", "Mid", "high"])[np.digitize(risk, [-1, 1])],
        "cost": risk.round(3),
        "visits": random.poisson(np.exp(risk / 3)),
        "years": (random.exponential(np.exp(-risk / 2)) + 0.1).round(3),
        "died": random.integers(0, 2, rows),
        "w": random.uniform(0.5, 2, rows).round(3),
    }
    return pd.DataFrame(columns)


ROWS = patients()
X = ROWS[FEATURES].astype({"ward": "category"})


def file_of(estimator):
    return estimator._model.file


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_checks(kind):
    results = check_estimator(kind(), on_fail=None, on_skip=None)
    failed = {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"}
    # A weight of 10 must not pass for the 10 rows that a leaf needs, or a leaf could describe one person.
    assert list(failed) == ["check_sample_weight_equivalence_on_dense_data"], failed


def test_weights_repeat_rows_but_for_the_limits_that_count_rows():
    weights = np.arange(300) % 3 + 1
    repeated = ROWS.loc[ROWS.index.repeat(weights)]
    estimator = Regressor(rounds=5, min_leaf_rows=1, max_bins=256, gradient_bits=24)
    expected = estimator.fit(repeated[["age"]], repeated["cost"]).predict(ROWS)
    np.testing.assert_allclose(estimator.fit(ROWS[["age"]], ROWS["cost"], weights).predict(ROWS), expected, atol=1e-4)


CASES = {
    "binary": (Classifier(), "ill", {}, ""),
    "words": (Classifier(subsample=0.8, seed=3), "stage", {}, "--subsample 0.8 --seed 3"),
    "positive": (Classifier(positive_class=False), "ill", {}, "--positive-class 0"),
    "weights": (Regressor(**{"lambda": 3}), "cost", {"sample_weight": "w"}, "--weight w --lambda 3"),
    "monotone": (Regressor(monotone={"age": 1}), "cost", {}, "--monotone age=1"),
    "pipeline": (Classifier(pipeline=True), "ill", {}, "--pipeline"),
    "poisson": (
        Regressor(objective="poisson"),
        "visits",
        {"exposure": "years"},
        "--objective poisson --exposure years",
    ),
    "cox": (Regressor(objective="cox"), "years", {"event": "died"}, "--objective cox --event died"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_model_is_the_commands(case, tmp_path):
    estimator, label, more, flags = CASES[case]
    data, path = tmp_path / "rows.csv", tmp_path / "model.json"
    ROWS[[*FEATURES, label, *more.values()]].to_csv(data, index=False)
    shared = ["--data", data, "--model", path]
    jobs.command("train", *shared, "--label", label, "--categorical", "ward", "--rounds", 8, *flags.split())
    fitted = clone(estimator).set_params(rounds=8).fit(X, ROWS[label], **{k: ROWS[v] for k, v in more.items()})
    fitted.save_model(tmp_path / "ours.json")
    assert (tmp_path / "ours.json").read_bytes() == path.read_bytes()

    expected = pd.read_csv(io.StringIO(jobs.command("predict", *shared).stdout))["prediction"]
    for each in (fitted, load_model(path), pickle.loads(pickle.dumps(fitted))):
        predicted = each.predict(ROWS[ROWS.columns[::-1]])
        assert list(predicted) == (list(expected) if case == "words" else pytest.approx(list(expected), rel=1e-6))
    if case == "cox":
        evaluated = json.loads(jobs.command("evaluate", *shared, "--json").stdout)
        assert fitted.score(X, ROWS[label], event=ROWS["died"]) == evaluated["concordance"]


def test_a_schema_and_an_initial_model_are_the_commands(tmp_path):
    schema, data, first, second = (tmp_path / name for name in ("study.toml", "rows.csv", "1.json", "2.json"))
    schema.write_text(
        'classes = ["low", "Mid", "high", "none"]\n[columns]\nward = { categories = ["Heart", "lung", 7, "eye"] }\n'
        'age = { range = [18, 99], missing = ["refused", 0] }\n'
    )
    rows = ROWS.assign(age=["refused", 0, *ROWS["age"][2:]], seen=pd.Timestamp(0))
    rows.to_csv(data, index=False)
    flags = ["train", "--data", data, "--label", "stage", "--rounds", 3]
    jobs.command(*flags, "--schema", schema, "--model", first)
    jobs.command(*flags, "--init-model", first, "--model", second)
    fitted = Classifier(label="stage", schema=schema, rounds=3).fit(rows)
    assert file_of(fitted) == first.read_bytes()
    assert list(fitted.classes_) == ["Mid", "high", "low", "none"]
    assert list(fitted.feature_names_in_[fitted.feature_importances_ > 0]) == ["age", "ward"]
    for initial in (first, fitted):
        assert file_of(clone(Classifier(label="stage", init_model=initial, rounds=3)).fit(rows)) == second.read_bytes()


def test_every_kind_of_table_gives_one_model():
    rows = X.assign(flag=ROWS["died"] == 1, ward=X["ward"].where(ROWS["w"] < 1.8))
    plain = rows.astype({"ward": object})
    before = rows.copy()
    expected = file_of(Classifier(rounds=4).fit(rows, ROWS["ill"]))
    pd.testing.assert_frame_equal(rows, before)
    arrow = pa.Table.from_pandas(rows)
    indexed = pa.Table.from_pandas(rows, preserve_index=True), rows.assign(**{"Unnamed: 0": range(300)})
    for table in (rows.convert_dtypes(), *indexed, arrow, pa.concat_tables([arrow[:7], arrow[7:]])):
        assert file_of(Classifier(rounds=4).fit(table, ROWS["ill"].astype("boolean"))) == expected
    for table in (plain, plain.astype(object), plain.convert_dtypes(dtype_backend="pyarrow"), pa.table(plain)):
        estimator = Classifier(rounds=4, categorical=["ward"], label="ill")
        assert file_of(estimator.fit(table, pa.array(ROWS["ill"]))) == expected

    numbers = ROWS[["age", "dose"]].to_numpy()
    hidden = np.ma.masked_array(np.nan_to_num(numbers, nan=99), np.isnan(numbers))
    arrays = (numbers, np.asfortranarray(numbers, np.float32), numbers.tolist(), hidden, pd.DataFrame(numbers))
    assert len({file_of(Regressor(rounds=4).fit(array, ROWS["cost"])) for array in arrays}) == 1


@pytest.mark.parametrize(
    "classes", [[False, True], [-1, 1], [100, 2**40 + 1], [0.0, 2.0], ["10", "9"], ["False", "True"], range(25)]
)
def test_labels_keep_their_type(classes):
    codes = np.arange(500) % len(classes)
    y = np.array(classes)[codes]
    fitted = Classifier(rounds=10, min_child_weight=0, max_bins=99).fit(codes[:, None], y)
    assert [(c, type(c)) for c in fitted.classes_.tolist()] == [(c, type(c)) for c in classes]
    assert list(fitted.predict(codes[:, None])) == list(y)


def test_early_stopping_and_xgboost():
    numbers, valid = ["age", "dose"], patients(200, seed=1)
    estimator = Classifier(rounds=300, early_stopping=3, learning_rate=0.5)
    fitted = estimator.fit(ROWS[numbers], ROWS["ill"], ROWS["w"], eval_set=[(valid[numbers].to_numpy(), valid["ill"])])
    assert fitted.rounds_ == np.argmin([each["valid"]["log_loss"] for each in fitted.history_]) + 1 < 50
    assert fitted.metrics_["valid"]["accuracy"] == pytest.approx(fitted.score(valid, valid["ill"]))
    theirs = fitted.to_xgboost().predict(xgboost.DMatrix(valid[numbers]))
    np.testing.assert_allclose(fitted.predict_proba(valid)[:, 1], theirs, rtol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "table", "y", "message"),
    [
        (Classifier(), ROWS[FEATURES], ROWS["ill"], 'column "ward": holds text .* list it in categorical'),
        (Classifier(), ROWS, ROWS["ill"], "y is named 'ill', and so is a column of X"),
        (Classifier(), X.assign(age=np.inf), ROWS["ill"], "position 0, .* infinite"),
        (Classifier(), X.assign(seen=pd.Timestamp(0)), ROWS["ill"], "has the type datetime64"),
        (Classifier(), X.assign(AGE=1), ROWS["ill"], "that of another column"),
        (Classifier(), X, ROWS["ill"][1:], "300 rows, but y has 299"),
        (Classifier(), X, ROWS["stage"].where(ROWS["ill"]), "has no label"),
        (Classifier(), X, ["yes", "Yes", "no"] * 100, "one class in two ways"),
        (Classifier(max_depth=0, reg_lambda=-1), X, ROWS["ill"], "max_depth must be from 1 to 16\nreg_lambda must"),
        (Classifier(rounds=2.5), X, ROWS["ill"], "rounds must be a whole number"),
        (Classifier(categorical=["wad"]), X, ROWS["ill"], 'no column "wad"'),
        (Classifier(early_stopping=2), X, ROWS["ill"], "give eval_set"),
        (Classifier(objective="cox"), X, ROWS["ill"], "use a Regressor"),
        (Regressor(objective="cox"), X, ROWS["years"], "event must name"),
        (Regressor(weight=ROWS["w"]), X, ROWS["cost"], "give the values to fit, as sample_weight"),
        (Regressor(schema=__file__), X, ROWS["cost"], "is not a valid schema"),
        (Regressor(init_model=__file__), X, ROWS["cost"], "test_boost.py"),
    ],
)
def test_mistakes_are_named(estimator, table, y, message):
    with pytest.raises(fedcomm.InvalidError, match=message):
        estimator.fit(table, y)


def test_an_exposure_is_never_assumed():
    fitted = Regressor(objective="poisson", rounds=3).fit(X, ROWS["visits"], exposure=ROWS["years"])
    with pytest.raises(fedcomm.InvalidError, match="exposure=1 to predict a rate"):
        fitted.predict(X)
    np.testing.assert_allclose(fitted.predict(ROWS, exposure=1) * ROWS["years"], fitted.predict(ROWS), rtol=1e-6)


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model.json"
    path.write_text("earlier")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="model.json"):
        Regressor(rounds=1).fit(X, ROWS["cost"]).save_model(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_warnings_point_at_the_caller():
    with pytest.warns(DataWarning, match="looks like a row id") as caught:
        Regressor(rounds=1).fit(X.assign(id=range(300)), ROWS["cost"])
    assert caught[0].filename == __file__


def test_progress_shows_in_a_notebook_and_not_in_a_log(monkeypatch, capsys):
    Regressor(rounds=3).fit(X, ROWS["cost"])
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys, "stdout", type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})())
    Regressor(rounds=3).fit(X, ROWS["cost"])
    assert "no other party" in sys.stdout.getvalue()
    assert "\rround 3/3: train RMSE" in sys.stdout.getvalue()


def test_a_search_works_with_no_connection():
    search = GridSearchCV(Regressor(rounds=10), {"lambda": [1e6, 1]}, cv=2, error_score="raise").fit(X, ROWS["cost"])
    assert search.best_estimator_.reg_lambda == 1


def test_a_refit_is_the_fit_of_its_parameters():
    found = cv(Classifier(rounds=40, early_stopping=2), X, ROWS["ill"], grid={"lambda": [1, 9]}, folds=3, refit=True)
    assert found["model"].rounds_ == found["best"]["flags"]["rounds"]
    assert file_of(clone(found["model"]).fit(X, ROWS["ill"])) == file_of(found["model"])


def test_a_refit_never_trains_on_its_groups():
    rows, y = X.assign(pid=ROWS["ill"] * 1000 + np.arange(len(X)) % 50), ROWS["ill"]
    model = cv(Classifier(rounds=3), rows, y, groups="pid", folds=2, refit=True)["model"]
    file = file_of(model)
    assert file_of(clone(model).fit(rows, y)) == file_of(model.fit(rows, y)) == file_of(model.fit(X, y)) == file
    assert file_of(cv(model, rows, y, groups="pid", folds=2, refit=True)["model"]) == file
    assert file_of(Classifier(rounds=3).fit(rows, y)) != file


def test_a_grid_takes_any_collection_of_values():
    def search(values):
        return cv(Classifier(rounds=2), X, ROWS["ill"], grid={"max_depth": values}, folds=2)

    assert search({2, 1}) == search(iter([1, 2])) == search([1, 2])


def test_a_description_is_the_commands(tmp_path):
    rows = ROWS.replace({"ward": {"7": "ear"}})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    printed = jobs.command("describe", "--data", tmp_path / "rows.csv", "--by", "stage", "--json").stdout
    assert describe(rows, by="stage") == json.loads(printed)
    assert "Heart" not in printed
