"""fedcomm.boost with several parties, in Python and on the command line."""

import json
import os
import re
import signal
import threading
import time

import jobs
import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OrdinalEncoder
from test_boost import FEATURES, ROWS, X, file_of

import fedcomm
from fedcomm.boost import Classifier, Regressor, cv

pytestmark = pytest.mark.filterwarnings("ignore::fedcomm.boost.DataWarning")

# The first site lacks a class, and the last is empty.
YOUNG = (ROWS["age"] < 40) & (ROWS["stage"] != "high")
SITES = [ROWS[YOUNG], ROWS[~YOUNG], ROWS[:0]]
OPTIONS = {"rounds": 5, "categorical": ["ward"]}
GRID = {"max_depth": [1, 3]}


def fit_labels(rank):
    rows = SITES[rank]
    table = rows[FEATURES[::-1] if rank else FEATURES]
    labels = [rows["stage"], rows["ill"], (rows["stage"] == "high") * 500 + 400]
    with fedcomm.connect():
        fitted = [Classifier(**OPTIONS).fit(table, y) for y in labels]
    return [
        (file_of(each), repr(each.classes_), dict(zip(table, each.feature_importances_, strict=True)))
        for each in fitted
    ]


def test_unlike_sites_give_the_pooled_model(federated):
    first, *others = jobs.results(federated(), fit_labels)
    assert others == [first, first]
    assert first[0][0] == file_of(Classifier(**OPTIONS).fit(X, ROWS["stage"]))
    assert [classes for _, classes, _ in first[1:]] == ["array([False,  True])", "array([400, 900])"]


def share(rank, folder, task):
    rows = SITES[rank].assign(patient=SITES[rank].index // 2)
    if rank == 1:
        rows[[*FEATURES, "stage", "w", *["patient"] * (task == "cv")]].to_csv(folder / "rows.csv", index=False)
        flags = "--label stage --weight w --categorical ward --rounds 5"
        flags += " --json --folds 3 --grid max-depth=1,3 --group patient" * (task == "cv")
        paths = ["--data", folder / "rows.csv", "--model", folder / "model.json", "--report", folder / "report.html"]
        printed = jobs.command(task, *paths, *flags.split()).stdout
        return (folder / "model.json").read_bytes(), json.loads(printed) if task == "cv" else None
    estimator = Classifier(**OPTIONS, label="stage", allow_report=True)
    if task == "train":
        return file_of(estimator.fit(rows[FEATURES], rows["stage"].tolist(), rows["w"])), None
    options = {"grid": GRID, "folds": 3, "groups": rows["patient"], "sample_weight": rows["w"], "refit": True}
    found = cv(estimator, rows[FEATURES], rows["stage"], **options)
    return file_of(found.pop("model")), found


@pytest.mark.parametrize("task", ["train", "cv"])
def test_python_and_the_command_share_a_job(task, federated, tmp_path):
    first, *others = jobs.results(federated(), share, tmp_path, task)
    assert others == [first, first]
    assert (tmp_path / "report.html").stat().st_size > 10_000
    assert task == "train" or len(first[1]["candidates"]) == 2


def leave_out(rank, folder):
    os.chdir(folder)
    rows = ROWS[rank::3]
    cv(Classifier(**OPTIONS), rows[FEATURES], rows["stage"], leave_site_out=True)


def test_each_party_records_its_consent_to_be_a_fold(federated, tmp_path):
    jobs.results(federated(), leave_out, tmp_path)
    for rank in range(3):
        (record,) = tmp_path.glob(f"cv-*.rank-{rank}.record")
        assert json.loads(record.read_text())["flags"] == {"leave-site-out": "true"}


def search(rank):
    rows = SITES[rank]
    fold = rows.index % 2
    folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(2)]
    pipeline = make_pipeline(fedcomm.sklearn.SimpleImputer(), Regressor(rounds=5))
    searcher = GridSearchCV(pipeline, {"regressor__max_depth": [1, 3]}, cv=folds, error_score="raise")
    with fedcomm.connect():
        return searcher.fit(rows[["age", "dose"]], rows["cost"]).cv_results_["mean_test_score"].tolist()


