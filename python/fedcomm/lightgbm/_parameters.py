"""Sets the parameters that distributed training needs, and refuses those that would defeat it."""

import ctypes
import functools
import json
from pathlib import Path
from typing import Any

from lightgbm.basic import _LIB, _safe_call  # type: ignore[attr-defined]

from .._agreement import checksum
from .._callers import plain
from .._errors import InvalidError
from ._table import Table

# These suit a machine, and leave the model alone.
_LOCAL = ("num_threads", "verbosity", "force_col_wise", "force_row_wise", "gpu_platform_id", "gpu_device_id")


@functools.cache
def _spellings() -> dict[str, list[str]]:
    """Return each parameter's names, strongest first."""
    text, length = ctypes.create_string_buffer(1 << 20), ctypes.c_int64()
    _safe_call(_LIB.LGBM_DumpParamAliases(ctypes.c_int64(len(text)), ctypes.byref(length), text))
    return {name: [name, *aliases] for name, aliases in json.loads(text.value).items()}


def _canonical(params: dict[str, Any] | None) -> dict[str, Any]:
    found = {key: value for key, value in (params or {}).items() if value is not None}
    for name, spellings in _spellings().items():
        given = [found.pop(spelling) for spelling in spellings if spelling in found]
        if given:
            found[name] = given[0]
    return found


def is_on(value: object) -> bool:
    return str(value).lower() in ("true", "+")


def as_list(value: Any) -> list[Any]:
    """Read a parameter that is either a sequence or text with commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if hasattr(value, "__iter__") else [value]


def for_ranks(given: dict[str, Any], table: Table, size: int) -> dict[str, Any]:
    """Return all the parameters under their main names, ready for lightgbm.train."""
    train_set = table.dataset
    train_set.params = _canonical(train_set.params)
    params = train_set.get_params() | _canonical(given)
    for dataset in (train_set, *table.valid_sets):
        dataset.params = _canonical(dataset.params)
        dataset.params.pop("categorical_feature", None)
    learner = str(params.get("tree_learner", "data")).lower().removesuffix("_parallel")
    _check(params, learner, size)
    if int(params.get("bagging_freq", 0)) > 0 and 0 < table.rows * float(params.get("bagging_fraction", 1)) < 1:
        raise InvalidError("bagging_fraction leaves less than one row of train_set; raise it, or turn bagging off")

    listed = params.pop("categorical_feature", None)
    if listed is not None and not table.categorical:
        if isinstance(listed, str):
            by_name = listed.startswith("name:")
            listed = as_list(listed.removeprefix("name:")) if by_name else [int(i) for i in as_list(listed)]
        table.set_categorical(as_list(listed))
    learner = "data" if learner == "serial" else learner
    return params | {"tree_learner": learner, "num_machines": size, "pre_partition": True}


def _check(params: dict[str, Any], learner: str, size: int) -> None:
    problems = {
        "tree_learner=feature needs all rows at every rank; use data or voting": learner == "feature",
        "linear_tree makes LightGBM train on one rank's rows alone; turn it off": is_on(params.get("linear_tree")),
        "machines starts LightGBM's own network; remove it": "machines" in params or "machine_list_filename" in params,
        f"num_machines is not {size}, the number of ranks; remove it": (
            str(params.get("num_machines", size)) != str(size)
        ),
        "tree_learner=voting crashes LightGBM with use_quantized_grad; drop one of them": (
            learner == "voting" and is_on(params.get("use_quantized_grad"))
        ),
        "LightGBM cannot force splits across ranks; remove forcedsplits_filename": params.get("forcedsplits_filename"),
        "the cegb penalties of features would differ by rank; use cegb_penalty_split or feature_contri": (
            "cegb_penalty_feature_lazy" in params or "cegb_penalty_feature_coupled" in params
        ),
        "across ranks, LightGBM has only monotone_constraints_method=basic; use that": (
            params.get("monotone_constraints_method", "basic") != "basic"
        ),
        "the metric auc_mu would be a mean of the ranks' own; use multi_logloss or multi_error": (
            "auc_mu" in as_list(params.get("metric", ""))
        ),
    }
    for message, holds in problems.items():
        if holds:
            raise InvalidError(message)


def of_early_stopping(callbacks: list[Any]) -> list[Any]:
    """Return the settings of the callbacks from lightgbm.early_stopping."""
    settings = ("stopping_rounds", "first_metric_only", "min_delta")
    stoppers = [callback for callback in callbacks if hasattr(callback, "stopping_rounds")]
    return [[plain(getattr(stopper, name, None)) for name in settings] for stopper in stoppers]


def shared(params: dict[str, Any]) -> dict[str, Any]:
    """Return what must be equal on all ranks."""
    terms = {name: _term(value) for name, value in params.items() if name not in _LOCAL}
    if params.get("forcedbins_filename"):  # it may lie anywhere, but must hold the same
        try:
            content = Path(params["forcedbins_filename"]).read_bytes()
        except OSError as error:
            raise InvalidError(f"forcedbins_filename cannot be read ({error.strerror}); correct the path") from None
        terms["forcedbins_filename"] = f"a file with the checksum {checksum(content)}"
    return terms


def _term(value: Any) -> Any:
    if callable(value):
        return "a function"
    return plain(sorted(value) if isinstance(value, set) else value)
