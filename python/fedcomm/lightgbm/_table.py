"""Reads the rows of a Dataset that LightGBM has not yet binned."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import lightgbm
import numpy as np
import numpy.typing as npt
import scipy.sparse

from .._errors import InvalidError


def _in_memory(dataset: lightgbm.Dataset, what: str) -> Any:
    """Return a Dataset's rows in a form that has a shape."""
    if not isinstance(dataset, lightgbm.Dataset):
        raise InvalidError(f"{what} is a {type(dataset).__name__}; pass a lightgbm.Dataset")
    if dataset._handle is not None or dataset.used_indices is not None:
        raise InvalidError(
            f"{what} is already constructed, or is a subset, so its bins are not those of the other ranks; "
            "make a new Dataset for each call, and leave constructing it to train"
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
        self.rows, width = self.data.shape
        if train_set.reference is not None:
            raise InvalidError("train_set has a reference, whose bins are not those of the other ranks; remove it")
        if self.rows == 0:
            raise InvalidError("train_set has no rows, and LightGBM needs some at every rank; leave this rank out")
        own_names = _frame_columns(self.data)
        for valid in valid_sets:
            data = _in_memory(valid, "one of valid_sets")
            names = _frame_columns(data)
            if data.shape[0] and (data.shape[1] != width or (names and own_names and names != own_names)):
                raise InvalidError("one of valid_sets has other columns than train_set; give both the same, in order")

        given = train_set.feature_name
        self.names = list(given) if isinstance(given, list) else own_names or [f"Column_{i}" for i in range(width)]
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
            elif dtype.kind not in "biuf":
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

    @staticmethod
    def is_empty(dataset: lightgbm.Dataset) -> bool:
        data: Any = dataset.data
        return not data.shape[0]

    def first_row(self) -> Any:
        return (self.data.tocsr() if scipy.sparse.issparse(self.data) else self.data)[:1]

    def batches(self, rows: npt.NDArray[np.intp], width: int) -> Iterator[tuple[int, npt.NDArray[np.float32]]]:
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
            with np.errstate(over="ignore"):
                narrow = np.array(values, np.float32, order="C")
            largest = np.finfo(np.float32).max
            yield start, narrow.clip(-largest, largest, out=narrow)

    def _frame_column(self, i: int) -> Any:
        if not _is_pandas(self.data):
            return np.asarray(self.data[(_frame_columns(self.data) or [])[i]]).astype(np.float64)
        column = self.data.iloc[:, i]
        if i in self.categories:
            codes = column.cat.set_categories(self.categories[i]).cat.codes.to_numpy()
            return np.where(codes < 0, np.nan, codes)
        return column.to_numpy(np.float64, na_value=np.nan)
