"""Adds to the trainer's refusals what only a user of Python needs to know."""

import re

from .. import _callers
from .._errors import Error, MismatchError

# By a pattern of the refusal's text.
_ADVICE = {
    r"\n  (label|weight|exposure|event) is ": (
        "The parties compare the names of the label, weight, exposure and event. Each comes from the parameter, "
        "as in label='diagnosis', or else from the name of a Series."
    ),
    r"\n  groups is ": "The parties compare the name of the groups. Give a Series of that name, or name a column of X.",
    r"\n  objective is ": "Give every party the same. A Regressor's is regression unless it is given another.",
    r"\n  categorical is ": "Give every party the same categorical=, or the category dtype in the same columns.",
    r"^every row has weight 0": "Some party's sample_weight must be above zero.",
    r"^every row has the label": "The parties' y must hold more than one class.",
}
_SEARCH = "In a search, give every party the same candidates, and score with fedcomm.sklearn.get_scorer."


def advised(error: Error) -> Error:
    lines = [str(error), *(text for pattern, text in _ADVICE.items() if re.search(pattern, str(error)))]
    differ = lines[0].startswith("all parties must")
    if differ and _callers.in_search():
        lines.append(_SEARCH)
    kind = MismatchError if differ else type(error)
    return kind("\n".join(lines), error.rank)
