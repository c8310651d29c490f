"""Builds XGBoost's matrices inside a context, and remembers of each what XGBoost forgets."""

import ctypes
import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from xgboost.core import XGBoostError

from .. import _agreement
from .._categories import Counts
from .._comm import Comm
from .._errors import InvalidError, UnsupportedError
from . import _bins, _categories, _columns
from ._categories import Categories, is_pandas
from ._columns import Columns
from ._route import Route
from ._table import Batch, StoredRows, Table, has_fixed_codes

_BINNED = (xgboost.QuantileDMatrix, getattr(xgboost, "ExtMemQuantileDMatrix", xgboost.QuantileDMatrix))
_FLOAT_INFO = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound", "feature_weights")
_COLUMN_SPLIT = "a column split (data_split_mode) would send values of single rows; give every rank all the columns"


@dataclasses.dataclass
class Origin:
    """How a matrix was built. One that was built outside every context has none."""

    route: "weakref.ref[Route]"  # of that context
    categories: Categories | None = None  # None if XGBoost must be asked
    category_dtypes: dict[int, Any] = dataclasses.field(default_factory=dict)
    iterator: Batch | None = None  # the constructor's arguments, where the rows are in external memory
    codes_only: bool = False  # a categorical column, if there is one, came with no names
    fixed_codes: bool = False  # XGBoost has recoded the categories once more, to those of a model
    column_split: bool = False


origins: "weakref.WeakKeyDictionary[xgboost.DMatrix, Origin]" = weakref.WeakKeyDictionary()


def is_binned(matrix: xgboost.DMatrix) -> bool:
    return isinstance(matrix, _BINNED)


def build_plain(comm: Comm, route: Route, matrix: xgboost.DMatrix, init: Callable[..., None], given: Batch) -> None:
    """Construct a DMatrix, without the other ranks."""
    given = _typed_if_empty(given)
    data = given.get("data")
    if data is None or isinstance(data, ctypes.c_void_p):  # a slice, which has its handle already
        init(matrix, **given)
        return
    origin = Origin(weakref.ref(route), column_split=bool(given.pop("data_split_mode", 0)))
    if isinstance(data, xgboost.DataIter):
        table = Table(route, given)
        table.agreed = table.describe()[1].categories  # each batch may have its own
        origin.iterator, origin.categories = given, table.agreed
        data = table.arguments(cache_suffix(comm))["data"]
    elif is_pandas(data) and not has_fixed_codes(given):
        origin.categories = _categories.of_frame(data)
        origin.category_dtypes = {i: data.dtypes.iloc[i].categories.dtype for i in origin.categories}
        data = _categories.recoded(data, {})
    route.alone(lambda: init(matrix, **given | {"data": data}))
    origin.codes_only = given.get("feature_types") is not None or "c" not in (matrix.feature_types or ())
    origins[matrix] = origin


def build_binned(comm: Comm, route: Route, matrix: xgboost.DMatrix, init: Callable[..., None], given: Batch) -> None:
    """Construct a QuantileDMatrix. Unless its `ref` is one too, this is a collective."""
    if isinstance(given.get("data"), ctypes.c_void_p):
        init(matrix, **given)
        return
    given = _typed_if_empty(given)
    table, ref = Table(route, given), given.get("ref")
    bins = ref
    if ref is not None and is_binned(ref):
        table.agreed = (origins[ref].categories or {}) if ref in origins else {}
    else:
        table.agreed, bins = _agree_on_bins(comm, route, table, given)
    init(matrix, **given | table.arguments(cache_suffix(comm)) | {"ref": bins})
    if ref is not None:
        matrix.ref = weakref.ref(ref)  # type: ignore[attr-defined]  # xgboost.train checks it
    if ref is None or not is_binned(ref) or ref in origins:
        column_split = bool(given.get("data_split_mode"))
        origins[matrix] = Origin(
            weakref.ref(route), table.agreed, column_split=column_split, fixed_codes=has_fixed_codes(given)
        )


def _typed_if_empty(given: Batch) -> Batch:
    """pandas reads a file that has only a header as columns of objects, which XGBoost refuses."""
    frame = given.get("data")
    if frame is None or not is_pandas(frame) or len(frame):
        return given
    untyped = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O" and dtype.name != "category"]
    by_row = {name: given[name] for name in ("label", "weight", "base_margin") if given.get(name) is not None}
    numbers = {name: np.asarray(values, np.float32) for name, values in by_row.items()}
    return given | numbers | {"data": frame.astype(dict.fromkeys(untyped, np.float32))}


def _agree_on_bins(comm: Comm, route: Route, table: Table, given: Batch) -> tuple[Categories, xgboost.DMatrix | None]:
    """Return all ranks' categories, and the `ref` for a QuantileDMatrix. A plain `ref` gives the rows to count."""
    ref, max_bin = given.get("ref"), int(given.get("max_bin") or _bins.DEFAULT_MAX_BIN)
    with _agreement.shared_refusal(comm):
        if given.get("data_split_mode"):
            raise UnsupportedError(_COLUMN_SPLIT)
        if max_bin < 2:
            raise InvalidError(f"max_bin is {max_bin}; give at least 2")
        rows, own = table.describe() if ref is None else (ref.num_row(), columns_of(route, ref))
    terms = {"max_bin": max_bin, "the use of ref": ref is not None}

    def count_rows() -> list[Counts]:
        return table.category_rows(own.categories) if ref is None else category_rows(route, ref, own)

    columns = _columns.agree(comm, "build a QuantileDMatrix", own, terms, count_rows)
    counted = table if ref is None else table_of(route, ref, own, columns)
    counted.agreed = columns.categories
    if not route.sums_only:
        _bins.refuse_own_scaling(comm, counted, columns)
        return columns.categories, ref
    total = np.array([rows], np.int64)
    comm.allreduce(total)
    return columns.categories, _bins.reference(comm, route, counted, columns, int(total[0]), max_bin)


