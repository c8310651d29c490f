"""Trains one LightGBM model on every site's rows, and stops early by the AUC on all their held-out rows.

fedcomm run -n 3 python examples/python/train_lightgbm.py examples/data/site-{rank}.csv model.{rank}.txt
"""

import sys

import lightgbm
import numpy as np

import fedcomm

rows = np.loadtxt(sys.argv[1], dtype=str, delimiter=",", skiprows=1)
features, malignant = rows[:, :-1].astype(float), rows[:, -1] == "malignant"
held_out = np.arange(len(rows)) % 4 == 0

params = {"objective": "binary", "metric": "auc", "early_stopping_round": 10, "num_threads": 1, "verbosity": -1}
train = lightgbm.Dataset(features[~held_out], malignant[~held_out])
valid = lightgbm.Dataset(features[held_out], malignant[held_out])
booster = fedcomm.lightgbm.train(params, train, valid_sets=[valid])  # the one changed line
print(f"best round {booster.best_iteration}, AUC {booster.best_score['valid_0']['auc']:.3f}")
booster.save_model(sys.argv[2])
