"""Checks that all ranks are about to train the same thing. Each comes to the same verdict.

What ranks announce here is not masked, so it holds only parameters, digests and names. Parameters that may come from
a rank's own labels are compared through sums.
"""

import collections
import contextlib
import hashlib
import json
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from . import _callers, _equality
from ._comm import Comm
from ._errors import Error, InvalidError, MismatchError, UnsupportedError

_PROTOCOL = 4
_MOST_DIFFERENCES = 8
_LONGEST_VALUE = 200
_SEARCH_ADVICE = (
    "in a search, give every rank the same candidates, folds and seed, and score with fedcomm.sklearn.get_scorer, "
    "since a rank's own scores lead it to other parameters"
)
_WEIGHT_ADVICE = (
    'give all one value from the pooled counts, or use is_unbalance or class_weight="balanced" in LightGBM, '
    "which count all ranks' rows"
)
_CANDIDATES = "the search's candidates"
NUMBERED_CLASSES = "the classes that cross_val_predict has numbered"
# These terms often come from a rank's own labels, so they are compared without being shown. Each has its remedy.
_PRIVATE = {
    **dict.fromkeys(
        ("scale_pos_weight", "class_weight", "pos_bagging_fraction", "neg_bagging_fraction"), _WEIGHT_ADVICE
    ),
    "base_score": "leave it out, so that it comes from all ranks' rows",
    NUMBERED_CLASSES: "it needs every class at every rank; loop over the folds yourself, or use method='predict'",
}

# Once a communicator has trained a model, the parameters of the next may be the choice of a search.
_trained: "weakref.WeakSet[Comm]" = weakref.WeakSet()


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def checksum_of(value: Any) -> str:
    """Hash a value of JSON's types."""
    return checksum(_text(value).encode())


@contextlib.contextmanager
def shared_refusal(comm: Comm) -> Iterator[None]:
    """Wrap the local checks before `agree`. If one fails, this takes the rank's turn there, so that all raise it."""
    try:
        yield
    except (InvalidError, UnsupportedError) as problem:
        announcement = {"problem": str(problem), "unsupported": isinstance(problem, UnsupportedError)}
    else:
        return
    _announce(comm, announcement)


@contextlib.contextmanager
def shared_failure(comm: Comm, work: str) -> Iterator[None]:
    """Like `shared_refusal`, for another library's work. The other ranks learn only the type of its exception."""
    try:
        with shared_refusal(comm):
            yield
    except Error:
        raise
    except Exception as error:  # noqa: BLE001 (it becomes the cause of the shared one)
        problem = f"{work} raised {type(error).__name__}; see that rank's own output"
        try:
            _announce(comm, {"problem": problem, "unsupported": False})
        except Error as shared:
            raise shared from error


def agree(
    comm: Comm,
    step: str,
    terms: dict[str, Any],
    *,
    columns: Sequence[str] = (),
    shown: Any = None,
    advice: dict[str, str] | None = None,
) -> list[Any]:
    """Raise unless all ranks are at one step, with equal terms and columns. Return what each rank has shown.

    `advice` says what to do when a term differs, by its name.
    """
    candidates, folds = _callers.search_progress()
    terms = terms | _search_terms(candidates, folds)
    remedies = {name: remedy for name, remedy in _PRIVATE.items() if name in terms}
    if any(name in _text(candidates) for name in _PRIVATE):
        remedies[_CANDIDATES] = f"{_SEARCH_ADVICE}; for class weights, {_WEIGHT_ADVICE}"
    private = {name: _text(terms[name]) for name in remedies}
    terms |= dict.fromkeys(private, "a value")
    announcements = _announce(comm, {"step": step, "terms": terms, "columns": list(map(str, columns)), "shown": shown})
    names = sorted({name for announcement in announcements for name in announcement["terms"]})
    differences = (
        _step_differences(comm, [announcement["step"] for announcement in announcements])
        or _column_differences(comm, [announcement["columns"] for announcement in announcements])
        or [found for name in names for found in _term_differences(comm, name, announcements)]
    )
    if differences:
        lines = [f"{comm.describe(rank)} {how}" for rank, how in differences[:_MOST_DIFFERENCES]]
        if len(differences) > _MOST_DIFFERENCES:
            lines.append(f"and {len(differences) - _MOST_DIFFERENCES} more differences")
        applicable = [remedy for name, remedy in (advice or {}).items() if _term_differences(comm, name, announcements)]
        if applicable:
            lines += applicable
        elif comm in _trained or _callers.in_search():
            lines.append(_SEARCH_ADVICE)
        raise MismatchError("\n".join(lines), comm.world_ranks[differences[0][0]])
    if private:
        _compare_privately(comm, private, remedies)
    return [announcement["shown"] for announcement in announcements]


def _compare_privately(comm: Comm, texts: dict[str, str], remedies: dict[str, str]) -> None:
    equal = _equality.are_equal(comm, list(texts.values()))
    for name, same in zip(texts, equal, strict=True):
        if not same:
            raise MismatchError(
                f"the ranks differ in {name}, which is not shown, since it may come from a rank's own labels; "
                f"{remedies[name]}"
            )


def _search_terms(candidates: list[Any], folds: list[str]) -> dict[str, Any]:
    """A search takes a failed fit for a bad candidate and goes on. With these terms, unlike searches fail as a whole."""
    if not candidates:
        return {}
    described = f"{len(candidates)} with the checksum {checksum_of(candidates)}"
    return {_CANDIDATES: described, "the search's fold": folds}


