"""An imputer that fills gaps with the same values at every rank."""

from typing import Any, Self

import numpy as np
import scipy.sparse
import sklearn.base
import sklearn.impute
from sklearn.utils._mask import _get_mask

from .. import _agreement, _categories, _quantiles
from .._comm import Comm, joined
from .._errors import UnsupportedError
from . import _base

_BATCH_COLUMNS = 64  # whose medians are found at a time


class SimpleImputer(_base.Transformer, sklearn.impute.SimpleImputer):  # type: ignore[misc]
    """scikit-learn's SimpleImputer, fitted on all ranks' rows."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's filling from all ranks' rows, and which columns have gaps at any rank."""
        with joined(None, {}) as comm:
            names = _base.agree(comm, self, X)
            with _agreement.shared_failure(comm, "SimpleImputer"):
                columns, own_dtype = self._present_values(X, len(names))
                own = self._own_counts(names, columns)
            dtypes = _agreement.agree(comm, "count the gaps", {}, shown=own_dtype)
            sums = np.array([[len(column), _base.rows_in(X) - len(column)] for column in columns], np.int64)
            comm.allreduce(sums)
            present, gaps = sums.T
            statistics = self._statistics(comm, names, columns, own, present)

        # One row holds the statistics. A second has a gap wherever a rank has one, for add_indicator.
        dtype = np.result_type(*filter(None, dtypes)) if any(dtypes) else np.dtype(np.float64)
        is_number = isinstance(self.missing_values, int | float | np.number)
        gap = self.missing_values if is_number or dtype.kind == "O" else np.nan  # floats cannot hold pandas.NA
        rows = np.empty((2, len(names)), object)
        rows[:] = [value if count else gap for value, count in zip(statistics, present, strict=True)]
        rows[1, gaps > 0] = gap
        summary = _base.table_like(X, list(rows.T.astype(dtype)))
        super().fit(summary)
        self._finish_fit(X, summary)
        return self

    def _present_values(self, X: Any, width: int) -> tuple[list[Any], str | None]:
        """Return each column's values without its gaps, and the type that scikit-learn reads them as."""
        if callable(self.strategy):
            raise UnsupportedError("a function as strategy would see one rank's rows; use mean, median or constant")
        if _base.rows_in(X) == 0:
            return [np.empty(0)] * width, None
        table = sklearn.base.clone(self)._validate_input(X, in_fit=True)
        is_sparse = scipy.sparse.issparse(table)
        columns = (table[:, [i]].toarray().ravel() if is_sparse else table[:, i] for i in range(width))
        return [column[~_get_mask(column, self.missing_values)] for column in columns], table.dtype.name

    def _own_counts(self, names: list[str], columns: list[Any]) -> list[_categories.Counts]:
        if self.strategy != "most_frequent":
            return []
        own = [_categories.count(name, column) for name, column in zip(names, columns, strict=True)]
        for name, counts in zip(names, own, strict=True):
            if not _categories.are_codes(counts) and not all(isinstance(value, str) for value in counts):
                raise UnsupportedError(
                    f"most_frequent would show the other ranks the values of {name!r}, which are neither text nor "
                    f"whole numbers from 0 to {2**_categories.CODE_BITS - 1}; use median for that column"
                )
        return own

    def _statistics(self, comm: Comm, names: list[str], columns: list[Any], own: list[Any], present: Any) -> list[Any]:
        if self.strategy == "mean":
            sums = np.array([column.sum(dtype=np.float64) for column in columns])
            comm.allreduce(sums)
            return list(sums / np.maximum(present, 1))
        if self.strategy == "median":
            batches = (columns[start : start + _BATCH_COLUMNS] for start in range(0, len(columns), _BATCH_COLUMNS))
            return [median for batch in batches for median in _medians(comm, batch)]
        if self.strategy == "most_frequent":  # of equally frequent values the first, which is the least
            remedy = "use constant or median for that column"
            pooled = _categories.pool(comm, "count the values", names, own, remedy, features=True)
            return [max(counts, key=counts.__getitem__, default=None) for counts in pooled]
        return [int(str(self.missing_values) in ("0", "0.0"))] * len(names)  # for constant, any value that is no gap


def _medians(comm: Comm, columns: list[Any]) -> Any:
    groups = np.repeat(np.arange(len(columns)), [len(column) for column in columns])
    return _quantiles.interpolated(comm, np.concatenate(columns), groups, len(columns), 0.5)
