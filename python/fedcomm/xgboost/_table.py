"""Reads this rank's rows, in whatever form XGBoost takes them, before it has binned them."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import scipy.sparse
import xgboost

from .._agreement import category_union
from .._categories import Counts
from .._errors import InvalidError
from . import _categories
from ._categories import Categories, is_pandas
from ._columns import Columns
from ._route import Route

# The arguments of a matrix's constructor, or of one call that a DataIter makes.
Batch = dict[str, Any]
# The values that are not missing, column after column, and where each column starts.
Values = tuple[npt.NDArray[np.float32], npt.NDArray[np.int64]]

_READING = ("missing", "nthread", "feature_names", "feature_types", "enable_categorical")
_PIECE_VALUES = 1 << 22  # converted at a time


class Table:
    """The rows that a matrix's constructor was given. Its methods are local."""

    def __init__(self, route: Route, arguments: Batch) -> None:
        self._route, self._data = route, arguments["data"]
        self._reading = {name: arguments[name] for name in _READING if name in arguments}
        self._is_iterator = isinstance(self._data, xgboost.DataIter)
        self.agreed: Categories = {}

    def describe(self) -> tuple[int, Columns]:
        """Return the number of rows, and the columns with this rank's own categories."""
        rows, found = 0, None
        for batch in self._batches():
            data = batch["data"]
            if is_pandas(data) and has_fixed_codes(self._reading | batch):
                batch = batch | {"feature_types": None}  # they would not have the placeholder for no category
            matrix = self._read(batch | {"data": next(_pieces(data, 1))})
            columns = Columns.of(matrix, _own_categories(self._reading | batch, matrix))
            rows += data.shape[0] if _can_slice(data) else matrix.num_row()
            found = columns if found is None else _merged(found, columns)
        if found is None:
            raise InvalidError("the DataIter gave no batch; where a rank has no rows, give one batch with none")
        return rows, found

    def category_rows(self, own: Categories) -> list[Counts]:
        """Return how many rows have each category, for each of those columns."""
        totals: dict[int, collections.Counter[Any]] = {i: collections.Counter() for i in own}
        for batch in self._batches():
            if is_pandas(batch["data"]):
                found = _categories.rows_in_frame(batch["data"])
            else:
                matrix = self._read(batch)
                found = _categories.rows_in_matrix(matrix, _categories.stored_in(matrix))
            for i, rows in found.items():
                totals[i].update(rows)
        return list(totals.values())

    def values(self) -> Iterable[Values]:
        """Return one pass over the rows. A DataIter is read again each time, so that its rows are never all held."""
        return self._convert() if self._is_iterator else self._held_values

    @functools.cached_property
    def _held_values(self) -> list[Values]:
        return list(self._convert())

    def _convert(self) -> Iterator[Values]:
        for batch in self._recoded_batches():
            for piece in _pieces(batch["data"], _PIECE_VALUES):
                rows = piece if isinstance(piece, StoredRows) else self._read(batch | {"data": piece}).get_data()
                by_column = rows.tocsc()
                yield by_column.data, by_column.indptr.astype(np.int64)

    def arguments(self, cache_suffix: str | None) -> Batch:
        """Return a constructor's arguments, with the agreed codes. Without a suffix, an iterator caches nothing."""
        if not self._is_iterator:
            return self._reading | next(self._recoded_batches())
        iterator = _Iterator(self._recoded_batches)
        if cache_suffix is not None and self._data.cache_prefix is not None:
            iterator.cache_like(self._data, cache_suffix)
        return self._reading | {"data": iterator}

    def _batches(self) -> Iterator[Batch]:
        if not self._is_iterator:
            yield {"data": self._data}
            return
        given: list[Batch] = []
        self._data.reset()
        while self._data.next(lambda **batch: given.append(batch)):
            yield given.pop()
        self._data.reset()

    def _recoded_batches(self) -> Iterator[Batch]:
        for batch in self._batches():
            data = batch["data"]
            if is_pandas(data):
                data = _categories.recoded(data, self.agreed)
            elif self.agreed and not has_fixed_codes(self._reading | batch):
                data = self._recoded_by_copy(batch)
            yield batch | {"data": data}

    def _recoded_by_copy(self, batch: Batch) -> Any:
        """Recode a data frame that is not pandas's."""
        matrix = self._read(batch)
        own = _categories.stored_in(matrix)
        if own == self.agreed or own.keys() != self.agreed.keys():
            return batch["data"]
        if any(not set(own[i]) <= set(self.agreed[i]) for i in own):
            return batch["data"]
        frame = _categories.frame_of(matrix.get_data(), own, self.agreed, _categories.stored_dtypes(matrix))
        return frame.set_axis(matrix.feature_names, axis=1)

    def _read(self, batch: Batch) -> xgboost.DMatrix:
        """Let XGBoost read a batch, so that each value is what it will train on."""
        data = _categories.recoded(batch["data"], {}) if is_pandas(batch["data"]) else batch["data"]
        reading = self._reading | {name: batch[name] for name in _READING if name in batch}
        return self._route.alone(lambda: xgboost.DMatrix(data, **reading))


class StoredRows(scipy.sparse.csr_matrix):  # type: ignore[misc]
    """What DMatrix.get_data gave: float32, with no missing value stored."""


def has_fixed_codes(arguments: Batch) -> bool:
    """Report whether feature_types holds a model's categories, to which XGBoost recodes the data itself."""
    return hasattr(arguments.get("feature_types"), "to_arrow")


def _own_categories(arguments: Batch, matrix: xgboost.DMatrix) -> Categories:
    if is_pandas(arguments["data"]):
        return _categories.of_frame(arguments["data"])
    return _categories.of_matrix(matrix, codes_only=arguments.get("feature_types") is not None)


def _can_slice(data: Any) -> bool:
    is_array = isinstance(data, np.ndarray) and data.ndim == 2
    return is_array or is_pandas(data) or (scipy.sparse.issparse(data) and data.format == "csr")


def _pieces(data: Any, values: int) -> Iterator[Any]:
    """Yield runs of rows that hold about that many values, where the data can be sliced."""
    if not _can_slice(data) or data.shape[0] == 0:
        yield data
        return
    held = data.nnz if scipy.sparse.issparse(data) else data.size
    step = max(values * data.shape[0] // max(held, 1), 1)
    for start in range(0, data.shape[0], step):
        yield data.iloc[start : start + step] if is_pandas(data) else data[start : start + step]


def _merged(earlier: Columns, batch: Columns) -> Columns:
    """Return the columns of two batches together. Each may have categories of its own."""
    if (earlier.count, earlier.names, earlier.categorical) != (batch.count, batch.names, batch.categorical):
        raise InvalidError("the batches of the DataIter have different columns; give all the same, in one order")
    categories = {
        i: category_union(earlier.label(i), [names, batch.categories.get(i, [])])
        for i, names in earlier.categories.items()
    }
    return dataclasses.replace(earlier, categories=categories)


class _Iterator(xgboost.DataIter):
    def __init__(self, batches: Callable[[], Iterator[Batch]]) -> None:
        super().__init__()
        self._batches, self._rest = batches, batches()

    def cache_like(self, other: xgboost.DataIter, suffix: str) -> None:
        self.cache_prefix = f"{other.cache_prefix}{suffix}"
        for name in vars(other).keys() & {"on_host", "min_cache_page_bytes"}:
            setattr(self, name, getattr(other, name))

    def reset(self) -> None:
        self._rest = self._batches()

    def next(self, input_data: Callable[..., None]) -> bool:
        batch = next(self._rest, None)
        if batch is not None:
            input_data(**batch)
        return batch is not None
