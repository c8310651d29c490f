"""Checks that XGBoost predicts from each NAME.json, on the rows of 3.csv, what fedcomm wrote to NAME.out."""

import json
import sys

import numpy as np
import pandas as pd
import xgboost

for name in sys.argv[1:]:
    booster = xgboost.Booster(model_file=f"{name}.json")
    assert json.loads(booster.attr("fedcomm_privacy"))["epsilon"] == 3
    rows = pd.read_csv("3.csv")[booster.feature_names]
    for column, categories in json.loads(booster.attr("fedcomm_categories")).items():
        rows[column] = rows[column].map(categories.index)
    ours = pd.read_csv(f"{name}.out")
    ours = ours if name == "age" else ours.drop(columns="prediction")
    theirs = booster.inplace_predict(rows.to_numpy("float32"))
    np.testing.assert_allclose(theirs.reshape(ours.shape), ours, rtol=1e-5, atol=1e-6)
