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
    return all(not isinstance(name, str) and 0 <= name < 2**CODE_BITS and name % 1 == 0 for name in _present(counts))


def pool(comm: Comm, step: str, columns: Sequence[str], own: Sequence[Counts]) -> list[Counts]:
    """Return each column's counts over all ranks, sorted by category, with None and NaN last.

    Ranks show the names that they have, unless those are codes. Then nobody learns which rank lacks which.
    """
    mine = [_card(counts) for counts in own]
    cards = list(zip(*_agreement.agree(comm, step, {"the number of columns": len(own)}, shown=mine), strict=True))
    coded = [i for i, column in enumerate(cards) if not any(card["names"] for card in column)]
    bounds = dict(zip(coded, _code_bounds(comm, [own[i] for i in coded]), strict=True))
    mixed = [i for i in range(len(own)) if i not in bounds and any(card["codes"] for card in cards[i])]
    names = {i: [card["names"] for card in column] for i, column in enumerate(cards)}
    if mixed:
        shown = _agreement.agree(comm, step, {}, shown=[_present(own[i]) for i in mixed])
        names |= dict(zip(mixed, map(list, zip(*shown, strict=True)), strict=True))

    candidates = []
    for i, column in enumerate(columns):
        found = range(bounds[i]) if i in bounds else sorted(_agreement.category_union(column, names[i]))
        kind = _number_type({kind for card in cards[i] for kind in card["types"]})
        candidates.append([*(name if isinstance(name, str) else kind(name) for name in found), *_MISSING])
    rows = [counts.get(name, 0) for counts, listed in zip(own, candidates, strict=True) for name in listed]
    sums = np.array(rows, np.int64)
    comm.allreduce(sums)
    parts = np.split(sums, np.cumsum([len(listed) for listed in candidates])[:-1])
    return [
        {name: total for name, total in zip(listed, part.tolist(), strict=True) if total}
        for listed, part in zip(candidates, parts, strict=True)
    ]


def _present(counts: Counts) -> list[Any]:
    present = [name for name in counts if name not in _MISSING]
    return sorted(present, key=lambda name: (isinstance(name, str), name))  # the order of the rows is private


def _card(counts: Counts) -> dict[str, Any]:
    present = _present(counts)
    coded = are_codes(counts)
    types = sorted({type(name).__name__ for name in present})
    return {"names": [] if coded else present, "codes": coded and bool(present), "types": types}


def _number_type(names: set[str]) -> type:
    return float if "float" in names else bool if names == {"bool"} else int


def _code_bounds(comm: Comm, own: list[Counts]) -> list[int]:
    """Return a power of two above each column's codes."""
    if not own:
        return []
    widths = np.zeros((len(own), CODE_BITS + 1), np.int64)
    for column, counts in zip(widths, own, strict=True):
        for code in _present(counts):
            column[int(code).bit_length()] += counts[code]
    comm.allreduce(widths)
    return [2 ** int(np.flatnonzero(column).max(initial=0)) for column in widths]
