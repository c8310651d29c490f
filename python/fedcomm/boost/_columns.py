"""Turns NumPy's, pandas' and Arrow's tables into columns, one at a time. The library decides what each means."""

import dataclasses
import decimal
import numbers
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
from sklearn.utils.validation import check_array, column_or_1d

from .._errors import InvalidError


@dataclasses.dataclass
class Column:
    values: npt.NDArray[np.float64]  # numbers, or indexes into `distinct`; NaN is a missing value
    distinct: list[Any] | None = None
    categorical: bool = False  # by its type
    unusable: str = ""  # its type, if that holds neither numbers nor words


def word(value: Any) -> str:
    """Spell a value as a file would hold it."""
    if isinstance(value, bool | np.bool_) or (isinstance(value, float | np.floating) and float(value).is_integer()):
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)


class Table:
    """X, with names for its columns. If it has none, they are those given, or else f0, f1 and so on."""

    def __init__(self, X: Any, names: list[str] | None = None) -> None:
        if not hasattr(X, "iloc") and hasattr(X, "__arrow_c_stream__"):
            import pyarrow

            X = pyarrow.table(X)
            index = (X.schema.pandas_metadata or {}).get("index_columns", [])
            X = X.drop_columns([name for name in X.column_names if name in index])
        elif not hasattr(X, "iloc") or X.ndim != 2:
            X = _array(X)
        self._X = X
        self.rows, width = X.shape
        own = list(X.column_names if hasattr(X, "column_names") else getattr(X, "columns", []))
        self.named = any(isinstance(name, str) for name in own)
        self.names = [str(name) for name in own] if self.named else [f"f{i}" for i in range(width)]
        if names is not None and not self.named and len(names) == width:
            self.names = names
        if width == 0:
            raise InvalidError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")

    def find(self, name: str) -> str | None:
        """Return its own spelling of a column's name, since a model keeps some in lower case."""
        return next((own for own in self.names if own.lower().split() == name.lower().split()), None)

    def __getitem__(self, name: str) -> Any:
        return self._at(self.names.index(name))

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, self._at(i)) for i, name in enumerate(self.names))

    def _at(self, i: int) -> Any:
        if hasattr(self._X, "iloc"):
            return self._X.iloc[:, i]
        return self._X[:, i] if isinstance(self._X, np.ndarray) else self._X.column(i)


def _array(X: Any) -> Any:
    if np.ma.isMaskedArray(X) and X.ndim == 2:
        return X
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, object)  # its numbers stay numbers
    return check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0, ensure_min_features=0)


def vector(values: Any) -> Any:
    """Return labels or weights in one dimension, and in their own type."""
    if hasattr(values, "iloc") and values.ndim == 2 and values.shape[1] == 1:
        return values.iloc[:, 0]
    if hasattr(values, "null_count") and hasattr(values, "type"):
        return values
    if hasattr(values, "isna") and values.ndim == 1:
        return sys.modules["pandas"].Series(values)
    array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    return array if array.ndim == 1 else column_or_1d(array, warn=True)


def column(values: Any, *, exact: bool = False) -> Column:
    """Convert one column. With `exact`, numbers too are listed as distinct values, so that none is rounded."""
    if hasattr(values, "iloc"):
        return _of_pandas(values, exact)
    if not isinstance(values, np.ndarray):
        return _of_arrow(values, exact)
    found = _of_numpy(np.ma.getdata(values), exact)
    if np.ma.is_masked(values):
        found.values = np.where(np.ma.getmaskarray(values), np.nan, found.values)
        return found if found.distinct is None else _coded(found.values, found.distinct)
    return found


def _of_numpy(values: npt.NDArray[Any], exact: bool) -> Column:
    kind = values.dtype.kind
    if kind in "biuf" and not exact:
        return Column(np.ascontiguousarray(values, np.float64))
    if kind in "biufSUT":
        distinct, codes = np.unique(values, return_inverse=True)
        return _coded(codes, distinct.tolist())
    if kind != "O":
        return _unusable(len(values), values.dtype)
    places: dict[Any, int] = {}
    try:
        return _coded([places.setdefault(value, len(places)) for value in values], list(places))
    except TypeError as error:
        raise TypeError(f"each cell of an argument must be a string or a number, but there is an {error}") from None


def _of_pandas(series: Any, exact: bool) -> Column:
    if series.dtype.kind in "biuf" and not exact:
        return Column(np.ascontiguousarray(series.to_numpy(np.float64, na_value=np.nan)))
    if hasattr(series.dtype, "pyarrow_dtype"):
        return _of_arrow(series.array.__arrow_array__(), exact)
    if series.dtype.kind in "mMc":
        return _unusable(len(series), series.dtype)
    codes, distinct = series.factorize()
    return _coded(np.where(codes < 0, np.nan, codes), distinct.tolist(), series.dtype.name == "category")


def _of_arrow(array: Any, exact: bool) -> Column:
    import pyarrow
    from pyarrow import types

    kind = array.type
    numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_null(kind)
    if numeric and not exact:
        return Column(np.ascontiguousarray(array.cast("float64", safe=False).to_numpy(zero_copy_only=False)))
    if types.is_temporal(kind) or types.is_nested(kind):
        return _unusable(len(array), kind)
    whole = array.combine_chunks() if isinstance(array, pyarrow.ChunkedArray) else array
    coded = whole.dictionary_encode()
    return _coded(coded.indices.to_numpy(zero_copy_only=False), coded.dictionary.to_pylist(), types.is_dictionary(kind))


def _unusable(rows: int, kind: object) -> Column:
    return Column(np.zeros(rows), unusable=str(kind))


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _coded(codes: npt.ArrayLike, distinct: list[Any], categorical: bool = False) -> Column:
    """Keep only the values that occur and are not missing."""
    places = np.nan_to_num(np.asarray(codes, np.float64), nan=len(distinct)).astype(np.intp)
    occurs = np.bincount(places, minlength=len(distinct) + 1)
    kept = [i for i, value in enumerate(distinct) if occurs[i] and not _is_missing(value)]
    for i in kept:
        if not categorical and not isinstance(distinct[i], str | bytes | numbers.Real | np.bool_ | decimal.Decimal):
            return _unusable(len(places), type(distinct[i]).__name__)
    renumbered = np.full(len(distinct) + 1, np.nan)
    renumbered[kept] = range(len(kept))
    return Column(renumbered[places], [distinct[i] for i in kept], categorical)
