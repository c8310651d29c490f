"""fedcomm.boost with differential privacy."""

import json

import jobs
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from test_boost import FEATURES, file_of, patients

import fedcomm
from fedcomm.boost import Classifier, DataWarning, Regressor, cv, describe, load_model

ROWS, HELD_OUT = patients(6000), patients(3000, seed=1)
SITES = [ROWS[ROWS["age"] < 40], ROWS[ROWS["age"] >= 40], ROWS[:0]]
COLUMNS = "[columns]\nage = {}\ndose = {}\nward = {categories = ['Heart', 'lung', '7', 'eye']}\n"


@pytest.fixture
def schema(tmp_path):
    (tmp_path / "cost.toml").write_text(COLUMNS)
    (tmp_path / "ill.toml").write_text("classes = [false, true]\n" + COLUMNS)
    return tmp_path / "ill.toml"


def runs_in(ledger):
    return json.loads(jobs.command("ledger", "--json", ledger).stdout)["total"]["runs"]


def share(rank, schema):
    rows, folder = SITES[rank], schema.parent
    ledger = folder / f"{rank}.ledger"
    if rank == 1:
        rows.to_csv(folder / "rows.csv", index=False)
        paths = ["--data", folder / "rows.csv", "--schema", schema, "--model", folder / "m.json", "--ledger", ledger]
        jobs.command("train", *paths, "--label", "ill", "--epsilon", "3", "--delta", "1e-5")
        return (folder / "m.json").read_bytes(), None
    fitted = Classifier(schema=schema, epsilon=3, ledger=ledger, budget=3)
    fitted.fit(rows[FEATURES], rows["ill"], eval_set=None if rank else (HELD_OUT[FEATURES], HELD_OUT["ill"]))
    return file_of(fitted), fitted.metrics_


def test_python_and_the_command_share_a_private_job(federated, schema):
    (first, metrics), (second, _), (third, same) = jobs.results(federated(), share, schema)
    assert first == second == third and metrics == same
    assert metrics["valid"]["auc"] > 0.8 and metrics["train"].keys() == {"rows"}
    assert [runs_in(schema.parent / f"{rank}.ledger") for rank in range(3)] == [1, 1, 1]
    loaded = load_model(schema.parent / "m.json")
    assert (loaded.privacy_["epsilon"], loaded.privacy_["parties"], loaded.privacy_["colluders"]) == (3, 3, 1)


def stumble(rank, schema, mistake):
    X, y = SITES[rank][FEATURES], SITES[rank]["ill"]
    if rank == 1:
        X, y = {"length": (X, y[1:]), "schema": (X.assign(ward="secret"), y), "type": (object(), y)}[mistake]
    try:
        Classifier(schema=schema, epsilon=1, ledger=schema.parent / f"{rank}.ledger").fit(X, y)
    except (fedcomm.Error, TypeError, ValueError) as error:
        return str(error)


@pytest.mark.parametrize("mistake", ["length", "schema", "type"])
def test_the_others_hear_no_cause_and_pay_nothing(mistake, schema):
    heard, own, _ = jobs.results(jobs.tcp(), stumble, schema, mistake)
    assert heard.endswith("its own output says why") and "its own output" not in own
    assert not any(ledger.read_text() for ledger in schema.parent.glob("*.ledger"))


def test_runs_add_up_in_a_ledger_and_stop_at_its_budget(schema):
    X, ledger = ROWS[FEATURES], schema.parent / "own.ledger"
    regressor = Regressor(schema=schema.with_name("cost.toml"), epsilon=3, ledger=ledger, budget=4.5)
    assert regressor.fit(X, ROWS["cost"]).score(HELD_OUT[FEATURES], HELD_OUT["cost"]) > 0.5
    table = describe(ROWS, by="ill", schema=schema, epsilon=3, ledger=ledger, budget=4.5)
    assert table["rows"] == pytest.approx(6000, abs=150) and table["privacy"]["epsilon"] == 3
    with pytest.raises(fedcomm.InvalidError, match="past the budget"):
        regressor.fit(X, ROWS["cost"])
    assert runs_in(ledger) == 2


def test_a_run_without_a_ledger_is_still_counted(schema, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(schema.parent / "state"))
    pipeline = make_pipeline(FunctionTransformer(), Classifier(schema=schema, epsilon=1))
    pipeline.fit(ROWS[FEATURES], ROWS["ill"])
    with pytest.warns(DataWarning, match="in 2 runs"):
        pipeline.fit(ROWS[FEATURES], ROWS["ill"])
    assert runs_in(schema.parent / "state" / "fedcomm" / "default.ledger") == 2


def test_what_would_break_the_guarantee_is_refused(schema):
    X, y = ROWS[FEATURES], ROWS["ill"]

    def private(**changes):
        return Classifier(**{"schema": schema, "epsilon": 1} | changes)

    for words, attempt in {
        "epsilon must be from": lambda: private(epsilon=0).fit(X, y),
        "epsilon needs schema": lambda: private(schema=None).fit(X, y),
        "max_depth cannot be used with epsilon": lambda: private(max_depth=3).fit(X, y),
        "weight cannot be used with epsilon": lambda: private().fit(X, y, ROWS["w"]),
        "budget needs ledger": lambda: private(budget=3).fit(X, y),
        "need epsilon, without": lambda: private(epsilon=None, ledger="l").fit(X, y),
        "and colluders need epsilon": lambda: describe(X, schema=schema, delta=1e-6),
        "cv cannot be used": lambda: cv(private(), X, y),
        "cannot be private": lambda: cv(private(epsilon=None), X, y, grid={"epsilon": [1]}),
        "a search or cross-validation": lambda: cross_val_score(private(), X, y, error_score="raise"),
        "CalibratedClassifierCV cannot wrap": lambda: CalibratedClassifierCV(private()).fit(X, y),
        "OneVsRestClassifier cannot wrap": lambda: OneVsRestClassifier(private()).fit(X, y),
        "OrdinalEncoder cannot come before": lambda: make_pipeline(OrdinalEncoder(), private()).fit(X, y),
    }.items():
        with pytest.raises(fedcomm.InvalidError, match=words):
            attempt()
