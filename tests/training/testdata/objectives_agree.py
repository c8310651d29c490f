"""Check Poisson, Tweedie and Cox models of unlike sites against XGBoost on the pooled rows."""

import io
import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pandas as pd
import xgboost
from sklearn import metrics

warnings.simplefilter("error", UserWarning)  # as XGBoost raises its own
rng = np.random.default_rng(int(sys.argv[2]))
NEWEST = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)
FEATURES = ["age", "dose", "marker", "noise"]
Array = npt.NDArray[np.float64]


def fedcomm(line: str) -> str:
    return subprocess.run([sys.argv[1], *line.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


def table(objective: str, n: int) -> pd.DataFrame:
    rows = pd.DataFrame(rng.normal(size=(n, len(FEATURES))).round(4), columns=FEATURES)
    rate = np.exp(0.8 * rows["age"] - 0.4 * rows["dose"] + 0.4 * np.sin(2 * rows["marker"]))
    rows.loc[rng.random(n) < 0.1, "marker"] = None
    if objective == "cox":
        event, censored = rng.exponential(1 / rate), rng.uniform(0, 3, n)
        return rows.assign(y=np.ceil(365 * np.minimum(event, censored)), extra=1 * (event < censored))
    years = rng.uniform(0.2, 3, n).round(2)
    counts = rng.poisson(rate * years)
    return rows.assign(y=counts if objective == "poisson" else rng.gamma(2 * counts, 50).round(2), extra=years)


def concordance(rows: pd.DataFrame, risk: Array) -> float:
    time, event = rows["y"].to_numpy(), rows["extra"].to_numpy() == 1
    first = event[:, None] & ((time[:, None] < time) | (time[:, None] == time) & ~event)
    return float(((risk[:, None] > risk)[first].sum() + (risk[:, None] == risk)[first].sum() / 2) / first.sum())


def efron_loss(rows: pd.DataFrame, risk: Array) -> float:
    time, event = rows["y"].to_numpy(), rows["extra"].to_numpy() == 1
    total = -np.log(risk[event]).sum()
    for t in np.unique(time[event]):
        tied = risk[event & (time == t)]
        total += np.log(risk[time >= t].sum() - np.arange(len(tied)) / len(tied) * tied.sum()).sum()
    return float(total / event.sum())


def measure(objective: str, rows: pd.DataFrame, predicted: Array) -> float:
    if objective == "cox":
        return concordance(rows, predicted)
    return float(metrics.mean_tweedie_deviance(rows["y"], predicted, power=1 if objective == "poisson" else 1.3))


def pooled(objective: str, train: pd.DataFrame, held: pd.DataFrame) -> Array:
    """Return the predictions of XGBoost's own model, which starts from the mean rate too."""
    params = {"max_depth": 3, "eta": 0.1, "tweedie_variance_power": 1.3, "monotone_constraints": "(1,-1,0,0)"}
    params["objective"] = {"poisson": "count:poisson", "tweedie": "reg:tweedie", "cox": "survival:cox"}[objective]
    if objective != "tweedie":
        del params["tweedie_variance_power"]

    def matrix(rows: pd.DataFrame) -> xgboost.DMatrix:
        if objective == "cox":
            return xgboost.DMatrix(rows[FEATURES], rows["y"] * (2 * rows["extra"] - 1))
        start = np.log(rows["extra"] * train["y"].sum() / train["extra"].sum())
        return xgboost.DMatrix(rows[FEATURES], rows["y"], base_margin=start)

    return np.asarray(xgboost.train(params, matrix(train), 100).predict(matrix(held)))


def served(objective: str, model: str, held: pd.DataFrame) -> Array:
    """Return our predictions, having checked that XGBoost makes the same from the model, and that it can save it."""
    ours = pd.read_csv(io.StringIO(fedcomm(f"predict --model {model} --data held-0.csv")))["prediction"].to_numpy()
    booster = xgboost.Booster(model_file=model)
    theirs = booster.predict(xgboost.DMatrix(held[FEATURES])) * (1 if objective == "cox" else held["extra"])
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    booster.save_model("again.json")
    return np.asarray(ours)


def check(objective: str, flags: str, key: str) -> None:
    train, held = table(objective, 4000).sort_values("age"), table(objective, 3000)
    for rank, (start, end) in enumerate([(0, 300), (300, 3000), (3000, 4000)]):
        train[start:end].to_csv(f"site-{rank}.csv", index=False)
        held[: 3000 if rank == 0 else 0].to_csv(f"held-{rank}.csv", index=False)
    job = "run -n 3 train --data site-{rank}.csv --valid held-{rank}.csv --label y communicator=tcp"
    fedcomm(f"{job} --objective {objective} {flags} --monotone age=1,dose=-1 --model m.json")
    predicted = served(objective, "m.json", held)
    ours, theirs = measure(objective, held, predicted), measure(objective, held, pooled(objective, train, held))
    local = json.loads(fedcomm("evaluate --model again.json --data held-0.csv --json"))
    summed = json.loads(Path("m.json.rank-1.record").read_text())["global_metrics"]["valid"]
    print(f"{key}: {ours:.5f}, from sums {summed[key]:.5f}, and XGBoost's {theirs:.5f}")
    np.testing.assert_allclose(local[key], ours, rtol=1e-5)
    if objective == "cox":
        np.testing.assert_allclose(ours, theirs, atol=0.005)
        np.testing.assert_allclose(summed[key], ours, atol=min(summed["concordance_error"], 0.002))
        np.testing.assert_allclose(local["cox_loss"], efron_loss(held, predicted), rtol=1e-6)
        np.testing.assert_allclose(summed["cox_loss"], local["cox_loss"], rtol=2e-3)
    else:
        if objective != "poisson" or not NEWEST:  # which takes longer Poisson steps than 3.2 does
            np.testing.assert_allclose(ours, theirs, rtol=0.01)
        np.testing.assert_allclose(summed[key], ours, rtol=1e-5)

    fedcomm(
        f"train --data held-0.csv --label y --objective {objective} {flags} --init-model again.json --model more.json"
    )
    assert (measure(objective, held, served(objective, "more.json", held)) > ours) == (objective == "cox")


check("poisson", "--exposure extra", "poisson_deviance")
check("tweedie", "--exposure extra --tweedie-power 1.3", "tweedie_deviance")
check("cox", "--event extra", "concordance")