def test_a_search_scores_the_pooled_rows():
    scores = []
    for depth in (1, 3):
        for k in range(2):
            train, test = ROWS[ROWS.index % 2 != k], ROWS[ROWS.index % 2 == k]
            train, test = (part[["age", "dose", "cost"]].fillna(train["dose"].mean()) for part in (train, test))
            scores.append(Regressor(rounds=5, max_depth=depth, label="cost").fit(train).score(test))
    for found in jobs.results(jobs.tcp(), search):
        assert found == pytest.approx(np.reshape(scores, (2, 2)).mean(axis=1))


def slip(rank, mistake):
    table, y, estimator = SITES[rank][["age", "dose"]], SITES[rank]["ill"], Classifier(rounds=2)
    if mistake == "encoder":
        table, estimator = SITES[rank][["age"]], make_pipeline(OrdinalEncoder(), estimator)
    if mistake == "regressor":
        y, estimator = y.astype(int), Classifier(rounds=1_000_000)  # too many to find out afterwards
    if mistake == "standardised":
        table = (table - table.mean()) / table.std()
    # The block outlives the error, as in a notebook, so the others must learn of it from the fit.
    with fedcomm.connect():
        if rank == 1:
            table = {"cell": table.assign(age="Smith"), "shape": np.array(["Smith"])}.get(mistake, table)
            y = {"name": y.to_numpy(), "length": y[1:], "spelling": y.map({True: "Smith", False: "smith"})}.get(
                mistake, y
            )
            estimator = make_pipeline(MinMaxScaler(), estimator) if mistake == "scaler" else estimator
            if mistake == "regressor":
                estimator = Regressor(rounds=1_000_000)
        with pytest.raises(Exception) as caught:
            estimator.fit(table, y)
    return str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("cell", 'rank 1 aborted .* column "age": holds text'),
        ("spelling", "rank 1 aborted .* one class in two ways"),
        ("shape", "rank 1 aborted .* raised ValueError"),
        ("length", "rank 1 aborted .* give one for each row"),
        ("scaler", "rank 1 aborted .* MinMaxScaler has learnt"),
        ("regressor", "a Classifier at rank 0 needs classes, but another party asks for regression"),
        ("standardised", '"age".*"dose" have a mean of 0'),
        ("encoder", "an encoder fitted on one rank's rows has codes of its own"),
        ("name", 'label is "ill" at rank 0; "label" at rank 1\n.* label=\'diagnosis\''),
    ],
)
def test_one_partys_mistake_ends_the_job_and_shows_no_cell(mistake, message):
    other, _ = jobs.results(jobs.tcp(2), slip, mistake)
    assert re.search(message, other), other
    assert "Smith" not in other


def interrupt(rank, waiting, marker):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with fedcomm.connect():
        if rank == 0:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        while rank == 1 and waiting and not marker.exists():
            time.sleep(0.02)
        try:
            Regressor(rounds=1_000_000, max_depth=1).fit(X, ROWS["cost"])
        except BaseException as error:  # noqa: BLE001 (the test inspects it)
            marker.touch()
            return error


@pytest.mark.parametrize("waiting", [False, True])
def test_ctrl_c_ends_a_fit_and_tells_the_others(waiting, tmp_path):
    own, other = jobs.outcomes(jobs.tcp(2), interrupt, waiting, tmp_path / "interrupted")
    assert isinstance(own, KeyboardInterrupt)
    assert isinstance(other, fedcomm.AbortedError)
    assert "rank 0 aborted the job: it raised KeyboardInterrupt" in str(other)


def run_page(_, folder):
    os.chdir(folder)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (jobs.ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(block, names)  # noqa: S102 (our own manual)
        os.environ.update(COMMUNICATOR="local", COMMUNICATOR_RANK="0", COMMUNICATOR_WORLD_SIZE="1")
    return names["cohort"]["rows"], names["search"]["best"]["auc"], names["falls"].rounds_


def test_the_manuals_examples(tmp_path):
    (tmp_path / "examples").symlink_to(jobs.ROOT / "examples")
    for rows, auc, rounds in jobs.results(jobs.tcp(), run_page, tmp_path):
        assert (rows, rounds) == (569, 100)
        assert auc > 0.97
    assert len({file.read_bytes() for file in tmp_path.glob("model-?.json")}) == 1
