"""Trains one XGBoost model on every site's rows.

fedcomm run -n 3 python examples/python/train_xgboost.py examples/data/site-{rank}.csv model.{rank}.json
"""

import sys

import numpy as np
import xgboost

import fedcomm

rows = np.loadtxt(sys.argv[1], dtype=str, delimiter=",", skiprows=1)
features, malignant = rows[:, :-1].astype(float), rows[:, -1] == "malignant"

# The one changed line.
with fedcomm.xgboost.CommunicatorContext():
    train = xgboost.DMatrix(features, malignant)
    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, train, 20, evals=[(train, "all")])
booster.save_model(sys.argv[2])
