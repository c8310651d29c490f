"""Finds the classes or categories that any rank has, and how many rows have each."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _agreement
from ._comm import Comm
from ._errors import InvalidError

Counts = dict[Any, int]

CODE_BITS = 16
# NaN equals nothing, so all of them are replaced by this one, which a dict finds by its identity.
NAN = float("nan")
_MISSING = (None, NAN)
_NAMES, _FLOATS, _INTEGERS = range(CODE_BITS + 1, CODE_BITS + 4)


def count(column: str, values: Any) -> Counts:
    """Return how many of this rank's values are each category."""
    array = np.asarray(values, object) if isinstance(values, list) else np.asarray(values)
    if array.dtype.kind in "biuf":
        distinct, rows = np.unique(array, return_counts=True)
        found = dict(zip(distinct.tolist(), rows.tolist(), strict=True))
    else:
        found = collections.Counter(array.ravel().tolist())
    counts: Counts = collections.Counter()
    for value, number in found.items():
        counts[canonical(column, value)] += number
    return counts


def canonical(column: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise InvalidError(f"{column} holds a {type(value).__name__}; convert it to text or numbers, with NaN for gaps")
    return NAN if isinstance(value, float) and np.isnan(value) else value


def are_codes(counts: Counts) -> bool:
    """Report whether the categories are small whole numbers, which sums can find."""
    return all(map(_is_code, _present(counts)))


def pool(comm: Comm, step: str, columns: Sequence[str], own: Sequence[Counts]) -> list[Counts]:
    """Return each column's counts over all ranks, sorted by category, with None and NaN last.

    Ranks show the names that they have, unless all have codes. Then nobody learns which rank lacks which.
    """
    _agreement.agree(comm, step, {"the number of columns": len(own)})
    kinds = np.array([_kinds(counts) for counts in own], np.int64)
    comm.allreduce(kinds)
    named = np.flatnonzero(kinds[:, _NAMES]).tolist()
    shown = _agreement.agree(comm, step, {}, shown=[_present(own[i]) for i in named]) if named else []
    names = dict(zip(named, zip(*shown, strict=True), strict=True))

    candidates = []
    for i, column in enumerate(columns):
        bits = int(np.flatnonzero(kinds[i, :_NAMES]).max(initial=0))
        found = sorted(_agreement.category_union(column, names[i])) if i in names else range(2**bits)
        number = float if kinds[i, _FLOATS] else int if kinds[i, _INTEGERS] else bool
        candidates.append([*(name if isinstance(name, str) else number(name) for name in found), *_MISSING])
    rows = [counts.get(name, 0) for counts, listed in zip(own, candidates, strict=True) for name in listed]
    sums = np.array(rows, np.int64)
    comm.allreduce(sums)
    parts = np.split(sums, np.cumsum([len(listed) for listed in candidates])[:-1])
    return [
        {name: total for name, total in zip(listed, part.tolist(), strict=True) if total}
        for listed, part in zip(candidates, parts, strict=True)
    ]


def _kinds(counts: Counts) -> list[int]:
    """Return this rank's rows with a code of each length in bits, and then those of the three kinds after these."""
    rows = [0] * (_INTEGERS + 1)
    for name in _present(counts):
        rows[int(name).bit_length() if _is_code(name) else _NAMES] += counts[name]
        rows[_FLOATS] += counts[name] * (type(name) is float)
        rows[_INTEGERS] += counts[name] * (type(name) is int)
    return rows


def _is_code(name: Any) -> bool:
    return not isinstance(name, str) and 0 <= name < 2**CODE_BITS and name % 1 == 0


def _present(counts: Counts) -> list[Any]:
    present = [name for name in counts if name not in _MISSING]
    return sorted(present, key=lambda name: (isinstance(name, str), name))  # the order of the rows is private
