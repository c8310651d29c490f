"""Gives each leaf the quantile of all ranks' residuals, where LightGBM would take the mean of the ranks' own.

LightGBM asks for the values before it shows the tree. So each tree is grown twice: first with leaves of zero, to learn
which rows fall in which leaf, and after a rollback with the pooled values.
"""

import re
from typing import Any

import lightgbm
import numpy as np

from .._comm import Comm
from .._scores import Floats
from . import _network
from ._objectives import Objective
from ._table import Table


class PooledLeaves:
    """A training callback."""

    def __init__(self, comm: Comm, objective: Objective, table: Table, weighted: bool) -> None:
        self.before_iteration = True
        self.order = float("inf")  # after all that change parameters
        self._comm, self._objective, self._table, self._weighted = comm, objective, table, weighted

    def __call__(self, env: Any) -> None:
        booster = env.model
        _network.set_leaves(np.empty(0))
        cannot_split = booster.update()
        if cannot_split:
            _network.set_leaves(np.empty(0))
            return
        last = {"start_iteration": booster.current_iteration() - 1, "num_iteration": 1}
        count = int(re.findall(r"^num_leaves=(\d+)", booster.model_to_string(**last), re.MULTILINE)[0])
        residuals, leaves = np.empty(0), np.empty(0, np.intp)
        if self._table.rows:
            residuals = self._objective.labels - _training_scores(booster)
            # Predicting sets these for the whole of LightGBM.
            kept = {name: env.params[name] for name in ("num_threads", "verbosity") if name in env.params}
            leaves = booster.predict(self._table.data, pred_leaf=True, **last, **kept).ravel().astype(np.intp)
        booster.rollback_one_iter()
        _network.set_leaves(self._objective.percentiles(self._comm, residuals, leaves, count, self._weighted))


def _training_scores(booster: lightgbm.Booster) -> Floats:
    kept = []

    def keep(scores: Any, _: lightgbm.Dataset) -> list[Any]:
        kept.append(scores)
        return []

    booster.eval_train(keep)
    return np.asarray(kept[0])
