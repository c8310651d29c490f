"""What the transformers share. Each has scikit-learn's class fit a small table that summarises all ranks' rows."""

from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import validate_data

from .. import _agreement
from .._callers import plain
from .._comm import Comm
from .._errors import InvalidError


def agree(comm: Comm, transformer: Any, X: Any) -> list[str]:
    """Compare the transformer's parameters and the columns, and return the names of these."""
    with _agreement.shared_refusal(comm):
        shape = X.shape if hasattr(X, "shape") else np.asarray(X, object).shape
        if len(shape) != 2:
            raise InvalidError(f"{type(transformer).__name__} was given no table; pass a 2-D array or a data frame")
    names = [str(name) for name in getattr(X, "columns", (f"x{i}" for i in range(shape[1])))]
    _agreement.agree(comm, f"fit {type(transformer).__name__}", plain(transformer.get_params()), columns=names)
    return names


def rows_in(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def table_like(X: Any, columns: list[Any]) -> Any:
    """Return arrays of one length as a table, which is a data frame with X's columns if X is one."""
    if hasattr(X, "iloc"):
        import pandas

        series = [pandas.Series(column, dtype=column.dtype) for column in columns]  # text stays as objects
        return pandas.concat(series, axis=1).set_axis(X.columns, axis=1)
    return np.column_stack(columns)


class Transformer:
    """Lets a rank with no rows transform them, which scikit-learn refuses."""

    _pooled = True  # which lets it stand before a trainer in a pipeline
    _summary_row: Any

    def _finish_fit(self, X: Any, summary: Any) -> None:
        self._summary_row = _safe_indexing(summary, [0])
        validate_data(self, X, skip_check_array=True)  # only a pandas summary has X's names

    def transform(self, X: Any, *arguments: Any, **keywords: Any) -> Any:
        transform = super().transform  # type: ignore[misc]
        if rows_in(X) == 0 and hasattr(self, "_summary_row"):
            return transform(self._summary_row.copy())[:0]
        return transform(X, *arguments, **keywords)
