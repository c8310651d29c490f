"""Trains with unmodified LightGBM through any communicator."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lightgbm

from .. import _agreement
from .._comm import Comm, joined
from . import _bins, _network, _parameters
from ._metrics import PooledMetrics
from ._table import Table

__all__ = ["train"]


def train(
    params: dict[str, Any],
    train_set: lightgbm.Dataset,
    num_boost_round: int = 100,
    valid_sets: Sequence[lightgbm.Dataset] | lightgbm.Dataset | None = None,
    valid_names: Sequence[str] | str | None = None,
    feval: Any = None,
    init_model: str | Path | lightgbm.Booster | None = None,
    keep_training_booster: bool = False,
    callbacks: Sequence[Callable[..., Any]] | None = None,
    *,
    comm: Comm | None = None,
    shared_bins: bool = True,
) -> lightgbm.Booster:
    """Do what lightgbm.train does, on the rows of all ranks. Every rank gets the same model, and the same metrics.

    It joins the job that the environment describes, unless it is given a `comm`. Datasets must be new, and hold their
    rows in memory. With `shared_bins` off, each feature's bins come from one rank's rows, as on LightGBM's own network.
    """
    sets = [valid_sets] if isinstance(valid_sets, lightgbm.Dataset) else list(valid_sets or [])
    names = [valid_names] if isinstance(valid_names, str) else list(valid_names or [])
    names += ["training" if sets[i] is train_set else f"valid_{i}" for i in range(len(names), len(sets))]
    fevals = [feval] if callable(feval) else list(feval or [])
    callbacks = list(callbacks or [])

    def run(params: dict[str, Any]) -> lightgbm.Booster:
        return lightgbm.train(
            params,
            train_set,
            num_boost_round,
            valid_sets=sets or None,
            valid_names=names or None,
            feval=fevals or None,
            init_model=init_model,
            keep_training_booster=keep_training_booster,
            callbacks=callbacks,
        )

    with joined(comm, {}) as world:
        if world.size == 1:
            return run(params)

        with _agreement.shared_refusal(world):
            table = Table(train_set, sets)
            params = _parameters.for_ranks(params, train_set, table, world.size)
            terms = _parameters.shared(params) | {
                "num_boost_round": num_boost_round,
                "shared_bins": shared_bins,
                "the evaluation sets": names,
                "the number of feval functions": len(fevals),
                "the checksum of init_model": _checksum(init_model) if init_model else None,
            }
        _agree(world, terms, table)

        if shared_bins:
            train_set.reference = _bins.reference(world, table, params)
        metrics = PooledMetrics(world, params, dict(zip(names, sets, strict=False)))
        sets = [metrics.placeholder(valid, table) if table.is_empty(valid) else valid for valid in sets]
        fevals += metrics.fevals
        with _network.attached(world) as check_round:
            callbacks += [check_round, metrics]
            booster = run(params)

        _agreement.agree_on_model(world, _checksum(booster))
        return booster


def _agree(comm: Comm, terms: dict[str, Any], table: Table) -> None:
    """Compare the terms and the columns, and give the table all ranks' pandas categories."""
    terms = terms | {
        "the release of LightGBM": ".".join(lightgbm.__version__.split(".")[:2]),
        "the categorical columns": [table.names[i] for i in table.categorical],
        "the columns of dtype category": [table.names[i] for i in table.categories],
        "the ordered categories": [table.categories[i] for i in table.ordered],
    }
    shown = _agreement.agree(comm, "train LightGBM", terms, columns=table.names, shown=list(table.categories.values()))
    by_column = zip(table.categories, zip(*shown, strict=True), strict=True)
    table.set_categories({i: _agreement.category_union(table.names[i], lists) for i, lists in by_column})


def _checksum(model: str | Path | lightgbm.Booster) -> str:
    """Hash what decides the predictions. Other lines may differ by rank, such as the thread count."""
    text = model.model_to_string() if isinstance(model, lightgbm.Booster) else Path(model).read_text("utf-8")
    keys = ("split_feature=", "threshold=", "cat_threshold=", "decision_type=", "left_child=", "leaf_value=")
    return _agreement.checksum("".join(line for line in text.splitlines() if line.startswith(keys)).encode())
