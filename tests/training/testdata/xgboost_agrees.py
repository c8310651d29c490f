"""Train with the fedcomm command, and check its predictions and metrics against stock XGBoost and scikit-learn."""

import io
import json
import runpy
import subprocess
import sys
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from sklearn import metrics

warnings.simplefilter("error", UserWarning)  # as XGBoost raises its own
NEWEST = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)
EXAMPLE = sys.argv[2]
rng = np.random.default_rng(1)


def fedcomm(*args):
    return subprocess.run([sys.argv[1], *args], check=True, stdout=subprocess.PIPE, text=True).stdout


def close(what, got, want, within):
    worst = np.abs(np.asarray(got, dtype=float) - want).max()
    assert worst <= within, f"{what}: off by {worst}"


def table(objective, wards, n=2000):
    rows = pd.DataFrame({"a": rng.normal(size=n), "Dose (µg)": rng.exponential(size=n), "gone": np.nan})
    ward, rows["code"] = rng.integers(len(wards), size=n), rng.choice([2, 10, 33, 100], n)
    rows["ward"], rows["w"] = np.array(wards)[ward], rng.uniform(0, 3, n)
    score = rows["a"] * rows["Dose (µg)"] + ward % 3 - (rows["code"] == 10) + rng.normal(size=n)
    for name in ("a", "ward"):
        hidden = rng.random(n) < 0.15
        rows.loc[hidden, name], score[hidden] = None, score[hidden] + 1
    rows["y"] = {"binary": (score > 1) * 1, "multiclass": np.digitize(score, [0, 1, 2]), "regression": 1e4 * score}[
        objective
    ]
    return rows


def check(objective, wards):
    train, held = table(objective, wards), table(objective, wards[1:])
    held.loc[:50, "Dose (µg)"] = None  # never missing in training
    train.to_csv("train.csv", index=False)
    held.to_csv("held.csv", index=False)
    flags = [
        "--label",
        "y",
        "--weight",
        "w",
        "--categorical",
        "ward,code",
        "--subsample",
        "0.8",
        "--colsample",
        "0.8",
        "--rounds",
        "40",
        "--early-stopping",
        "5",
    ]
    fedcomm("train", "--data=train.csv", "--valid=held.csv", "--model=m.json", *flags)
    booster = xgboost.Booster(model_file="m.json")

    def ours(data, model="m.json"):
        out = pd.read_csv(io.StringIO(fedcomm("predict", f"--model={model}", f"--data={data}")))
        return (out["prediction"] if objective == "regression" else out.filter(like="probability").squeeze()).to_numpy(
            "float32"
        )

    # Categories as codes, with one that training never saw.
    categories = json.loads(booster.attr("fedcomm_categories"))
    strange = held.assign(ward=held["ward"].replace(wards[1], "new"))
    strange.to_csv("strange.csv", index=False)
    codes = strange[booster.feature_names].copy()
    for name, names in categories.items():
        codes[name] = codes[name].astype(str).map({n: i for i, n in enumerate(names)}).astype(float)
    matrix = xgboost.DMatrix(codes.to_numpy(), feature_names=booster.feature_names, feature_types=booster.feature_types)
    close("predictions from codes", ours("strange.csv"), booster.predict(matrix), 1e-5)
    assert (booster.trees_to_dataframe()["Category"].str.len() > 0).any(), "no categorical split"

    got = ours("held.csv")
    # A data frame's own codes differ from ours, as it lacks a ward. XGBoost before 3.5 cannot match other names than ASCII.
    if all(ward.isascii() for ward in wards) or NEWEST:
        frame = held[booster.feature_names].astype({"ward": "category", "code": "category"})
        close(
            "predictions from a data frame", got, booster.predict(xgboost.DMatrix(frame, enable_categorical=True)), 1e-5
        )
    booster.save_model("again.json")
    close("predictions after XGBoost saved the model", ours("held.csv", "again.json"), got, 0)

    y, w = held["y"], held["w"]
    if objective == "regression":
        want = {"rmse": metrics.root_mean_squared_error(y, got, sample_weight=w)}
    else:
        want = {
            "log_loss": metrics.log_loss(y, got, sample_weight=w),
            "accuracy": metrics.accuracy_score(
                y, got > 0.5 if objective == "binary" else got.argmax(1), sample_weight=w
            ),
            "auc": metrics.roc_auc_score(y, got, sample_weight=w, multi_class="ovr"),
        }
    local = json.loads(fedcomm("evaluate", "--model=m.json", "--data=held.csv", "--weight=w", "--json"))
    with open("m.json.rank-0.record") as record:
        summed = json.load(record)["global_metrics"]["valid"]
    for name, value in want.items():
        close(f"evaluate's {name}", local[name], value, 1e-5 * value)
        close(f"the global {name}", summed[name], value, 1e-5 * value + summed.get(f"{name}_error", 0))

    # Parquet as pandas writes it, with an index, a dictionary, nullable integers and a date.
    parquet = train.astype({"ward": "category", "code": "UInt8"}).sample(frac=1, random_state=1)
    parquet["seen"] = pd.Series(pd.Timestamp("2024-02-29").date(), parquet.index, pd.ArrowDtype(pa.date32()))
    parquet.to_parquet("train.parquet", row_group_size=700)
    fedcomm("train", "--data=train.parquet", "--valid=held.csv", "--model=p.json", "--ignore=seen", *flags)
    with open("m.json") as first, open("p.json") as second:
        assert first.read() == second.read(), "Parquet gave another model"
    assert "\n2024-02-29," in fedcomm("predict", "--model=p.json", "--data=train.parquet", "--keep=seen")


