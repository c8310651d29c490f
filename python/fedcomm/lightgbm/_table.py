"""Reads the rows of a Dataset that LightGBM has not yet binned."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import lightgbm
import numpy as np
import numpy.typing as npt
import scipy.sparse

from .._errors import InvalidError
from .._scaling import Moments
from .._scores import Floats

_PIECE_VALUES = 1 << 18  # transposed at a time, so that they stay in the cache
_LEAST_PIECE_ROWS = 4096


def floats(values: Any) -> Floats:
    """Return labels or weights as LightGBM holds them: finite, and rounded to float32."""
    finite = np.nan_to_num(np.asarray(values, np.float64).ravel()).clip(-1e38, 1e38)
    return finite.astype(np.float32).astype(np.float64)


def _in_memory(dataset: lightgbm.Dataset, what: str) -> Any:
    """Return a Dataset's rows in a form that has a shape."""
    if not isinstance(dataset, lightgbm.Dataset):
        raise InvalidError(f"{what} is a {type(dataset).__name__}; pass a lightgbm.Dataset")
    if dataset.data is None or dataset.used_indices is not None:
        raise InvalidError(
            f"{what} is already constructed, or is a subset, so its bins are not those of the other ranks; "
            "make a new Dataset from the rows, and leave constructing it to train"
        )
    data: Any = dataset.data
    if isinstance(data, list) and data and all(isinstance(part, np.ndarray) for part in data):
        dataset.data = data = np.vstack(data)
    if len(getattr(data, "shape", ())) != 2:
        raise InvalidError(f"{what} holds a {type(data).__name__}; load its rows into a 2-D array or a data frame")
    return data


def _is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _frame_columns(data: Any) -> list[str] | None:
    found = getattr(data, "column_names", None) or getattr(data, "columns", None)
    return None if found is None else [str(name) for name in found]


class Table:
    """This rank's training rows."""

    def __init__(self, train_set: lightgbm.Dataset, valid_sets: Sequence[lightgbm.Dataset]) -> None:
        self.dataset, self.data = train_set, _in_memory(train_set, "train_set")
        self.valid_sets = valid_sets
        self.rows, width = self.data.shape
        if train_set.reference is not None:
            raise InvalidError("train_set has a reference, whose bins are not those of the other ranks; remove it")
        own_names = _frame_columns(self.data)
        for valid in valid_sets:
            data = _in_memory(valid, "one of valid_sets")
            names = _frame_columns(data)
            if data.shape[0] and (data.shape[1] != width or (names and own_names and names != own_names)):
                raise InvalidError("one of valid_sets has other columns than train_set; give both the same, in order")

        given = train_set.feature_name
        self.names = list(given) if isinstance(given, list) else own_names or [f"Column_{i}" for i in range(width)]
        if own_names and self.rows == 0:  # constructing it would tell an estimator that there are names
            train_set.set_feature_name(self.names)
        # LightGBM replaces a pandas category by its place in a list, which must come to be the same on all ranks.
        self.categories: dict[int, list[Any]] = {}
        self.ordered: list[int] = []
        for i, dtype in enumerate(self.data.dtypes if _is_pandas(self.data) else ()):
            column = f"the column {self.data.columns[i]!r}"
            if dtype.name == "category":
                self.categories[i] = dtype.categories.tolist()
                self.ordered += [i] if dtype.ordered else []
                if not all(isinstance(category, str | int | float) for category in self.categories[i]):
                    raise InvalidError(f"{column} has categories that are neither text nor numbers; rename them")
            elif dtype.kind not in "biuf" and self.rows:
                raise InvalidError(f"{column} holds {dtype}; convert it to numbers, or to a category")
        self.categorical = [i for i in self.categories if i not in self.ordered]
        if isinstance(train_set.categorical_feature, list):
            self.set_categorical(train_set.categorical_feature)

    def set_categorical(self, columns: Sequence[str | int]) -> None:
        for column in columns:
            if column not in (self.names if isinstance(column, str) else range(len(self.names))):
                raise InvalidError(f"categorical_feature lists {column!r}, which is not a column; correct or remove it")
        self.categorical = sorted({self.names.index(c) if isinstance(c, str) else int(c) for c in columns})
        self.dataset.categorical_feature = list(self.categorical)

    def set_categories(self, categories: dict[int, list[Any]]) -> None:
        self.categories = categories
        if _is_pandas(self.data):
            self.dataset.pandas_categorical = list(categories.values())

    def category_rows(self) -> list[dict[Any, int]]:
        return [self.data.iloc[:, i].value_counts().to_dict() for i in self.categories]

    def labels(self) -> Floats:
        return self._by_row("label", self.dataset.label)

    def weights(self) -> Floats:
        return np.ones(self.rows) if self.dataset.weight is None else self._by_row("weight", self.dataset.weight)

    def _by_row(self, field: str, given: Any) -> Floats:
        try:
            values = floats([] if given is None else given)
        except (TypeError, ValueError):
            raise InvalidError(f"train_set has a {field} that is not a number; convert it") from None
        if len(values) == self.rows > 0 and np.isnan(np.asarray(given, np.float64)).any():
            raise InvalidError(f"train_set has a missing {field}, which LightGBM would take for 0; drop that row")
        if len(values) != self.rows:
            raise InvalidError(f"train_set does not have one {field} for each row; give as many as it has rows")
        return values

    def moments(self) -> Moments:
        moments = Moments(len(self.names))
        if scipy.sparse.issparse(self.data):
            sparse = self.data.tocsc()
            for i in np.flatnonzero(np.diff(sparse.indptr)).tolist():
                moments.add(i, sparse.data[sparse.indptr[i] : sparse.indptr[i + 1]])
        elif isinstance(self.data, np.ndarray):
            step = max(_PIECE_VALUES // max(len(self.names), 1), _LEAST_PIECE_ROWS)
            for start in range(0, self.rows, step):
                for i, column in enumerate(np.ascontiguousarray(self.data[start : start + step].T)):
                    moments.add(i, column)
        else:
            for i in range(len(self.names)):
                moments.add(i, self._frame_column(i))
        return moments

    def batches(self, rows: npt.NDArray[np.intp], width: int) -> Iterator[tuple[int, npt.NDArray[Any]]]:
        """Yield the values in some rows, column by column, with the number of each batch's first column."""
        sparse = self.data.tocsr()[rows].tocsc() if scipy.sparse.issparse(self.data) else None
        for start in range(0, self.data.shape[1], width):
            stop = min(start + width, self.data.shape[1])
            if sparse is not None:
                values = sparse[:, start:stop].T.toarray()
            elif isinstance(self.data, np.ndarray):
                values = self.data[rows, start:stop].T
            else:
                values = np.array([self._frame_column(i)[rows] for i in range(start, stop)])
            yield start, values if self.has_float64() else values.astype(np.float32, copy=False)

    def has_float64(self) -> bool:
        """Report whether LightGBM may read these rows as float64. It makes float32 of an array of any other type."""
        if isinstance(self.data, np.ndarray) or scipy.sparse.issparse(self.data):
            return bool(self.data.dtype == np.float64)
        return not _is_pandas(self.data) or any(dtype != np.float32 for dtype in self.data.dtypes)

    def _frame_column(self, i: int) -> Any:
        if not _is_pandas(self.data):
            return np.asarray(self.data[(_frame_columns(self.data) or [])[i]]).astype(np.float64)
        column = self.data.iloc[:, i]
        if i in self.categories:
            codes = column.cat.set_categories(self.categories[i]).cat.codes.to_numpy()
            return np.where(codes < 0, np.nan, codes)
        return column.to_numpy(np.float64, na_value=np.nan)
