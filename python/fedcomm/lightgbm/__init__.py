"""Trains with unmodified LightGBM through any communicator."""

from ._estimators import LGBMClassifier, LGBMRanker, LGBMRegressor
from ._training import train

__all__ = ["LGBMClassifier", "LGBMRanker", "LGBMRegressor", "train"]