def check_same_trees(objective, theirs):
    """Where every value has a bin to itself, both trainers must make the same choices."""
    rows = table(objective, ["a", "b"])[["a", "Dose (µg)", "code", "w", "y"]].round({"a": 1, "Dose (µg)": 0})
    rows.to_csv("train.csv", index=False)
    flags = ["--label=y", "--weight=w", "--rounds=5", "--max-depth=3", "--lambda=2"]
    flags += ["--learning-rate=0.3", "--max-bins=256", "--min-leaf-rows=1", "--gradient-bits=17"]
    fedcomm("train", "--data=train.csv", "--model=m.json", *flags)
    matrix = xgboost.DMatrix(rows.iloc[:, :3], rows["y"], weight=rows["w"])
    want = xgboost.train({**theirs, "max_depth": 3, "lambda": 2}, matrix, 5).predict(matrix)
    close(f"{objective} trees", xgboost.Booster(model_file="m.json").predict(matrix), want, 1e-4 * want.max())


def check_the_manuals_recipe():
    """It serves a file with untidy headings, rare and odd categories, and codes for missing values."""
    rows = table("binary", ["Zürich", "New  York", "東京", "None", "TRUE", "007", "250.10"]).rename(
        columns={"a": "resting  bp", "Dose (µg)": "dose\nin µg"}
    )
    rows.loc[:3, "ward"] = "rare"
    rows["code"] = rows["code"].where(rows.index % 5 > 0)  # pandas then reads the codes as floats
    rows["gone"] = rows["gone"].astype(object).where(rows.index > 2, "once")
    rows["resting  bp"] = rows["resting  bp"].fillna(-9).astype(object).where(rows.index % 9 > 0, "?")
    rows.drop(columns="w").to_csv("rows.csv", index=False)
    with open("study.toml", "w") as schema:
        schema.write('[columns]\n"resting  bp" = { missing = [-9] }\nward = {}\ncode = {}\ngone = {}\n')
    for flags in ([], ["--schema=study.toml"]):
        fedcomm("train", "--data=rows.csv", "--label=y", "--categorical=ward,code,gone", "--model=joint.json", *flags)
        ours = pd.read_csv(io.StringIO(fedcomm("predict", "--model=joint.json", "--data=rows.csv")))["probability"]
        with mock.patch.object(sys, "argv", ["", "joint.json", "rows.csv"]):
            names = runpy.run_path(EXAMPLE)
        close("the recipe's predictions", ours, names["predictions"], 1e-5)
        assert set(names["booster"].feature_names) <= set(rows.columns)


check_same_trees("binary", {"objective": "binary:logistic"})
if not NEWEST:  # which grows other trees for several classes than 3.2 does
    check_same_trees("multiclass", {"objective": "multi:softprob", "num_class": 4})
check_same_trees("regression", {"objective": "reg:squarederror"})
for objective in ("binary", "multiclass", "regression"):
    check(objective, [f'ward "{i}" <&>' for i in range(70)])
check("binary", ["Zürich", "Genève", "東京", "Bern"])
check_the_manuals_recipe()
