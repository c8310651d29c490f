"""Gives each leaf the quantile of all ranks' residuals, where LightGBM would take the mean of the ranks' own.

LightGBM asks for the values before it shows the tree. So each tree is grown twice: first with leaves of zero, to learn
which rows fall in which leaf, and after a rollback with the pooled values.
"""

import re
from typing import Any

import lightgbm
import numpy as np

from .._comm import Comm
from .._errors import UnsupportedError
from .._scores import Floats
from . import _network
from ._objectives import Objective
from ._table import Table


class PooledLeaves:
    """A training callback, which goes with `check_tree`."""

    def __init__(self, comm: Comm, objective: Objective, table: Table, weighted: bool) -> None:
        self.before_iteration = True
        self.order = float("inf")  # after all that change parameters
        self._comm, self._objective, self._table, self._weighted = comm, objective, table, weighted
        self._shape: list[str] = []  # of the tree that the values are for

    def __call__(self, env: Any) -> None:
        booster = env.model
        _network.set_leaves(np.empty(0))
        self._shape = []
        cannot_split = booster.update()
        if cannot_split:
            _network.set_leaves(np.empty(0))
            return
        self._shape = _shape_of_last_tree(booster)
        count = int(self._shape[0])
        residuals, leaves = np.empty(0), np.empty(0, np.intp)
        if self._table.rows:
            residuals = self._objective.labels - _training_scores(booster)
            # Predicting sets these for the whole of LightGBM.
            kept = {name: env.params[name] for name in ("num_threads", "verbosity") if name in env.params}
            leaves = (
                booster.predict(self._table.data, pred_leaf=True, **_last_tree(booster), **kept).ravel().astype(np.intp)
            )
        booster.rollback_one_iter()
        _network.set_leaves(self._objective.percentiles(self._comm, residuals, leaves, count, self._weighted))

    def check_tree(self, env: Any) -> None:
        if self._shape and self._shape != _shape_of_last_tree(env.model):
            raise UnsupportedError(
                "LightGBM grew two different trees from the same rows; "
                "set deterministic=True, and let no callback turn on sampling"
            )


def _last_tree(booster: lightgbm.Booster) -> dict[str, Any]:
    return {"start_iteration": booster.current_iteration() - 1, "num_iteration": 1}


def _shape_of_last_tree(booster: lightgbm.Booster) -> list[str]:
    """Return the number of its leaves, and then the lines of the model that decide a row's leaf."""
    keys = "num_leaves|split_feature|threshold|decision_type|left_child|right_child|cat_threshold"
    return re.findall(f"^(?:{keys})=(.*)", booster.model_to_string(**_last_tree(booster)), re.MULTILINE)


def _training_scores(booster: lightgbm.Booster) -> Floats:
    kept = []

    def keep(scores: Any, _: lightgbm.Dataset) -> list[Any]:
        kept.append(scores)
        return []

    booster.eval_train(keep)
    return np.asarray(kept[0])
