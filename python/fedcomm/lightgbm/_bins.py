"""Gives all ranks the same bins, from summed counts.

Left alone, LightGBM bins each feature on one rank's rows, which fails where sites differ. So the ranks sum how many of
their values fall in each cell of a grid, and each builds the same table of stand-in values from those sums. LightGBM
bins that table by its own rules, and the real rows take their bins from it.
"""

from typing import Any

import lightgbm
import numpy as np
import numpy.typing as npt
import scipy.sparse

from .._comm import Comm
from .._errors import InvalidError, MismatchError
from .._library import HANDLE, INT, POINTER, SIZE, function, token
from ._parameters import as_list
from ._table import Table

_stand_ins = function("stand_ins", HANDLE, POINTER, SIZE, SIZE, SIZE, INT, POINTER, HANDLE)

_BATCH_VALUES = 1 << 24  # at a time, over all ranks
_BATCH_COLUMNS = 256
_MOST_CATEGORY = 1 << 22


def _total(comm: Comm, count: int) -> int:
    value = np.array([count])
    comm.allreduce(value)
    return int(value[0])


def reference(comm: Comm, table: Table, params: dict[str, Any]) -> lightgbm.Dataset:
    """Return a constructed Dataset that is the same on every rank. Call it before the network is attached."""
    most, all_rows = int(params.get("bin_construct_sample_cnt", 200_000)), _total(comm, table.rows)
    share = min(most / all_rows, 1)
    random = np.random.default_rng(comm.rank)
    sample = np.sort(random.choice(table.rows, max(round(table.rows * share), 1), replace=False))
    total = _total(comm, len(sample))
    if not len(sample) <= total <= most + comm.size:
        raise MismatchError(f"the ranks sampled {total} rows, not {most}; install the same fedcomm everywhere")
    bins = max(int(n) for n in as_list(params.get("max_bin_by_feature", params.get("max_bin", 255))))

    parts = []
    for start, values in table.batches(sample, min(max(_BATCH_VALUES // total, 1), _BATCH_COLUMNS)):
        stand_ins = np.empty((len(values), total), np.float32)
        _stand_ins(comm._handle, values.ctypes.data, *values.shape, total, bins, stand_ins.ctypes.data, token())
        for column in table.categorical:
            if 0 <= column - start < len(values):
                _count_categories(comm, table.names[column], values[column - start], stand_ins[column - start])
        parts.append(_sparse(stand_ins))

    binning = lightgbm.Dataset(
        np.empty((0, 0)), params={k: v for k, v in params.items() if not callable(v)}
    ).get_params()
    own = {name: params[name] for name in ("verbosity", "num_threads", "monotone_constraints") if name in params} | {
        "bin_construct_sample_cnt": total,
        "min_data_in_leaf": int(params.get("min_data_in_leaf", 20)) * total // all_rows,
        "enable_bundle": False,  # stand-ins say nothing of which values share a row
    }
    dataset = lightgbm.Dataset(
        scipy.sparse.hstack(parts, format="csc"),
        np.zeros(total, np.float32),
        categorical_feature=list(table.categorical),
        params=binning | own,
    ).construct()
    # The real rows inherit these.
    dataset.params, dataset.pandas_categorical = binning, table.dataset.pandas_categorical
    return dataset


def _sparse(columns: npt.NDArray[np.float32]) -> Any:
    """Return the columns as a matrix that leaves out zeros, as a wide and sparse table needs."""
    kept = columns != 0
    rows = np.broadcast_to(np.arange(columns.shape[1], dtype=np.int32), columns.shape)
    starts = np.append(0, kept.sum(axis=1).cumsum())
    return scipy.sparse.csc_matrix((columns[kept], rows[kept], starts), shape=columns.shape[::-1])


def _count_categories(
    comm: Comm, name: str, values: npt.NDArray[np.float32], stand_ins: npt.NDArray[np.float32]
) -> None:
    """Replace a categorical column's stand-ins, which are only near its codes, by the codes themselves."""
    # A value is within an eighth of its stand-in.
    bound = int(float(np.nanmax(stand_ins, initial=0)) * 1.125) + 2
    if bound > _MOST_CATEGORY:
        raise InvalidError(f"the categorical column {name!r} has codes in the millions; number its categories from 0")
    counts = np.bincount(values[values > -1].astype(np.intp), minlength=bound)
    comm.allreduce(counts)
    codes = np.searchsorted(counts.cumsum(), np.arange(len(stand_ins)), "right")
    stand_ins[:] = np.where(codes < bound, codes, np.nan)
