"""Tunes a pipeline on three unlike banks' loans, with a grid search and early stopping.

fedcomm run -n 3 python examples/python/search.py lightgbm {rank}
fedcomm run -n 3 python examples/python/search.py xgboost {rank}

The same search on the pooled rows: COMMUNICATOR=local python examples/python/search.py lightgbm 0 1 2
"""

import hashlib
import sys
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import Pipeline

import fedcomm

LOANS = [3000, 900, 300]
PURPOSES = [["car", "home", "study"], ["farm", "home"], ["boat", "car", "farm"]]
RISKS = {"boat": 1.5, "car": 0.0, "farm": 0.8, "home": -1.0, "study": 0.4}


def loans(banks: list[int], seed: int) -> tuple[pd.DataFrame, Any]:
    """Make up some banks' loans, and whether each failed. The banks differ in size, incomes, purposes and risk."""
    tables = []
    for bank in banks:
        random, rows = np.random.default_rng([seed, bank]), LOANS[bank]
        table = pd.DataFrame({"purpose": random.choice(PURPOSES[bank], rows), "age": random.integers(18, 80, rows)})
        table["income"] = random.lognormal(10.8 - bank / 2, 0.5, rows)
        risk = table["purpose"].map(RISKS) - 1.5 * np.log(table["income"] / 20_000) + (table["age"] < 30)
        table["failed"] = (risk + random.logistic(size=rows) > 0).astype(int)
        tables.append(table)
    table = pd.concat(tables)
    return table.drop(columns="failed"), table["failed"].to_numpy()


def tune(trainer: str, banks: list[int]) -> Pipeline:
    (x, y), (stop_x, stop_y) = loans(banks, seed=0), loans(banks, seed=1)
    encoder = make_column_transformer((fedcomm.sklearn.OneHotEncoder(), ["purpose"]), remainder="passthrough")
    stop_x = encoder.fit(x).transform(stop_x)  # a pipeline does not transform the rows for early stopping

    model: Any
    if trainer == "xgboost":
        model = xgboost.XGBClassifier(n_estimators=200, early_stopping_rounds=3, n_jobs=1)
        stopping = {"search__eval_set": [(stop_x, stop_y)], "search__verbose": False}
    else:
        model = fedcomm.lightgbm.LGBMClassifier(n_estimators=200, n_jobs=1, verbosity=-1)
        stopper = lightgbm.early_stopping(3, verbose=False)
        stopping = {"search__eval_X": stop_x, "search__eval_y": stop_y, "search__callbacks": [stopper]}
    search = GridSearchCV(
        model,
        {"max_depth": [2, 4], "learning_rate": [0.3, 0.6]},
        scoring=fedcomm.sklearn.get_scorer("roc_auc"),
        cv=PredefinedSplit(np.arange(len(y)) % 2),
    )
    return Pipeline([("encode", encoder), ("search", search)]).fit(x, y, **stopping)


def main(trainer: str, banks: list[int]) -> None:
    with fedcomm.xgboost.CommunicatorContext() if trainer == "xgboost" else fedcomm.connect():
        pipeline = tune(trainer, banks)
        auc = fedcomm.sklearn.get_scorer("roc_auc")(pipeline, *loans(banks, seed=2))
    digest = hashlib.sha256(pipeline.predict_proba(loans([0, 1, 2], seed=3)[0]).tobytes()).hexdigest()[:8]
    print(f"{pipeline['search'].best_params_}, model {digest}, AUC {auc:.4f}")


if __name__ == "__main__":
    main(sys.argv[1], [int(bank) for bank in sys.argv[2:]])
