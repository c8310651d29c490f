"""Checks that all ranks are about to train the same thing. Each comes to the same verdict."""

import json
from typing import Any, NoReturn

import lightgbm

from .._comm import Comm
from .._errors import InvalidError, MismatchError
from ._table import Table

_PROTOCOL = 1


def _announce(comm: Comm, mine: dict[str, Any]) -> list[dict[str, Any]]:
    cards = []
    for rank, text in enumerate(comm.exchange(json.dumps(mine | {"protocol": _PROTOCOL}).encode())):
        card = json.loads(text)
        if card.get("protocol") != _PROTOCOL:
            versions = f"speaks version {card.get('protocol')!r} of fedcomm.lightgbm, and this rank version {_PROTOCOL}"
            raise _mismatch(comm, rank, f"{versions}; install the same fedcomm everywhere")
        if "problem" in card:
            problem = repr(card["problem"])[1:-1]  # another party's text must not drive this terminal
            raise InvalidError(f"at {comm.describe(rank)}, {problem}", comm.world_ranks[rank])
        cards.append(card)
    return cards


def _mismatch(comm: Comm, rank: int, what: str) -> MismatchError:
    return MismatchError(f"{comm.describe(rank)} {what}", comm.world_ranks[rank])


def refuse(comm: Comm, problem: InvalidError) -> NoReturn:
    """Take this rank's turn in `agree`, so that all raise its problem."""
    try:
        _announce(comm, {"problem": str(problem)})
    except InvalidError as named:
        raise named from None
    raise problem


def agree(comm: Comm, terms: dict[str, Any], table: Table) -> None:
    """Compare the terms and the columns, and give the table all ranks' pandas categories."""
    terms = terms | {
        "the release of LightGBM": ".".join(lightgbm.__version__.split(".")[:2]),
        "the categorical columns": [table.names[i] for i in table.categorical],
        "the columns of dtype category": [table.names[i] for i in table.categories],
        "the ordered categories": [table.categories[i] for i in table.ordered],
    }
    cards = _announce(comm, {"terms": terms, "columns": table.names, "categories": list(table.categories.values())})
    first, other = cards[0], comm.describe(0)
    for rank, card in enumerate(cards):
        if card["columns"] != first["columns"]:
            raise _mismatch(comm, rank, _column_difference(card["columns"], first["columns"], other))
        for name in sorted(first["terms"].keys() | card["terms"].keys()):
            theirs, ours = card["terms"].get(name), first["terms"].get(name)
            if theirs != ours:
                raise _mismatch(comm, rank, f"has {theirs!r} for {name!r}, but {other} has {ours!r}; make them equal")

    union = {}
    for i, lists in zip(table.categories, zip(*(card["categories"] for card in cards), strict=True), strict=True):
        if all(categories == lists[0] for categories in lists):
            union[i] = table.categories[i]
        elif len({isinstance(category, str) for categories in lists for category in categories}) > 1:
            raise MismatchError(f"the categories of {table.names[i]!r} mix text and numbers; use one kind everywhere")
        else:
            union[i] = sorted({category for categories in lists for category in categories})
    table.set_categories(union)


def _column_difference(theirs: list[str], ours: list[str], other: str) -> str:
    lacking, extra = sorted(set(ours) - set(theirs)), sorted(set(theirs) - set(ours))
    if len(lacking) == len(ours):
        return f"has no column in common with {other}; vertical splits are not supported, so give all the same columns"
    if lacking:
        return f"lacks the columns {lacking[:10]}, which {other} has; add them, as missing values if need be"
    if extra:
        return f"has the columns {extra[:10]}, which {other} lacks; drop them, or add them everywhere"
    return f"has its columns in another order than {other}; sort them alike at every rank"
