"""Puts X together with the labels and whatever else goes with its rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._errors import InvalidError
from ._columns import Column, Table, column, vector

# By the parameter that names it, the argument that can hold each column which is no feature.
ARGUMENTS = {"label": "y", "weight": "sample_weight", "exposure": "exposure", "event": "event", "groups": "groups"}


class GroupColumn(NamedTuple):
    """A column that held groups, in a table of that width."""

    name: str = ""
    width: int = 0

    def find_in(self, table: Table) -> str | None:
        """Without names, only a table of the same width can be taken to have it."""
        if self.name and (table.named or len(table.names) == self.width):
            return table.find(self.name)
        return None


class Rows:
    """Each role's values are an argument, or else a column of X. `names` has the names that the parameters give.

    With `overriding`, an argument takes the place of a column of its name. In training, that column may be a feature.
    The column `left_out` is no feature, though it may have a role.
    """

    def __init__(
        self,
        table: Table,
        names: dict[str, Any],
        arguments: dict[str, Any],
        *,
        valid: bool = False,
        overriding: bool = False,
        left_out: str | None = None,
    ) -> None:
        self.table, self._valid, self._overriding = table, valid, overriding
        self._left_out = left_out
        self.names: dict[str, str] = {}  # of the roles that it has
        self._apart: dict[str, Any] = {}
        for role, argument in ARGUMENTS.items():
            name, values = names.get(role), arguments.get(argument)
            if not isinstance(name, str | None):
                raise InvalidError(f"the parameter {role} is a column's name; give the values to fit, as {argument}")
            if values is not None:
                self._add(role, name, values)
            elif name:
                self.names[role] = self._find(role, name)

    def _add(self, role: str, name: str | None, values: Any) -> None:
        argument = ARGUMENTS[role]
        values = np.full(self.table.rows, values) if np.isscalar(values) and role != "label" else vector(values)
        own = getattr(values, "name", None)
        name = name or (own if isinstance(own, str) and own.strip() else "label" if role == "label" else argument)
        if self.table.find(name) and not self._overriding:
            raise InvalidError(
                f"{argument} is named {name!r}, and so is a column of X; drop that column, or leave out {argument} "
                f"and give {role}={name!r}. If the two are different things, rename one"
            )
        if len(values) != self.table.rows:
            raise InvalidError(f"X has {self.table.rows} rows, but {argument} has {len(values)}; give one for each row")
        self.names[role], self._apart[role] = name, values

    def _find(self, role: str, name: str) -> str:
        found = self.table.find(name)
        if found is None:
            where = "eval_set" if self._valid else "X"
            remedy = ", or exposure=1 to predict a rate" if role == "exposure" and not self._valid else ""
            raise InvalidError(
                f"{where} has no column {name!r} for the {role}; add it, or give {ARGUMENTS[role]}{remedy}"
            )
        return found

    def values(self, role: str) -> Any:
        return self._apart[role] if role in self._apart else self.table[self.names[role]]

    def columns(self, classifies: bool = False) -> Iterator[tuple[str, bool, Column]]:
        exact = {self.names.get("groups"), self.names.get("label") if classifies else None}
        apart = [(self.names[role], values) for role, values in self._apart.items()]
        skipped = {self.table.find(name) for name, _ in apart} | ({self._left_out} - set(self.names.values()))
        for name, values in self.table:
            if name not in skipped:
                yield name, self._valid, column(values, exact=name in exact)
        for name, values in apart:
            yield name, self._valid, column(values, exact=name in exact)

    def validation(self, eval_set: Any) -> "Rows":
        """Read (X, y), or (X, y, {"sample_weight": ...}), also as the one item of a list."""
        if isinstance(eval_set, list) and len(eval_set) == 1:
            (eval_set,) = eval_set
        if not isinstance(eval_set, tuple) or len(eval_set) not in (2, 3):
            raise InvalidError("eval_set is one set of rows; give (X, y), or (X, y, {'sample_weight': ...})")
        X, y = eval_set[:2]
        more = eval_set[2] if len(eval_set) == 3 else {}
        allowed = {ARGUMENTS[role] for role in self.names} - {"y"}
        if not isinstance(more, dict) or more.keys() - allowed:
            raise InvalidError(f"the third part of eval_set is a dict, with keys among those of fit: {sorted(allowed)}")
        table = Table(X, self.table.names)
        if "weight" in self._apart and not table.find(self.names["weight"]):
            more = {"sample_weight": 1.0} | more
        return Rows(table, self.names, {"y": y} | more, valid=True, overriding=True)
