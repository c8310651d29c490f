"""Gives all ranks the same bins, from summed counts, so that XGBoost never sketches a real row.

Each rank builds the same small QuantileDMatrix whose only values are the edges. The real rows take their bins from it.
"""

import ctypes

import numpy as np
import numpy.typing as npt
import xgboost

from .._comm import Comm
from .._errors import InvalidError
from .._library import HANDLE, INT, POINTER, SIZE, function, token
from .._scaling import Moments
from ._columns import Columns
from ._route import Route
from ._table import Table

Edges = npt.NDArray[np.float32]

_new = function("census_new", HANDLE, SIZE, ctypes.c_int64, INT, POINTER)
_count = function("census_count", HANDLE, POINTER, POINTER, SIZE)
_sum = function("census_sum", HANDLE, POINTER, HANDLE)
_edges = function("census_edges", HANDLE, SIZE, POINTER, POINTER)
_close = function("census_close", HANDLE)

DEFAULT_MAX_BIN = 256
_BATCH_COLUMNS = 256  # whose counts are held, and summed, at a time
_MOST_CATEGORY = 1 << 24  # XGBoost's limit


def reference(
    comm: Comm, route: Route, table: Table, columns: Columns, rows: int, max_bin: int
) -> xgboost.QuantileDMatrix:
    """Return a matrix that is the same on every rank. `rows` counts those of all ranks."""
    refuse_own_scaling(comm, table, columns)
    edges: list[Edges] = []
    for start in range(0, columns.count, _BATCH_COLUMNS):
        batch = range(start, min(start + _BATCH_COLUMNS, columns.count))
        edges += _summed_edges(comm, table, batch, rows, max_bin)
    last_codes = _last_codes(comm, table, columns, edges)

    values = np.full((max([1, *map(len, edges)]), columns.count), np.nan, np.float32)
    for i, own in enumerate(edges):
        kept = [last_codes[i]] if i in last_codes else _without_needless_top(own)
        values[: len(kept), i] = kept
    types = ["c" if i in last_codes else "q" for i in range(columns.count)]
    return route.alone(
        lambda: xgboost.QuantileDMatrix(
            values, feature_types=types, enable_categorical=True, max_bin=max_bin, nthread=1
        )
    )


def refuse_own_scaling(comm: Comm, table: Table, columns: Columns) -> None:
    moments = Moments(columns.count)
    for values, starts in table.values():
        for i in np.flatnonzero(np.diff(starts)).tolist():
            moments.add(i, values[starts[i] : starts[i + 1]])
    moments.refuse_standardised(comm, columns.label)


def _summed_edges(comm: Comm, table: Table, batch: range, rows: int, max_bin: int) -> list[Edges]:
    census, again = HANDLE(), INT(1)
    _new(comm._handle, len(batch), rows, max_bin, ctypes.byref(census))
    try:
        while again:
            for values, starts in table.values():
                _count(census, values.ctypes.data, starts[batch.start :].ctypes.data, len(batch))
            _sum(census, ctypes.byref(again), token())
        return [_edges_of(census, i, min(max_bin, rows) + 1) for i in range(len(batch))]
    finally:
        _close(census)


def _edges_of(census: HANDLE, column: int, most: int) -> Edges:
    edges, count = np.empty(most, np.float32), SIZE(most)
    _edges(census, column, edges.ctypes.data, ctypes.byref(count))
    return edges[: count.value]


def _without_needless_top(edges: Edges) -> Edges:
    """Drop the edge that lies above all values, which costs a bin, where XGBoost's last cut lies above it anyway.

    That cut is at v + |v| + 1e-5, for the largest value v. A row beyond it would go one way in training, and the other
    way in prediction.
    """
    if len(edges) == 0:
        return edges
    last, top = float(edges[-2]), float(edges[-1])
    return edges[:-1] if top < last + abs(last) + 5e-6 else edges


def _last_codes(comm: Comm, table: Table, columns: Columns, edges: list[Edges]) -> dict[int, int]:
    """Return each categorical column's highest code at any rank. XGBoost makes a bin for each code up to that."""
    counts = {}
    for i in columns.categorical:
        lowest, highest = (edges[i][0], edges[i][-1]) if len(edges[i]) else (0, 0)
        if lowest <= -1 or highest > _MOST_CATEGORY:
            raise InvalidError(
                f"the categorical column {columns.label(i)!r} has codes that are negative or in the millions; "
                "number its categories from 0"
            )
        counts[i] = np.zeros(int(highest) + 1, np.int64)
    if not counts:
        return {}
    for values, starts in table.values():
        for i, own in counts.items():
            own += np.bincount(values[starts[i] : starts[i + 1]].astype(np.intp), minlength=len(own))
    totals = np.concatenate(list(counts.values()))
    comm.allreduce(totals)
    parts = np.split(totals, np.cumsum([len(own) for own in counts.values()])[:-1])
    return {i: int(np.flatnonzero(part).max(initial=0)) for i, part in zip(counts, parts, strict=True)}