def cache_suffix(comm: Comm) -> str:
    """Keep apart the cache files of ranks that share a folder."""
    return f"-rank{comm.rank}"


def columns_of(route: Route, matrix: xgboost.DMatrix) -> Columns:
    """Return a matrix's columns with this rank's own categories, or refuse the matrix."""
    check_bins(matrix)
    origin = origins.get(matrix)
    if (origin and origin.column_split) or (hasattr(matrix, "data_split_mode") and matrix.data_split_mode()):
        raise UnsupportedError(_COLUMN_SPLIT)
    if origin and origin.categories is not None and not origin.fixed_codes:
        return Columns.of(matrix, origin.categories)
    if not origin and not is_binned(matrix):
        _check_in_memory(route, matrix)
    return Columns.of(matrix, _categories.of_matrix(matrix, origin is not None and origin.codes_only))


def category_rows(route: Route, matrix: xgboost.DMatrix, own: Columns) -> list[Counts]:
    """Return how many of a matrix's rows have each category."""
    origin = origins.get(matrix)
    if origin and origin.iterator:
        return Table(route, origin.iterator).category_rows(own.categories)
    return list(_categories.rows_in_matrix(matrix, own.categories).values())


def _check_in_memory(route: Route, matrix: xgboost.DMatrix) -> None:
    try:
        route.alone(lambda: matrix.slice([], allow_groups=True))
    except XGBoostError:
        raise InvalidError(
            "this DMatrix is in external memory, and was built outside the context; build it inside"
        ) from None


def check_bins(matrix: xgboost.DMatrix) -> None:
    if is_binned(matrix) and matrix not in origins:
        raise InvalidError(
            "a QuantileDMatrix, or its ref, was built outside the context, so its bins are those of one rank's rows; "
            "build it inside, or use a DMatrix"
        )


def check_evaluation_sets(train: xgboost.DMatrix, evals: Sequence[tuple[xgboost.DMatrix, str]]) -> None:
    for matrix, name in evals:
        check_bins(matrix)
        if matrix.num_row() and (matrix.feature_names != train.feature_names or matrix.num_col() > train.num_col()):
            raise InvalidError(
                f"the evaluation set {name!r} has other columns than the training set; give both the same, in order"
            )


def table_of(route: Route, matrix: xgboost.DMatrix, own: Columns, agreed: Columns) -> Table:
    """Return the rows of a plain DMatrix, with the agreed codes."""
    origin = origins.get(matrix)
    if origin and origin.iterator:
        table = Table(route, origin.iterator)
        table.agreed = agreed.categories
        return table
    return Table(route, arguments_for(matrix, matrix.get_data(), own, agreed))


def arguments_for(matrix: xgboost.DMatrix, rows: scipy.sparse.csr_matrix, own: Columns, agreed: Columns) -> Batch:
    """Return a constructor's arguments for some rows that have a matrix's columns."""
    data = StoredRows(rows)
    if agreed.categories and _categories.MODELS_KEEP_NAMES:
        origin = origins.get(matrix)
        dtypes = origin.category_dtypes if origin and origin.categories else _categories.stored_dtypes(matrix)
        data = _categories.frame_of(rows, own.categories, agreed.categories, dtypes)
    return {"data": data, "feature_names": agreed.names, "feature_types": agreed.types, "enable_categorical": True}


def fill_in_categories(comm: Comm, route: Route, matrix: xgboost.DMatrix, agreed: Columns) -> None:
    """Rebuild, in place, a DMatrix that got a placeholder for a column with no category, so that models can read it."""
    origin = origins.get(matrix)
    own = origin.categories if origin and _categories.MODELS_KEEP_NAMES and not is_binned(matrix) else None
    if not origin or not own or all(own.values()) or own.keys() != agreed.categories.keys():
        return
    filled = dataclasses.replace(agreed, categories={i: own[i] or agreed.categories[i] for i in own})
    # The pages of the matrix that this replaces are still on disk.
    arguments = table_of(route, matrix, Columns.of(matrix, own), filled).arguments(cache_suffix(comm) + "-filled")
    rebuilt = route.alone(lambda: xgboost.DMatrix(**arguments))
    set_info(rebuilt, info_of(matrix))
    matrix.handle, rebuilt.handle = rebuilt.handle, matrix.handle
    origin.categories = filled.categories


def info_of(matrix: xgboost.DMatrix) -> dict[str, Any]:
    """Return what a matrix holds besides its features, flattened."""
    found = {name: np.ravel(matrix.get_float_info(name)) for name in _FLOAT_INFO}
    return found | {"group": np.diff(matrix.get_uint_info("group_ptr"))}


def set_info(matrix: xgboost.DMatrix, info: dict[str, Any]) -> None:
    for name, values in info.items():
        if len(values):
            by_row = name in ("label", "base_margin") and len(values) > matrix.num_row()
            matrix.set_info(**{name: values.reshape(matrix.num_row(), -1) if by_row else values})
