"""Lets XGBClassifier fit at a rank that lacks some classes. It counts them in its own labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _agreement, _categories
from .._comm import Comm
from .._errors import InvalidError


def fit(comm: Comm, original: Callable[..., Any], model: Any, given: dict[str, Any]) -> Any:
    """Call fit with one label of each class after the real ones, and take those off again before a matrix is built."""
    real = given["y"]
    labels = np.asarray(real.collect() if hasattr(real, "collect") else real)
    classes = _all_classes(comm, labels)
    if len(np.unique(labels)) == len(classes):
        return original(model, **given)

    padded = np.concatenate([labels, np.resize(classes, (len(classes), *labels.shape[1:]))])
    if given.get("eval_set"):  # fit knows the training set among these by its identity
        given["eval_set"] = [(x, padded if y is real else y) for x, y in given["eval_set"]]
    create = model._create_dmatrix

    def create_with_real_labels(**arguments: Any) -> Any:
        unpadded = {"label": real} if arguments["label"] is padded else {}
        return create(**arguments | unpadded)

    model._create_dmatrix = create_with_real_labels
    try:
        return original(model, **given | {"y": padded})
    finally:
        del model._create_dmatrix


def _all_classes(comm: Comm, labels: npt.NDArray[Any]) -> npt.NDArray[np.intp]:
    """Return the classes that any rank has. They come from sums, so nobody learns which rank lacks which."""
    with _agreement.shared_refusal(comm):
        own = _categories.count("y", labels)
        if not _categories.are_codes(own) or None in own or _categories.NAN in own:
            raise InvalidError(
                f"XGBClassifier's labels are not whole numbers from 0 to {2**_categories.CODE_BITS - 1}; "
                "encode them alike at every rank"
            )
    (pooled,) = _categories.pool(comm, "fit an XGBClassifier", ["y"], [own], "use XGBRegressor, or merge rare classes")
    return np.array(list(pooled), np.intp)
