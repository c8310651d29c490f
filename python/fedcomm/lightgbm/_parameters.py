"""Sets the parameters that distributed training needs, and refuses those that would defeat it."""

import ctypes
import functools
import json
from pathlib import Path
from typing import Any

import lightgbm
from lightgbm.basic import _LIB, _safe_call  # type: ignore[attr-defined]

from .._agreement import checksum
from .._errors import InvalidError
from ._table import Table

# These suit a machine, and leave the model alone.
_LOCAL = ("num_threads", "verbosity", "force_col_wise", "force_row_wise", "gpu_platform_id", "gpu_device_id")
# These may lie anywhere, but must hold the same.
_FILES = ("forcedbins_filename", "forcedsplits_filename")


@functools.cache
def _spellings() -> dict[str, list[str]]:
    """Return each parameter's names, strongest first."""
    text, length = ctypes.create_string_buffer(1 << 20), ctypes.c_int64()
    _safe_call(_LIB.LGBM_DumpParamAliases(ctypes.c_int64(len(text)), ctypes.byref(length), text))
    return {name: [name, *aliases] for name, aliases in json.loads(text.value).items()}


def _canonical(params: dict[str, Any] | None) -> dict[str, Any]:
    found = {key: value for key, value in (params or {}).items() if value is not None}
    for name, spellings in _spellings().items():
        if given := [found.pop(spelling) for spelling in spellings if spelling in found]:
            found[name] = given[0]
    return found


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "+")


def as_list(value: Any) -> list[Any]:
    """Read a parameter that is either a sequence or text with commas."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return list(value) if hasattr(value, "__iter__") else [value]


def for_ranks(given: dict[str, Any], train_set: lightgbm.Dataset, table: Table, size: int) -> dict[str, Any]:
    """Return all the parameters under their main names, ready for lightgbm.train."""
    train_set.params = _canonical(train_set.params)
    params = train_set.get_params() | _canonical(given)
    learner = str(params.get("tree_learner", "data")).lower().removesuffix("_parallel")
    problems = {
        "tree_learner=feature needs all rows at every rank; use data or voting": learner == "feature",
        "linear_tree makes LightGBM train on one rank's rows alone; turn it off": _is_on(params.get("linear_tree")),
        "machines starts LightGBM's own network; remove it": "machines" in params or "machine_list_filename" in params,
        f"num_machines is not {size}, the number of ranks; remove it": str(params.get("num_machines", size))
        != str(size),
        "tree_learner=voting crashes LightGBM with use_quantized_grad; drop one of them": (
            learner == "voting" and _is_on(params.get("use_quantized_grad"))
        ),
    }
    for message, holds in problems.items():
        if holds:
            raise InvalidError(message)

    train_set.params.pop("categorical_feature", None)
    if (listed := params.pop("categorical_feature", None)) is not None and not table.categorical:
        if isinstance(listed, str):
            by_name = listed.startswith("name:")
            listed = as_list(listed.removeprefix("name:")) if by_name else [int(i) for i in as_list(listed)]
        table.set_categorical(as_list(listed))
    learner = "data" if learner == "serial" else learner
    return params | {"tree_learner": learner, "num_machines": size, "pre_partition": True}


def shared(params: dict[str, Any]) -> dict[str, Any]:
    """Return what must be equal on all ranks."""

    def plain(value: Any) -> Any:
        if callable(value):
            return "a function"
        if isinstance(value, set):
            return sorted(map(plain, value))
        if isinstance(value, list | tuple):
            return [plain(part) for part in value]
        value = value.tolist() if hasattr(value, "tolist") else value
        return value if isinstance(value, int | float | list) else str(value)

    terms = {name: plain(value) for name, value in params.items() if name not in _LOCAL}
    for name in filter(params.get, _FILES):
        try:
            terms[name] = f"a file with the checksum {checksum(Path(params[name]).read_bytes())}"
        except OSError as error:
            raise InvalidError(f"{name} cannot be read ({error.strerror}); correct the path") from None
    return terms
