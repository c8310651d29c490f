"""Reads the names of categories, and gives each name one code at every rank."""

import sys
from typing import Any

import numpy as np
import scipy.sparse
import xgboost

from .._errors import InvalidError
from ._route import RELEASE

# By the column's number. A category's code is its place in the list.
Categories = dict[int, list[Any]]

MODELS_KEEP_NAMES = RELEASE >= (3, 1)


def goes_by_name(names: list[Any]) -> bool:
    """Report whether a model finds these categories in a data frame that gives them other codes."""
    # Before 3.5, XGBoost cuts the names apart by characters where it should by bytes.
    return MODELS_KEEP_NAMES and (RELEASE >= (3, 5) or all(str(name).isascii() for name in names))


def is_pandas(data: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def of_frame(frame: Any) -> Categories:
    return {
        i: [name if isinstance(name, str | int | float) else str(name) for name in dtype.categories.tolist()]
        for i, dtype in enumerate(frame.dtypes)
        if dtype.name == "category"
    }


def of_matrix(matrix: xgboost.DMatrix, codes_only: bool) -> Categories:
    """Return the names in a matrix that did not come from a pandas data frame."""
    if MODELS_KEEP_NAMES:
        return stored_in(matrix)
    if "c" in (matrix.feature_types or ()) and not codes_only:
        raise InvalidError(
            f"XGBoost {xgboost.__version__} has forgotten the names of this DMatrix's categories, so they cannot be "
            "compared; build the DMatrix inside the context, from a pandas data frame"
        )
    return {}


def stored_in(holder: xgboost.DMatrix | xgboost.Booster) -> Categories:
    """Return the names that XGBoost has kept, if it has any."""
    try:
        return {i: names.to_pylist() for i, names in _exported(holder).items()}
    except UnicodeDecodeError:
        raise InvalidError(
            f"XGBoost {xgboost.__version__} cannot show a {type(holder).__name__}'s categories, since they are not ASCII; install XGBoost 3.5"
        ) from None


def stored_dtypes(matrix: xgboost.DMatrix) -> dict[int, Any]:
    return {i: np.asarray(names).dtype for i, names in _exported(matrix).items()}


def _exported(holder: xgboost.DMatrix | xgboost.Booster) -> dict[int, Any]:
    if not MODELS_KEEP_NAMES or "c" not in (holder.feature_types or ()) or holder.get_categories().empty():
        return {}
    try:
        exported = holder.get_categories(export_to_arrow=True).to_arrow()
    except ImportError:
        raise InvalidError(
            f"XGBoost needs pyarrow to show a {type(holder).__name__}'s categories; install it"
        ) from None
    return {i: names for i, (_, names) in enumerate(exported) if names is not None}


def rows_in_frame(frame: Any) -> dict[int, dict[Any, int]]:
    """Return how many rows have each category, by the column's number."""
    return {i: _rows_by_name(names, frame.iloc[:, i].cat.codes.to_numpy()) for i, names in of_frame(frame).items()}


def rows_in_matrix(matrix: xgboost.DMatrix, own: Categories) -> dict[int, dict[Any, int]]:
    by_column = matrix.get_data().tocsc()
    return {i: _rows_by_name(names, by_column[:, i].data) for i, names in own.items()}


def _rows_by_name(names: list[Any], codes: Any) -> dict[Any, int]:
    rows = np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(names))
    return dict(zip(names, rows.tolist(), strict=False))


def recoded(frame: Any, agreed: Categories) -> Any:
    """Return a data frame with the agreed codes. A column with a name that they lack is left for XGBoost to refuse."""
    result = frame.copy(deep=False)
    for i, own in of_frame(frame).items():
        target = agreed.get(i, own)
        if (own != target or not own) and set(own) <= set(target):
            column = frame.iloc[:, i].cat
            result.isetitem(i, _column(column.codes.to_numpy(), own, target, column.categories.dtype))
    return result


def frame_of(rows: scipy.sparse.csr_matrix, own: Categories, agreed: Categories, dtypes: dict[int, Any]) -> Any:
    """Return a DMatrix's rows as a data frame with the agreed codes, which is how XGBoost takes names."""
    import pandas

    by_column = rows.tocsc()
    columns = {}
    for i in range(rows.shape[1]):
        stored = slice(by_column.indptr[i], by_column.indptr[i + 1])
        values = np.full(rows.shape[0], -1 if i in agreed else np.nan, np.float32)
        values[by_column.indices[stored]] = by_column.data[stored]
        columns[i] = _column(values.astype(np.intp), own[i], agreed[i], dtypes.get(i)) if i in agreed else values
    return pandas.DataFrame(columns, copy=False)


def _column(codes: Any, own: list[Any], agreed: list[Any], dtype: Any) -> Any:
    import pandas

    places = {name: code for code, name in enumerate(agreed)}
    new_codes = np.array([*(places[name] for name in own), -1])[codes]
    names = pandas.Index(agreed or ["none"])  # XGBoost refuses a column with no category
    if names.dtype.kind == "i" and dtype is not None and dtype.kind in "iu":
        # A model predicts only on the type of integer that it was trained on.
        narrow = pandas.Index(names.to_numpy().astype(dtype))
        names = narrow if narrow.tolist() == agreed else names
    return pandas.Categorical.from_codes(new_codes, names)
