"""Gives all ranks the same bins, from summed counts.

Left alone, LightGBM bins each feature on one rank's rows, which fails where sites differ. So the ranks sum how many of
their values fall in each cell of a grid, and each builds the same table of stand-in values from those sums. LightGBM
bins that table by its own rules, and the real rows take their bins from it.
"""

import ctypes
import math
from typing import Any

import lightgbm
import numpy as np
import numpy.typing as npt
from lightgbm.basic import _LIB, _param_dict_to_str, _safe_call  # type: ignore[attr-defined]

from .._comm import Comm
from .._errors import InvalidError, MismatchError
from .._library import HANDLE, INT, POINTER, SIZE, function, token
from .._scores import Floats
from . import _precision
from ._parameters import as_list
from ._table import Table

_stand_ins = function("stand_ins", HANDLE, POINTER, SIZE, SIZE, SIZE, INT, POINTER, HANDLE)

_BATCH_VALUES = 1 << 24  # at a time, over all ranks
_BATCH_COLUMNS = 256
_MOST_CATEGORY = 1 << 22
_ZERO = 1e-35  # LightGBM takes anything smaller for 0
_ALSO_READ = ("verbosity", "num_threads", "monotone_constraints", "min_data_in_leaf")


def reference(comm: Comm, table: Table, params: dict[str, Any], all_rows: int) -> lightgbm.Dataset:
    """Return a Dataset with no rows, whose bins are the same on every rank. Call it before the network is attached."""
    most = int(params.get("bin_construct_sample_cnt", 200_000))
    share = min(most / all_rows, 1)
    random = np.random.default_rng(comm.rank)
    sample = np.sort(random.choice(table.rows, math.ceil(table.rows * share), replace=False))
    sums = np.array([len(sample), table.has_float64()], np.int64)
    comm.allreduce(sums)
    total, any_float64 = sums.tolist()
    if not len(sample) <= total <= most + comm.size:
        raise MismatchError(f"the ranks sampled {total} rows, not {most}; install the same fedcomm everywhere")
    bins = max(int(n) for n in as_list(params.get("max_bin_by_feature", params.get("max_bin", 255))))

    columns: list[Floats] = []
    for start, exact in table.batches(sample, min(max(_BATCH_VALUES // total, 1), _BATCH_COLUMNS)):
        values = _rounded(exact)
        stand_ins = np.empty((len(values), total), np.float32)
        _stand_ins(comm._handle, values.ctypes.data, *values.shape, total, bins, stand_ins.ctypes.data, token())
        for column in table.categorical:
            if 0 <= column - start < len(values):
                _count_categories(comm, table.names[column], values[column - start], stand_ins[column - start])
        columns += _without_zeros(stand_ins)
        if any_float64:
            numeric = [i for i in range(len(values)) if start + i not in table.categorical]
            batch = [_precision.Column(columns[start + i], exact[i]) for i in numeric]
            _precision.refine(comm, batch, total, bins)

    plain = {name: value for name, value in params.items() if not callable(value)}
    binning = lightgbm.Dataset(np.empty((0, 0)), params=plain).get_params()
    own = {name: params[name] for name in _ALSO_READ if name in params}
    own["enable_bundle"] = False  # stand-ins say nothing of which values share a row
    own["categorical_feature"] = table.categorical or None
    dataset = _binned(columns, total, all_rows, binning | own)
    # The real rows inherit these.
    dataset.params = binning
    dataset.categorical_feature = list(table.categorical)
    dataset.pandas_categorical = table.dataset.pandas_categorical
    return dataset


def _rounded(values: npt.NDArray[Any]) -> npt.NDArray[np.float32]:
    """Return the values as the grid takes them: float32, and finite or NaN."""
    with np.errstate(over="ignore"):
        narrow = np.array(values, np.float32, order="C")
    largest = np.finfo(np.float32).max
    return narrow.clip(-largest, largest, out=narrow)


def _without_zeros(stand_ins: npt.NDArray[np.float32]) -> list[Floats]:
    """Return the columns as parts of one array, which takes far fewer page faults than an array for each."""
    kept = ~((stand_ins >= -_ZERO) & (stand_ins <= _ZERO))
    ends = np.cumsum([np.count_nonzero(column) for column in kept])
    columns = np.split(np.empty(ends[-1]), ends[:-1])
    for column, values, wanted in zip(columns, stand_ins, kept, strict=True):
        column[:] = values[wanted]
    return columns


def _binned(columns: list[Floats], sampled: int, all_rows: int, params: dict[str, Any]) -> lightgbm.Dataset:
    """Have LightGBM find bins in a sample, given without its zeros. This call spares it from binning the sample too."""
    rows = np.arange(sampled, dtype=np.int32)
    values = (POINTER * len(columns))(*(column.ctypes.data for column in columns))
    indices = (POINTER * len(columns))(*[rows.ctypes.data] * len(columns))
    lengths = (INT * len(columns))(*map(len, columns))
    sizes = INT(sampled), INT(1), ctypes.c_int64(all_rows)
    text, handle = _param_dict_to_str(params).encode(), POINTER()
    create = _LIB.LGBM_DatasetCreateFromSampledColumn
    _safe_call(create(values, indices, INT(len(columns)), lengths, *sizes, text, ctypes.byref(handle)))
    dataset = lightgbm.Dataset(np.empty((0, len(columns))))
    dataset._handle = handle
    return dataset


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
