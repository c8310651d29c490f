"""Gives a model's classes, which are names, the type of the user's labels."""

import contextlib
from typing import Any

import numpy as np
import numpy.typing as npt

from .._errors import InvalidError
from ._columns import column, word


def own_labels(values: Any) -> list[Any]:
    """Return this party's distinct labels."""
    labels = column(values, exact=True).distinct or []
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        raise InvalidError("Unknown label type: y is continuous or infinite; give classes, or use a Regressor")
    if len({isinstance(label, str | bytes) for label in labels}) > 1:
        raise InvalidError("y mixes words and numbers; use one kind")
    return labels


def typed(names: list[str], spelled: dict[str, str], own: list[Any], dtype: Any) -> npt.NDArray[Any]:
    """Return the classes in the model's order. `spelled` has the word of each that is among this party's `own`."""
    by_word = {word(label): label for label in own}
    if own and isinstance(own[0], str | bytes):
        lacking: Any = str.encode if isinstance(own[0], bytes) else str
        return np.array([by_word[spelled[name]] if name in spelled else lacking(name) for name in names], object)
    # An empty list has floats, so without a label only the type of booleans or integers means anything.
    kind = np.asarray(own).dtype.kind if own else getattr(dtype, "kind", "")
    with contextlib.suppress(ValueError):
        classes = np.array([int(name) for name in names])
        if kind == "b" and set(classes.tolist()) <= {0, 1}:
            return classes.astype(bool)
        return classes.astype(np.float64) if own and kind == "f" else classes
    return np.array(names, object)
