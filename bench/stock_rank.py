"""One rank of stock.py, under any release of its trainer.

It says `ready`, and starts when a line comes. It says `tree` after each round, and last gives its times as JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import tables

import fedcomm

Train = Callable[[tables.Table, int, Callable[[], None]], None]


def load_xgboost(ours: bool, arguments: dict[str, Any]) -> Train:
    import xgboost

    xgboost.set_config(verbosity=0)
    context: Any = fedcomm.xgboost.CommunicatorContext if ours else xgboost.collective.CommunicatorContext

    def train(table: tables.Table, rounds: int, mark: Callable[[], None]) -> None:
        class Marks(xgboost.callback.TrainingCallback):
            def after_iteration(self, *_: Any, **__: Any) -> bool:
                mark()
                return False

        with context(**arguments):
            params = {"objective": "binary:logistic", "nthread": 1}
            xgboost.train(params, xgboost.DMatrix(*table, nthread=1), rounds, callbacks=[Marks()])

    return train


def load_lightgbm(ours: bool, arguments: dict[str, Any]) -> Train:
    import lightgbm

    params = {"objective": "binary", "tree_learner": "data", "num_threads": 1, "force_row_wise": True, "verbosity": -1}
    function: Any = fedcomm.lightgbm.train if ours else lightgbm.train

    def train(table: tables.Table, rounds: int, mark: Callable[[], None]) -> None:
        function(params | arguments, lightgbm.Dataset(*table), rounds, callbacks=[lambda _: mark()])

    return train


def main(trainer: str, ours: bool, arguments: dict[str, Any], seed: int, rows: int, rounds: int) -> None:
    report = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    train = {"XGBoost": load_xgboost, "LightGBM": load_lightgbm}[trainer](ours, arguments)
    table, marks = tables.benchmark(rows, seed), list[float]()

    def mark() -> None:
        marks.append(time.perf_counter())
        print("tree", file=report)

    print("ready", file=report)
    input()
    start = time.perf_counter()
    train(table, rounds, mark)
    # The whole job, joining included, and each tree after the first.
    print(json.dumps([time.perf_counter() - start, (marks[-1] - marks[0]) / (rounds - 1)]), file=report)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
