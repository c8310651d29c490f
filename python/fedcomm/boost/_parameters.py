"""Written by `make generate` from the trainer's table of parameters. Do not edit it."""

import dataclasses
from typing import Any


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """The flags of fedcomm train. None leaves the choice to the trainer."""

    label: Any = None
    categorical: Any = None
    schema: Any = None
    weight: Any = None
    objective: Any = None
    positive_class: Any = None
    exposure: Any = None
    tweedie_power: float = 1.5
    event: Any = None
    monotone: Any = None
    init_model: Any = None
    rounds: int = 100
    early_stopping: int = 0
    max_depth: int | None = None
    learning_rate: float | None = None
    reg_lambda: float = 1
    min_child_weight: float = 1
    min_leaf_rows: int | None = None
    min_category_rows: int | None = None
    max_bins: int | None = None
    subsample: float = 1
    colsample: float = 1
    seed: int = 0
    gradient_bits: int | None = None
    pipeline: bool = False
    epsilon: float | None = None
    delta: float | None = None
    colluders: int | None = None
