"""One call of lightgbm.train, in step with the other ranks."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from .. import _agreement, _categories, _pipelines
from .._comm import Comm, joined
from .._errors import UnsupportedError
from . import _bins, _datasets, _network, _parameters
from ._leaves import PooledLeaves
from ._metrics import PooledMetrics
from ._objectives import Objective
from ._table import Table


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
    allow_peer_visible: bool = False,
) -> lightgbm.Booster:
    """Do what lightgbm.train does, on the rows of all ranks. Every rank gets the same model, and the same metrics.

    It uses `comm`, or the connection of the `with` block around it, or else joins the job that the environment
    describes. Datasets must hold their rows in memory. With `shared_bins` off, LightGBM trains as on its own network.
    In a federation, that and any other option that shows a rank's own values needs `allow_peer_visible` at every party.
    """
    sets = [valid_sets] if isinstance(valid_sets, lightgbm.Dataset) else list(valid_sets or [])
    names = [valid_names] if isinstance(valid_names, str) else list(valid_names or [])
    names += ["training" if sets[i] is train_set else f"valid_{i}" for i in range(len(names), len(sets))]
    arguments: dict[str, Any] = {
        "params": params,
        "train_set": train_set,
        "num_boost_round": num_boost_round,
        "valid_sets": sets or None,
        "valid_names": names or None,
        "feval": [feval] if callable(feval) else list(feval or []),
        "init_model": init_model,
        "keep_training_booster": keep_training_booster,
        "callbacks": list(callbacks or []),
    }
    with joined(comm, {}) as world, _datasets.borrowed([train_set, *sets]):
        if world.size == 1:
            return lightgbm.train(**arguments)
        table, objective = _agree(world, arguments, shared_bins, allow_peer_visible)
        booster = _train_together(world, arguments, table, objective, shared_bins)
        _agreement.agree_on_model(world, checksum(booster))
        return booster


def _agree(comm: Comm, arguments: dict[str, Any], shared_bins: bool, consent: bool) -> tuple[Table, Objective]:
    """Compare all that decides the model. The table gets all ranks' pandas categories."""
    with _agreement.shared_refusal(comm):
        table = Table(arguments["train_set"], arguments["valid_sets"] or [])
        params = _parameters.for_ranks(arguments["params"], table, comm.size)
        objective = Objective(params, table, continued=arguments["init_model"] is not None)
        if shared_bins:
            objective.check_pooling()
        _check_visible(comm, params, table, shared_bins, consent)
        terms = _parameters.shared(params) | _pipelines.terms()
        terms |= {
            "num_boost_round": int(arguments["num_boost_round"]),
            "shared_bins": shared_bins,
            "the evaluation sets": arguments["valid_names"],
            "the number of feval functions": len(arguments["feval"]),
            "the early_stopping callbacks": _parameters.of_early_stopping(arguments["callbacks"]),
            "the checksum of init_model": checksum(arguments["init_model"]) if arguments["init_model"] else None,
            "the release of LightGBM": ".".join(lightgbm.__version__.split(".")[:2]),
            "the categorical columns": [table.names[i] for i in table.categorical],
            "the columns of dtype category": [table.names[i] for i in table.categories],
            "the columns of ordered categories": [table.names[i] for i in table.ordered],
        }
    _agreement.agree(comm, "train LightGBM", terms, columns=table.names, advice=_pipelines.ADVICE)
    if table.categories:
        _agree_on_categories(comm, table)
    return table, objective


def _agree_on_categories(comm: Comm, table: Table) -> None:
    own = list(table.categories.values())
    _categories.refuse_rare(comm, [table.names[i] for i in table.categories], own, table.category_rows)
    terms = {"the ordered categories": [table.categories[i] for i in table.ordered]}
    shown = _agreement.agree(comm, "name the categories", terms, shown=own)
    by_column = zip(table.categories, zip(*shown, strict=True), strict=True)
    table.set_categories({i: _agreement.category_union(table.names[i], lists) for i, lists in by_column})


def _check_visible(comm: Comm, params: dict[str, Any], table: Table, shared_bins: bool, consent: bool) -> None:
    """Refuse the options that show a rank's own values, unless this rank can take part and has consented."""
    options = {
        "shared_bins=False": not shared_bins,
        "use_quantized_grad": _parameters.is_on(params.get("use_quantized_grad")),
        "tree_learner=voting": params["tree_learner"] == "voting",
    }
    for option in (option for option, chosen in options.items() if chosen):
        if comm._in_federation and consent is not True:
            raise UnsupportedError(
                f"{option} shows the other parties this one's own values; "
                "leave it out, or pass allow_peer_visible=True at every party"
            )
        if table.rows == 0:
            raise UnsupportedError(f"train_set has no rows, and {option} needs some at every rank; leave either out")


def _train_together(
    comm: Comm, arguments: dict[str, Any], table: Table, objective: Objective, shared_bins: bool
) -> lightgbm.Booster:
    params = objective.params
    totals = objective.pool(comm)
    table.moments().refuse_standardised(comm, table.names.__getitem__)
    start = objective.starting_score(comm, totals) if shared_bins else None

    padding = _datasets.padding(table, objective, totals)
    train_set = padding.get(table.dataset, table.dataset)
    sets = [padding.get(valid, valid) for valid in table.valid_sets]
    if shared_bins:
        train_set.reference = _bins.reference(comm, table, params, totals.rows)
    if table.rows == 0 and callable(params.get("objective")):
        params = params | {"objective": _no_gradients}

    named_sets = dict(zip(arguments["valid_names"] or [], sets, strict=False))
    metrics = PooledMetrics(comm, objective, named_sets, set(padding.values()), arguments["feval"])
    callbacks = [*arguments["callbacks"], metrics]
    pools_leaves = shared_bins and objective.level is not None
    if pools_leaves:
        leaves = PooledLeaves(comm, objective, table, totals.weighted)
        callbacks += [
            leaves,
            functools.partial(leaves.check_tree),
        ]  # LightGBM sets an attribute, which a method refuses
    plan = {
        "OwnWay": not shared_bins,
        "Voting": params["tree_learner"] == "voting",
        "Quantized": _parameters.is_on(params.get("use_quantized_grad")),
        "Start": start,
        "Quantiles": pools_leaves,
        "Rows": table.rows or _datasets.PADDING_ROWS,
        "Empty": table.rows == 0,
        "MaxCatThreshold": int(params.get("max_cat_threshold", 32)),
    }
    with _datasets.passing_local_checks(table, objective, totals), _network.attached(comm, plan) as check_round:
        changed: dict[str, Any] = {"params": params, "train_set": train_set, "valid_sets": sets or None}
        changed |= {"feval": metrics.fevals, "callbacks": [*callbacks, check_round]}
        return lightgbm.train(**arguments | changed)


def _no_gradients(scores: Any, _: lightgbm.Dataset) -> tuple[Any, Any]:
    return np.zeros_like(scores), np.zeros_like(scores)


def checksum(model: str | Path | lightgbm.Booster) -> str:
    """Hash what decides the predictions. Other lines may differ by rank, such as the thread count."""
    text = model.model_to_string() if isinstance(model, lightgbm.Booster) else Path(model).read_text("utf-8")
    keys = ("split_feature=", "threshold=", "cat_threshold=", "decision_type=", "left_child=", "leaf_value=")
    return _agreement.checksum("".join(line for line in text.splitlines() if line.startswith(keys)).encode())
