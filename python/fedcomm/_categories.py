"""Finds the classes or categories that any rank has, and how many rows have each."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _agreement, _equality, _rarity
from ._comm import Comm
from ._errors import InvalidError

Counts = dict[Any, int]

CODE_BITS = 16
# NaN equals nothing, so all of them are replaced by this one, which a dict finds by its identity.
NAN = float("nan")
_MISSING = (None, NAN)
# What ranks sum of a column before they show any of it. The places before these count the codes by their bits.
_NAMES, _FLOATS, _INTEGERS, _HOLDERS, _OBJECTORS = range(CODE_BITS + 1, CODE_BITS + 6)
_RARE_ROWS = 2  # a value with no more rows than this points to them
_LEAST_IDENTIFIERS = 20
_MOST_FRACTIONS = 20
_RARE_REMEDY = (
    "drop that column if it identifies rows, and else merge its rare values, "
    "or give it the same pandas.CategoricalDtype at every party"
)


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


def pool(
    comm: Comm,
    step: str,
    columns: Sequence[str],
    own: Sequence[Counts],
    remedy: str,
    known: Sequence[Any] = (),
    *,
    features: bool = False,
) -> list[Counts]:
    """Return each column's counts over all ranks, sorted by category, with None and NaN last.

    Ranks show the names that they have, unless all have codes. Then nobody learns which rank lacks which. Nor do they
    show the `known` categories of each column, which all ranks list alike. Values of single rows are refused,
    and in a federation so are the rare categories of `features`.
    """
    _agreement.agree(comm, step, {"the number of columns": len(own)})
    known = [_present(dict.fromkeys(listed, 0)) for listed in known] or [[] for _ in own]
    new = [_without(counts, listed) for counts, listed in zip(own, known, strict=True)]
    kinds = np.array([_kinds(counts, unknown) for counts, unknown in zip(own, new, strict=True)], np.int64)
    comm.allreduce(kinds)
    if comm.size > 1:
        _refuse_single_rows(comm, step, columns, new, kinds, remedy)
    named = np.flatnonzero(kinds[:, _NAMES]).tolist()
    if features:
        unknown = [new[i] for i in named]
        refuse_rare(comm, [columns[i] for i in named], [list(counts) for counts in unknown], lambda: unknown, remedy)
    shown = _agreement.agree(comm, step, {}, shown=[_present(new[i]) for i in named]) if named else []
    names = dict(zip(named, zip(*shown, strict=True), strict=True))

    candidates = []
    for i, column in enumerate(columns):
        bits = np.flatnonzero(kinds[i, :_NAMES]).tolist()
        codes = list(range(2 ** max(bits))) if bits else []
        found = sorted(_agreement.category_union(column, [known[i], *names.get(i, [codes])]))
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


def refuse_rare(
    comm: Comm,
    columns: Sequence[str],
    names: Sequence[list[Any]],
    count_rows: Callable[[], Sequence[Counts]],
    remedy: str = _RARE_REMEDY,
) -> None:
    """Raise before a party of a federation shows the names of its categories, if one would point to a few rows.

    Names that every party lists already tell nobody anything, so their rows are not even counted.
    """
    if not columns or not comm._in_federation or comm.size == 1:
        return
    lists = [",".join(sorted(map(_rarity.spelling, listed))) for listed in names]
    unlike = [i for i, equal in enumerate(_equality.are_equal(comm, lists)) if not equal]
    if not unlike:
        return
    counted = count_rows()
    own = [{name: counted[i].get(name, 0) for name in names[i]} for i in unlike]
    # Identifiers are refused before even their hashes are summed, since a party could try out guesses on those.
    with _agreement.shared_refusal(comm):
        for i, counts in zip(unlike, own, strict=True):
            _check_values(columns[i], {name: max(rows, 1) for name, rows in counts.items()}, remedy)
    _agreement.agree(comm, "look for rare categories", {})
    rare = _rarity.rare_names(comm, own)
    holders = np.array([len(found) > 0 for found in rare], np.int64)
    comm.allreduce(holders)
    for place in np.flatnonzero(holders).tolist():
        error = InvalidError(
            f"{columns[unlike[place]]!r} has a category with under {_rarity.LEAST_ROWS} rows over all parties, "
            f"whose name would tell the others of those rows; {remedy}"
        )
        if rare[place]:
            error.add_note(f"At this party, and shown to no other: {rare[place][:10]}")
        raise error


def _without(counts: Counts, known: list[Any]) -> Counts:
    left_out = {*known, *_MISSING}
    return {name: rows for name, rows in counts.items() if name not in left_out}


def _kinds(counts: Counts, new: Counts) -> list[int]:
    """Return this rank's terms of the sums that say how a column's categories can be found."""
    terms = [0] * (_OBJECTORS + 1)
    for name, rows in new.items():
        terms[int(name).bit_length() if _is_code(name) else _NAMES] += rows
    for name in _present(counts):
        terms[_FLOATS] += counts[name] * (type(name) is float)
        terms[_INTEGERS] += counts[name] * (type(name) is int)
    terms[_HOLDERS] = bool(new)
    terms[_OBJECTORS] = bool(_objection(new))
    return terms


def _objection(counts: Counts) -> str | None:
    """Say what these values are, if they are not categories."""
    fractions = [rows for name, rows in counts.items() if isinstance(name, float) and not name.is_integer()]
    rare_fractions = sum(rows <= _RARE_ROWS for rows in fractions)
    if len(fractions) > _MOST_FRACTIONS or 2 * rare_fractions > len(fractions):
        return "continuous numbers"
    rare_rows = sum(rows for rows in counts.values() if rows <= _RARE_ROWS)
    if rare_rows >= _LEAST_IDENTIFIERS and 2 * rare_rows > sum(counts.values()):
        return "values that look like identifiers"
    return None


def _refuse_single_rows(
    comm: Comm, step: str, columns: Sequence[str], new: list[Counts], kinds: Any, remedy: str
) -> None:
    """Raise before any rank shows a value, since one with few rows cannot tell identifiers from categories."""
    # Codes are only summed, so a small rank may have each of them once.
    tolerated = np.where(kinds[:, _NAMES], 0, kinds[:, _HOLDERS] // 2)
    refused = np.flatnonzero(kinds[:, _OBJECTORS] > tolerated).tolist()
    if not refused:
        return
    with _agreement.shared_refusal(comm):
        _check_values(columns[refused[0]], new[refused[0]], remedy)
    _agreement.agree(comm, step, {})


def _check_values(column: str, counts: Counts, remedy: str) -> None:
    objection = _objection(counts)
    if objection:
        raise InvalidError(
            f"{column!r} holds {objection}, and taking them for categories would show the other "
            f"ranks the values of single rows; {remedy}"
        )


def _is_code(name: Any) -> bool:
    return not isinstance(name, str) and 0 <= name < 2**CODE_BITS and name % 1 == 0


def _present(counts: Counts) -> list[Any]:
    present = [name for name in counts if name not in _MISSING]
    return sorted(present, key=lambda name: (isinstance(name, str), name))  # the order of the rows is private
