"""Makes the caller's Datasets fit for one training across ranks, and leaves them fit for the next."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import lightgbm
import numpy as np
import scipy.sparse

from ._objectives import LOGARITHMIC, Objective, Totals
from ._parameters import is_on
from ._table import Table, floats

PADDING_ROWS = 1024  # so many that bagging always draws some
# Positive, as LightGBM's checks ask, but lost in any sum.
_TINY = 1e-30
_RESTORED = ("params", "reference", "feature_name", "categorical_feature", "free_raw_data", "init_score")


@contextlib.contextmanager
def borrowed(given: Sequence[Any]) -> Iterator[None]:
    """Have the Datasets binned afresh, and keep their rows. One trial's bins and parameters never reach the next."""
    datasets = [found for found in given if isinstance(found, lightgbm.Dataset)]
    with contextlib.ExitStack() as stack:
        for dataset in dict.fromkeys(datasets):
            if dataset.data is None or dataset.used_indices is not None:
                continue
            stack.callback(vars(dataset).update, {name: getattr(dataset, name) for name in _RESTORED})
            dataset._free_handle()
            dataset.params = copy.copy(dataset.params)
            dataset.free_raw_data = False
            dataset.pandas_categorical = None
            dataset._predictor = None
        yield


def padding(table: Table, objective: Objective, totals: Totals) -> dict[lightgbm.Dataset, lightgbm.Dataset]:
    """Return padding for each Dataset that holds nothing, since LightGBM needs rows. It counts in no sum."""
    found = {}
    for valid in table.valid_sets:
        if valid is not table.dataset and _weighs_nothing(valid):
            found[valid] = _weightless_rows(max(objective.classes, 2), table, objective, totals)
    if table.rows == 0:
        found[table.dataset] = _weightless_rows(PADDING_ROWS, table, objective, totals)
    return found


def _weighs_nothing(dataset: lightgbm.Dataset) -> bool:
    data: Any = dataset.data
    return data.shape[0] == 0 or (dataset.weight is not None and not floats(dataset.weight).any())


def _weightless_rows(rows: int, table: Table, objective: Objective, totals: Totals) -> lightgbm.Dataset:
    classes = 2 if objective.name == "binary" else objective.classes
    return lightgbm.Dataset(
        scipy.sparse.csr_matrix((rows, len(table.names)), dtype=np.float32),
        np.arange(rows) % classes if classes > 1 else np.ones(rows),  # a custom metric may need every class
        weight=np.full(rows, _TINY),
        group=np.ones(rows, np.int32) if totals.grouped else None,
        init_score=np.zeros(rows * objective.classes) if totals.has_init_score else None,
        feature_name=table.names,
        categorical_feature=list(table.categorical),
    )


@contextlib.contextmanager
def passing_local_checks(table: Table, objective: Objective, totals: Totals) -> Iterator[None]:
    """Change a first label or weight by too little to matter, where LightGBM would judge this rank's rows alone."""
    labels, weights = objective.labels, objective.weights
    changes = {}
    if objective.name in LOGARITHMIC and not labels.any():
        changes["label"] = np.append(_TINY, labels[1:])
    if not weights.any():
        changes["weight"] = np.append(_TINY, weights[1:])
    # Without weights, this rank would quantize its hessians on another scale than the others.
    if totals.weighted and (weights == 1).all() and is_on(objective.params.get("use_quantized_grad")):
        changes["weight"] = np.append(1 + np.finfo(np.float32).eps, weights[1:])
    fields = vars(table.dataset)
    given = {name: fields[name] for name in changes}
    fields.update(changes)
    try:
        yield
    finally:
        fields.update(given)