def agree_on_model(comm: Comm, digest: str) -> None:
    """Raise unless all ranks have ended with the same model."""
    usual, others = _outliers(agree(comm, "compare the finished model", {}, shown=digest))
    if others:
        raise MismatchError(
            f"{comm.describe(others[0])} ended with another model than {comm.describe(usual)}, so neither can be "
            "trusted; check that their callbacks change parameters alike",
            comm.world_ranks[others[0]],
        )
    _trained.add(comm)


def category_union(column: str, lists: Sequence[list[Any]]) -> list[Any]:
    """Return a column's categories over all ranks: in their own order if the ranks have the same, and else sorted."""
    given = [categories for categories in lists if categories]
    if all(categories == given[0] for categories in given):
        return given[0] if given else []
    everything = {category for categories in given for category in categories}
    if len({isinstance(category, str) for category in everything}) > 1:
        raise MismatchError(f"the categories of {column!r} mix text and numbers; use one kind everywhere")
    return sorted(everything)


def _announce(comm: Comm, mine: dict[str, Any]) -> list[dict[str, Any]]:
    texts = comm.exchange(json.dumps(mine | {"protocol": _PROTOCOL}).encode())
    return [_read(comm, rank, text) for rank, text in enumerate(texts)]


def _read(comm: Comm, rank: int, text: bytes) -> dict[str, Any]:
    """Return a rank's announcement, or raise the problem that it reports."""
    sender, blamed = comm.describe(rank), comm.world_ranks[rank]
    try:
        announcement = json.loads(text)
    except (ValueError, RecursionError):
        announcement = None
    match announcement:
        case {"protocol": int(version)} if version != _PROTOCOL:
            raise MismatchError(
                f"{sender} speaks version {version} of fedcomm's agreement, and this rank version {_PROTOCOL}; "
                "install the same fedcomm everywhere",
                blamed,
            )
        case {"protocol": int(), "problem": str(problem), "unsupported": unsupported}:
            kind = UnsupportedError if unsupported else InvalidError
            raise kind(f"at {sender}, {_printable(problem)}", blamed)
        case {"protocol": int(), "step": str(), "terms": dict(), "columns": list(columns), "shown": _}:
            if all(isinstance(column, str) for column in columns):
                return dict(announcement)
    raise MismatchError(
        f"{sender} sent something other than what it is about to do; run the same script at every rank", blamed
    )


def _printable(text: str) -> str:
    """Keep another party's text from driving this terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def _outliers(values: list[Any]) -> tuple[int, list[int]]:
    """Return the first rank that has the commonest value, and the ranks that have another."""
    texts = [_text(value) for value in values]
    usual = collections.Counter(texts).most_common(1)[0][0]
    return texts.index(usual), [rank for rank, text in enumerate(texts) if text != usual]


def _text(value: Any) -> str:
    return json.dumps(_comparable(value), sort_keys=True)


def _comparable(value: Any) -> Any:
    """Spell 1.0 as 1."""
    if isinstance(value, dict):
        return {name: _comparable(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_comparable(part) for part in value]
    return int(value) if isinstance(value, int) or (isinstance(value, float) and value.is_integer()) else value


def _step_differences(comm: Comm, steps: list[str]) -> list[tuple[int, str]]:
    usual, others = _outliers(steps)
    expected = f"{comm.describe(usual)} is about to {steps[usual]}; run the same script at every rank"
    return [(rank, _printable(f"is about to {steps[rank]}, but {expected}")) for rank in others]


def _term_differences(comm: Comm, name: str, announcements: list[dict[str, Any]]) -> list[tuple[int, str]]:
    values = [announcement["terms"].get(name) for announcement in announcements]
    usual, others = _outliers(values)
    expected = f"{comm.describe(usual)} has {values[usual]!r:.{_LONGEST_VALUE}}; make them equal"
    return [(rank, f"has {values[rank]!r:.{_LONGEST_VALUE}} for {name!r}, but {expected}") for rank in others]


def _column_differences(comm: Comm, columns: list[list[str]]) -> list[tuple[int, str]]:
    usual, others = _outliers(columns)
    return [(rank, _column_difference(columns[rank], columns[usual], comm.describe(usual))) for rank in others]


def _column_difference(theirs: list[str], ours: list[str], other: str) -> str:
    lacking, extra = sorted(set(ours) - set(theirs)), sorted(set(theirs) - set(ours))
    if len(lacking) == len(ours):
        return f"has no column in common with {other}; vertical splits are not supported, so give all the same columns"
    if lacking:
        return f"lacks the columns {lacking[:10]}, which {other} has; add them, as missing values if need be"
    if extra:
        return f"has the columns {extra[:10]}, which {other} lacks; drop them, or add them everywhere"
    return f"has its columns in another order than {other}; sort them alike at every rank"


def warn_of_few_holders(comm: Comm, holders: int) -> None:
    """Take the number of ranks that have rows. The communicator itself warns of a federation of two."""
    if comm._in_federation and 0 < holders <= 2 < comm.size:
        warnings.warn(
            f"only {holders} of the {comm.size} parties have rows, so another party can work out the own sums of one "
            "that has; they stay hidden from the hub",
            stacklevel=1,
        )
