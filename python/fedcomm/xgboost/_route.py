"""What the rest of the package needs of a route, and of the release of XGBoost."""

import abc
import dataclasses
import enum
import re
from collections.abc import Callable
from typing import TypeVar

import xgboost

T = TypeVar("T")

RELEASE = tuple(int(number) for number in re.findall(r"\d+", xgboost.__version__)[:2])


class Phase(enum.IntEnum):
    """What XGBoost is doing when it makes a collective call. The Go package has the same numbers."""

    TRAINING = 1
    EVALUATING = 2
    EVALUATING_NO_ROWS = 3
    SCRIPT = 4


@dataclasses.dataclass(frozen=True)
class Layout:
    """The histogram of one node, in one training run."""

    bins: int = 0  # of all columns
    first_bins: int = 0  # of the first column, or 0 if some row misses a value


class Route(abc.ABC):
    """How XGBoost's collective calls reach the other ranks."""

    sums_only: bool  # so bins must come from summed counts, and not from XGBoost's sketches

    def train_on(self, layout: Layout) -> None:  # noqa: B027 (only the direct route looks into histograms)
        """Say what the next round's histograms hold."""

    @abc.abstractmethod
    def alone(self, work: Callable[[], T]) -> T:
        """Run work where XGBoost knows of no other rank, and none of its classes is wrapped."""

    @abc.abstractmethod
    def together(self, phase: Phase, work: Callable[[], T]) -> T:
        """Run work whose collective calls go to the other ranks. It must not run the script's own code."""
